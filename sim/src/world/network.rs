//! Requests and replies between processes and servers, over links that can be cut or slowed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use stormbox_scenarios::{Direction, Server};
use tokio::sync::oneshot;

use super::gate::Gate;
use super::journal::Journal;
use crate::runtime::{Host, Letter, Runtime, Task};

/// The hosts before those of the processes: one for each server.
pub(crate) const SERVER_HOSTS: usize = 2;

pub(crate) struct Network {
    pub runtime: Arc<dyn Runtime>,
    pub journal: Arc<Journal>,
    /// Guards the servers' own tasks.
    servers: Arc<Gate>,
    /// By host, server and direction.
    links: Mutex<Vec<[[Link; 2]; 2]>>,
}

/// Faults overlap, so each is counted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Link {
    pub cuts: i32,
    pub delay: Duration,
}

/// A process's way to the servers.
#[derive(Clone)]
pub(crate) struct Port {
    pub network: Arc<Network>,
    pub host: Host,
    pub gate: Arc<Gate>,
}

/// A server's way to answer one request.
pub(crate) struct Reply<T> {
    network: Arc<Network>,
    host: Host,
    server: Server,
    caller: oneshot::Sender<T>,
}

impl Network {
    pub fn new(runtime: Arc<dyn Runtime>, journal: Arc<Journal>, hosts: usize) -> Arc<Self> {
        let (servers, links) =
            (Gate::new(journal.clone()), Mutex::new(vec![Default::default(); hosts]));
        Arc::new(Self { runtime, journal, servers, links })
    }

    pub fn change_link(
        &self,
        host: Host,
        server: Server,
        direction: Direction,
        change: impl FnOnce(&mut Link),
    ) {
        let link = &mut self.links.lock()[host][server as usize][direction as usize];
        change(link);
        let (from, to) = ends(host, server, direction);
        self.runtime.set_cut(from, to, link.cuts > 0);
    }

    /// Runs a task of the server that is handling a request.
    pub fn spawn(&self, task: Task) {
        self.runtime.spawn(self.servers.guard(task));
    }

    fn send(
        self: &Arc<Self>,
        host: Host,
        server: Server,
        direction: Direction,
        mut letter: Letter,
    ) {
        let delay = self.links.lock()[host][server as usize][direction as usize].delay;
        if !delay.is_zero() {
            // It waits at the far end, so that it outlives its sender.
            let network = self.clone();
            letter = Box::new(move || {
                let delay = network.runtime.sleep(delay);
                network.spawn(Box::pin(async move {
                    delay.await;
                    letter();
                }));
            });
        }
        let (from, to) = ends(host, server, direction);
        self.runtime.send(from, to, letter);
    }
}

fn ends(host: Host, server: Server, direction: Direction) -> (Host, Host) {
    match direction {
        Direction::Requests => (host, server as Host),
        Direction::Replies => (server as Host, host),
    }
}

impl Port {
    /// Has `server` run `request`, and waits for its reply: forever, if either is lost.
    pub async fn call<T: Send + 'static>(
        &self,
        server: Server,
        request: impl FnOnce(Reply<T>) + Send + 'static,
    ) -> T {
        self.network.journal.calls.fetch_add(1, Relaxed);
        let (caller, answer) = oneshot::channel();
        let reply = Reply { network: self.network.clone(), host: self.host, server, caller };
        self.tell(server, move || request(reply));
        match answer.await {
            Ok(answer) => answer,
            Err(_) => std::future::pending().await,
        }
    }

    /// Has `server` run `request`, and waits for nothing.
    pub fn tell(&self, server: Server, request: impl FnOnce() + Send + 'static) {
        if !self.gate.is_dead() {
            self.network.send(self.host, server, Direction::Requests, Box::new(request));
        }
    }

    /// Whether the server would hear from the process's operating system.
    pub fn is_heard_by(&self, server: Server) -> bool {
        self.network.links.lock()[self.host][server as usize].iter().all(|link| link.cuts == 0)
    }
}

impl<T: Send + 'static> Reply<T> {
    pub fn network(&self) -> Arc<Network> {
        self.network.clone()
    }

    pub fn send(self, answer: T) {
        let Self { network, host, server, caller } = self;
        network.send(host, server, Direction::Replies, Box::new(move || drop(caller.send(answer))));
    }
}
