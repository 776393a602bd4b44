//! A process's host, and the lives that the process leads on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use stormbox::Clock;
use stormbox_scenarios::history::What;
use stormbox_scenarios::process::{self, Stage, Surroundings};
use stormbox_scenarios::{Cue, Mishap, Name, Process, Role, Visit};
use tokio::sync::Notify;

use super::World;
use super::clock::{Dial, HostClock};
use super::gate::Gate;
use super::network::Port;
use crate::Broken;
use crate::runtime::{Host, Task};

pub(super) struct Machine {
    pub host: Host,
    pub dial: Arc<Mutex<Dial>>,
    /// How many faults keep the process from starting.
    pub downs: i32,
    pauses: i32,
    life: Option<Arc<Life>>,
    has_started: bool,
}

/// One process, from its start to its end.
pub(super) struct Life {
    world: Arc<World>,
    name: Name,
    /// `None` for the operator, whom no fault hits.
    process: Option<Process>,
    pub port: Port,
    stop: Notify,
    is_stopping: AtomicBool,
    transfers_done: AtomicBool,
}

impl Machine {
    pub fn new(host: Host, seed: u64) -> Self {
        Self { host, dial: Dial::new(seed), downs: 0, pauses: 0, life: None, has_started: false }
    }

    pub fn kill(&self) {
        self.life.iter().for_each(|life| life.port.gate.kill());
    }

    pub fn ask_to_stop(&self) {
        self.life.iter().for_each(|life| life.stop.notify_one());
    }

    pub fn add_pauses(&mut self, pauses: i32) {
        self.pauses += pauses;
        self.life.iter().for_each(|life| life.port.gate.set_paused(self.pauses > 0));
    }

    pub fn has_no_work(&self, process: Process) -> bool {
        let is_busy = |life: &Arc<Life>| !life.transfers_done.load(Relaxed);
        process.role != Role::App || self.pauses > 0 || !self.life.as_ref().is_some_and(is_busy)
    }

    /// Clears away a life that has ended, and starts one if nothing forbids it.
    pub fn reboot_if_due(&mut self, world: &Arc<World>, process: Process) {
        let has_ended = self.life.take_if(|life| life.port.gate.is_dead()).is_some();
        let main = (self.life.is_none() && self.downs == 0).then(|| self.start(world, process));
        if has_ended || main.is_some() {
            world.network.runtime.reboot(self.host, main);
        }
    }

    fn start(&mut self, world: &Arc<World>, process: Process) -> Task {
        let life = Life::new(world, process.to_string().into(), Some(process), self.host);
        let since = if std::mem::replace(&mut self.has_started, true) {
            world.now()
        } else {
            Duration::ZERO
        };
        self.life = Some(life.clone());
        self.add_pauses(0);

        let clock = life.clock(self.dial.clone());
        let database = Arc::new(world.servers.database_client(life.port.clone()));
        let broker = Arc::new(world.servers.broker_client(life.port.clone(), clock.clone()));
        let surroundings = Surroundings {
            second_broker: Some(
                world.servers.second_broker_client(life.port.clone(), clock.clone()),
            ),
            stage: life.clone(),
            clock,
            store: database.clone(),
            books: database,
            broker,
        };
        let (stopping, gate) = (life.clone(), life.port.gate.clone());
        let shutdown = Box::pin(async move {
            stopping.stop.notified().await;
            stopping.is_stopping.store(true, Relaxed);
        });
        gate.guard(Box::pin(async move {
            let Life { world, port, .. } = &*life;
            let result =
                process::run(world.plan.clone(), process, surroundings, since, shutdown).await;
            let unasked = (!life.is_stopping.load(Relaxed)).then(|| "no one asked it to".into());
            if let Some(why) = result.err().map(|error| error.to_string()).or(unasked) {
                world.network.journal.abort(Broken::Panic, format!("{process} exited: {why}"));
            }
            port.gate.kill();
            world.changed.notify_one();
        }))
    }
}

impl Life {
    pub fn new(world: &Arc<World>, name: Name, process: Option<Process>, host: Host) -> Arc<Self> {
        let network = world.network.clone();
        let port = Port { gate: Gate::new(network.journal.clone()), network, host };
        let (world, stop) = (world.clone(), Notify::new());
        Arc::new(Self {
            world,
            name,
            process,
            port,
            stop,
            is_stopping: false.into(),
            transfers_done: false.into(),
        })
    }

    pub fn clock(&self, dial: Arc<Mutex<Dial>>) -> Arc<dyn Clock> {
        Arc::new(HostClock {
            runtime: self.port.network.runtime.clone(),
            gate: self.port.gate.clone(),
            dial,
        })
    }
}

impl Stage for Life {
    fn now(&self) -> Duration {
        self.world.now()
    }

    fn record(&self, what: What) {
        if !self.port.gate.is_dead() {
            self.world.record(&self.name, what);
        }
    }

    fn visit(&self, visit: Visit) -> Vec<Mishap> {
        let Some(process) = self.process.filter(|_| !self.port.gate.is_dead()) else {
            return Vec::new();
        };
        let strikes = self.world.director.lock().visit(self.now(), process, visit);
        let begin = |strike: stormbox_scenarios::Strike| {
            let mishap = strike.mishap();
            self.world.enact(&Cue::Begin(strike));
            self.world.changed.notify_one();
            mishap
        };
        strikes.into_iter().map(begin).collect()
    }

    fn transfers_done(&self) {
        self.transfers_done.store(true, Relaxed);
    }
}
