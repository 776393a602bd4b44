//! The world on turmoil: its hosts, its UDP and its partitions. A datagram carries a ticket.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, UNIX_EPOCH};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use turmoil::net::UdpSocket;

use super::{Host, Layout, Letter, Runtime, Task};

/// turmoil steps through idle time too, so a finer tick costs in proportion.
const TICK: Duration = Duration::from_millis(5);
const PORT: u16 = 1;

#[derive(Default)]
struct Turmoil {
    /// The start of the current tick. Hosts take turns within one, so no finer time is shared.
    micros: AtomicU64,
    is_over: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    sockets: FxHashMap<Host, Weak<UdpSocket>>,
    letters: FxHashMap<u64, Letter>,
    tickets: u64,
    /// Only the loop between two steps can crash or start a host.
    reboots: Vec<(Host, Option<Task>)>,
    mains: FxHashMap<Host, Task>,
}

fn address(host: Host) -> IpAddr {
    Ipv4Addr::new(192, 168, 0, host as u8 + 1).into()
}

pub(super) fn simulate(seed: u64, layout: Layout, main: impl FnOnce(Arc<dyn Runtime>) -> Task) {
    let mut sim = turmoil::Builder::new()
        .rng_seed(seed)
        .epoch(UNIX_EPOCH)
        .simulation_duration(Duration::MAX)
        .tick_duration(TICK)
        .min_message_latency(Duration::from_millis(1))
        .max_message_latency(TICK * 2)
        .udp_capacity(1 << 20)
        .enable_random_order()
        .build();
    let runtime = Arc::new(Turmoil::default());
    let (main, ending) = (main(runtime.clone()), runtime.clone());
    let main = async move {
        main.await;
        ending.is_over.store(true, Relaxed);
    };
    runtime.state.lock().mains.insert(layout.main, Box::pin(main));
    for host in 0..layout.hosts {
        let runtime = runtime.clone();
        sim.host(address(host), move || runtime.clone().boot(host));
    }

    while !runtime.is_over.load(Relaxed) {
        runtime.micros.store(sim.elapsed().as_micros() as u64, Relaxed);
        sim.step().expect("no host fails");
        let reboots = std::mem::take(&mut runtime.state.lock().reboots);
        for (host, main) in reboots {
            sim.crash(address(host));
            if let Some(main) = main {
                runtime.state.lock().mains.insert(host, main);
                sim.bounce(address(host));
            }
        }
    }
    drop(sim);
    // Letters that were lost hold the world, which holds them.
    let lost = std::mem::take(&mut *runtime.state.lock());
    drop(lost);
}

impl Turmoil {
    async fn boot(self: Arc<Self>, host: Host) -> turmoil::Result {
        let socket = Arc::new(UdpSocket::bind((Ipv4Addr::UNSPECIFIED, PORT)).await?);
        let main = {
            let mut state = self.state.lock();
            state.sockets.insert(host, Arc::downgrade(&socket));
            state.mains.remove(&host)
        };
        main.map(tokio::spawn);
        let mut ticket = [0; 8];
        loop {
            socket.recv_from(&mut ticket).await?;
            let letter = self.state.lock().letters.remove(&u64::from_le_bytes(ticket));
            letter.expect("a ticket arrives once")();
        }
    }
}

impl Runtime for Turmoil {
    fn now(&self) -> Duration {
        Duration::from_micros(self.micros.load(Relaxed))
    }

    fn sleep(&self, duration: Duration) -> Task {
        Box::pin(tokio::time::sleep(duration))
    }

    fn spawn(&self, task: Task) {
        tokio::spawn(task);
    }

    fn reboot(&self, host: Host, main: Option<Task>) {
        self.state.lock().reboots.push((host, main));
    }

    fn send(&self, from: Host, to: Host, letter: Letter) {
        let mut state = self.state.lock();
        state.tickets += 1;
        let ticket = state.tickets;
        state.letters.insert(ticket, letter);
        let socket = state.sockets[&from].upgrade().expect("a host that sends is up");
        socket
            .try_send_to(&ticket.to_le_bytes(), (address(to), PORT))
            .expect("every host has a link");
    }

    fn set_cut(&self, from: Host, to: Host, is_cut: bool) {
        match is_cut {
            true => turmoil::partition_oneway(address(from), address(to)),
            false => turmoil::repair_oneway(address(from), address(to)),
        }
    }
}
