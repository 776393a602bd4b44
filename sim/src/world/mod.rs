//! One run: the servers, the processes, and the conductor that does to them what the plan says.

pub(crate) mod clock;
mod faults;
pub(crate) mod gate;
pub(crate) mod journal;
mod machine;
pub(crate) mod network;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stormbox::Clock;
use stormbox_scenarios::history::What;
use stormbox_scenarios::{Director, Name, Plan, Process, Server, process};
use tokio::sync::Notify;

use self::journal::Journal;
use self::machine::{Life, Machine};
use self::network::{Network, SERVER_HOSTS};
use crate::model::{SERVER_PATIENCE, Servers};
use crate::runtime::{self, Host, Layout, RuntimeKind};

/// How often the conductor looks at a world in which nothing is cued.
const BEAT: Duration = Duration::from_millis(250);
/// The conductor and the operator share a host with the broker, which neither calls.
const CONTROL: Host = Server::Broker as Host;
const CONDUCTOR: Name = Name::new_inline("run");

struct World {
    plan: Arc<Plan>,
    network: Arc<Network>,
    servers: Servers,
    director: Mutex<Director>,
    machines: Mutex<BTreeMap<Process, Machine>>,
    /// The conductor has a new cue, or a machine to reboot.
    changed: Notify,
}

/// Runs `plan` on this thread, and leaves what happened in `journal`.
pub(crate) fn simulate(plan: Arc<Plan>, seed: u64, kind: RuntimeKind, journal: Arc<Journal>) {
    let layout = Layout { hosts: SERVER_HOSTS + plan.processes.all().count(), main: CONTROL };
    runtime::simulate(kind, seed, layout, move |runtime| {
        let mut random = fastrand::Rng::with_seed(seed);
        let network = Network::new(runtime, journal, layout.hosts);
        let servers =
            Servers::new(&network, plan.broker_kind(), plan.settings.store_timeout, random.u64(..));
        for topic in plan.broker_topics() {
            let readers = plan.processes.consumers().filter(|&role| plan.subscribes(role, &topic));
            let readers: Vec<_> = readers.map(|role| role.name()).collect();
            servers.broker_of(&plan, &topic).lock().create_topic(&topic, &readers);
        }
        let machine = |(process, host)| (process, Machine::new(host, random.u64(..)));
        let machines = Mutex::new(plan.processes.all().zip(SERVER_HOSTS..).map(machine).collect());
        let director = Mutex::new(Director::new(&plan));
        let world = World { plan, network, servers, director, machines, changed: Notify::new() };
        Box::pin(Arc::new(world).conduct())
    });
}

impl World {
    fn now(&self) -> Duration {
        self.network.runtime.now()
    }

    fn record(&self, by: &Name, what: What) {
        self.network.journal.record(self.now(), by, what);
    }

    async fn conduct(self: Arc<Self>) {
        let limits = self.plan.limits(SERVER_PATIENCE);
        self.plan.preamble(limits).into_iter().for_each(|what| self.record(&CONDUCTOR, what));
        let clock = self.start_operator();

        let drain_within = limits.drain_within.map(Duration::from).unwrap_or_default();
        let give_up_at = self.plan.duration + self.plan.delay_max() + drain_within + BEAT;
        let mut drained_since = None;
        while !self.network.journal.is_closed() {
            let (now, next_cue) = (self.now(), self.follow_cues());
            self.network.journal.beat(now);
            if next_cue.is_none() {
                drained_since = self.is_drained().then_some(drained_since.unwrap_or(now));
                let end = drained_since.map_or(give_up_at, |since| since + BEAT + self.plan.linger);
                if now >= end {
                    break;
                }
            }
            let pause = next_cue
                .map_or(BEAT, |at| at.saturating_sub(now).clamp(Duration::from_millis(1), BEAT));
            clock.timeout(pause, self.changed.notified()).await;
        }
        self.close();
    }

    /// Enacts what is due, and returns when the next cue is.
    fn follow_cues(self: &Arc<Self>) -> Option<Duration> {
        loop {
            let cue = self.director.lock().take_due(self.now());
            match cue {
                Some(cue) => self.enact(&cue),
                None => break,
            }
        }
        for (&process, machine) in self.machines.lock().iter_mut() {
            machine.reboot_if_due(self, process);
        }
        self.director.lock().next_cue_at()
    }

    fn start_operator(self: &Arc<Self>) -> Arc<dyn Clock> {
        let life = Life::new(self, "operator".into(), None, CONTROL);
        let clock = life.clock(clock::Dial::new(0));
        let (letters, own_clock) = (self.servers.database_client(life.port.clone()), clock.clone());
        let plan = self.plan.clone();
        clock.spawn(Box::pin(async move {
            process::operate(&plan, &*life, &own_clock, &letters).await
        }));
        clock
    }

    fn is_drained(&self) -> bool {
        self.machines.lock().iter().all(|(&process, machine)| machine.has_no_work(process))
            && self.servers.database.lock().is_drained()
            && self.servers.broker.lock().is_drained()
            && self.servers.second_broker.lock().is_drained()
    }

    /// Ends the history with what the servers hold.
    fn close(&self) {
        let journal = &self.network.journal;
        journal.close();
        // Each life holds the world.
        let machines = std::mem::take(&mut *self.machines.lock());
        machines.values().for_each(Machine::kill);

        let (database, broker) = (self.servers.database.lock(), self.servers.broker.lock());
        let closing = database.tables.books.clone();
        let mut events = closing.settle(&journal.pages.lock().history);
        events.extend(database.remaining().chain(database.archived()));
        events.extend(closing.findings(&self.plan));
        let leftover = self.plan.id_age_max().map(|age| database.ids_older_than(age));
        events.extend(leftover.map(|rows| What::Leftover { rows }));
        events.into_iter().for_each(|what| self.record(&"database".into(), what));
        let second_broker = self.servers.second_broker.lock();
        broker
            .remaining()
            .chain(second_broker.remaining())
            .for_each(|what| self.record(&"broker".into(), what));
        journal.pages.lock().closing = closing;
    }
}
