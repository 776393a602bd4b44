//! Makes a failing plan as small as it can be while the same thing breaks.
//!
//! Taking anything away shifts every later event, so a smaller plan often needs another schedule to
//! lose the same race. Each is therefore tried on several seeds.

use std::time::Duration;

use stormbox_scenarios::history::What;
use stormbox_scenarios::{Ending, Fault, Plan, Scenario, Transfer};

use crate::{Broken, Outcome, RuntimeKind, run};

/// How many seeds a smaller plan gets: few while plans are large and slow, and then more.
const SEEDS_BY_ROUND: [u64; 3] = [1, 4, 20];
/// What one shrinking may cost, in calls to the servers. It is a count so that the result replays.
const CALLS_MAX: u64 = 6_000_000;

/// A small plan that fails.
#[derive(Debug)]
pub struct Shrunk {
    /// The plan.
    pub plan: Plan,
    /// A seed on which it fails.
    pub seed: u64,
    /// That run.
    pub outcome: Outcome,
}

struct Shrinker {
    best: Shrunk,
    broken: Broken,
    runtime: RuntimeKind,
    seeds: u64,
    calls: u64,
}

/// Shrinks a run. One that passed, or hung, is returned as it is.
pub fn shrink(failed: Shrunk, runtime: RuntimeKind) -> Shrunk {
    let broken = failed.outcome.failure.as_ref().map(|failure| failure.broken);
    let Some(broken) = broken.filter(|&broken| broken != Broken::Hang) else { return failed };
    let mut shrinker = Shrinker { best: failed, broken, runtime, seeds: 1, calls: 0 };
    for seeds in SEEDS_BY_ROUND {
        shrinker.seeds = seeds;
        loop {
            let before = shrinker.best.plan.clone();
            shrinker.round();
            if shrinker.best.plan == before {
                break;
            }
        }
    }
    shrinker.best
}

impl Shrinker {
    fn round(&mut self) {
        let fired = self.best.outcome.tally.fired.clone();
        self.attempt(|it| {
            it.faults = fired.iter().map(|&index| it.faults[index].clone()).collect()
        });
        self.keep_only_the_victims();
        self.remove_items(|it| &mut it.faults);
        self.remove_items(|it| &mut it.transfers);
        for simplify in SIMPLER_SCENARIOS {
            self.attempt(simplify);
        }
        for index in 0..self.best.plan.faults.len() {
            for simplify in SIMPLER_FAULTS {
                self.attempt(|it| it.faults.get_mut(index).into_iter().for_each(simplify));
            }
        }
    }

    /// Tries the transfers that the breach is about, with the faults aimed at them.
    fn keep_only_the_victims(&mut self) {
        let Outcome { failure, history, .. } = &self.best.outcome;
        let about = failure.as_ref().map_or(&[][..], |failure| &failure.breach.about);
        let number = |what: &What| match what {
            What::Enqueue { id, label, .. } if about.contains(id) => {
                Transfer::number_in(label.as_ref()?)
            }
            _ => None,
        };
        let victims: Vec<_> = history.iter().filter_map(|event| number(&event.what)).collect();
        for aims in [false, true] {
            self.attempt(|it| {
                it.transfers.retain(|transfer| victims.contains(&transfer.id()));
                it.faults.iter_mut().filter(|_| aims).for_each(fire_at_first_visit);
            });
        }
    }

    /// Removes halves, then quarters, and so on down to single items.
    fn remove_items<T>(&mut self, items: fn(&mut Scenario) -> &mut Vec<T>) {
        let length = |shrinker: &Self| items(&mut Scenario::clone(&shrinker.best.plan)).len();
        let mut size = length(self);
        while size > 0 {
            let mut start = 0;
            while start < length(self) {
                let end = (start + size).min(length(self));
                if !self.attempt(|it| drop(items(it).drain(start..end))) {
                    start = end;
                }
            }
            size /= 2;
        }
    }

    /// Keeps the change if the plan still fails in the same way.
    fn attempt(&mut self, change: impl FnOnce(&mut Scenario)) -> bool {
        let mut scenario = Scenario::clone(&self.best.plan);
        change(&mut scenario);
        let Scenario { faults, transfers, .. } = &mut scenario;
        faults.retain(|fault| {
            fault.transfer.is_none_or(|number| transfers.iter().any(|it| it.id() == number))
        });
        if scenario == *self.best.plan || !scenario.is_valid() {
            return false;
        }
        let plan = scenario.plan(0);
        for seed in (0..self.seeds).map(|offset| self.best.seed.wrapping_add(offset)) {
            if self.calls >= CALLS_MAX {
                break;
            }
            let outcome = run(&plan, seed, self.runtime);
            self.calls += outcome.calls;
            if outcome.failure.as_ref().is_some_and(|failure| failure.broken == self.broken) {
                self.best = Shrunk { plan, seed, outcome };
                return true;
            }
        }
        false
    }
}

const SIMPLER_SCENARIOS: [fn(&mut Scenario); 24] = [
    |it| it.linger = Duration::ZERO,
    |it| it.receipts = false,
    |it| it.transfers.iter_mut().for_each(|transfer| transfer.flaw = None),
    |it| it.transfers.iter_mut().for_each(|transfer| transfer.cancel = None),
    |it| it.transfers.iter_mut().for_each(|transfer| transfer.delay = None),
    |it| it.settings.topics.clear(),
    |it| it.features = Default::default(),
    |it| it.features.listeners.clear(),
    |it| it.features.second_broker = None,
    |it| it.processes.sms = 0,
    |it| it.processes.statements = 0,
    |it| it.processes.sms = it.processes.sms.min(1),
    |it| it.processes.statements = it.processes.statements.min(1),
    |it| it.processes.relay = it.processes.relay.saturating_sub(1).max(it.processes.relay.min(1)),
    |it| it.processes.app = 1,
    |it| it.processes.embedded_relay = false,
    |it| it.transfers.iter_mut().for_each(|transfer| transfer.parts = 1),
    |it| it.transfers.iter_mut().for_each(|transfer| transfer.parts = transfer.parts.min(2)),
    |it| it.transfers.iter_mut().for_each(|transfer| transfer.end = Ending::Commit),
    |it| it.transfers.iter_mut().for_each(|transfer| transfer.open_for = Duration::ZERO),
    |it| it.transfers.iter_mut().for_each(|transfer| transfer.padding = 0),
    use_one_topic,
    start_sooner,
    |it| it.duration = Duration::from_secs(it.duration.as_secs() / 2),
];

const SIMPLER_FAULTS: [fn(&mut Fault); 3] =
    [fire_at_first_visit, |it| it.skip = 0, |it| it.times = None];

/// A fault that waits for no particular time still fires when the transfers before it are gone.
fn fire_at_first_visit(fault: &mut Fault) {
    if fault.seam().is_some() {
        (fault.at, fault.skip) = (Duration::ZERO, 0);
    }
}

fn use_one_topic(scenario: &mut Scenario) {
    scenario.topics.truncate(1);
    scenario.settings.topics.retain(|topic, _| *topic == scenario.topics[0]);
    scenario.transfers.iter_mut().for_each(|transfer| transfer.topic = None);
    for topic in scenario.faults.iter_mut().filter_map(|fault| fault.topic.as_mut()) {
        topic.clone_from(&scenario.topics[0]);
    }
}

fn start_sooner(scenario: &mut Scenario) {
    let times = scenario.transfers.iter().map(|transfer| transfer.at);
    let first =
        times.chain(scenario.faults.iter().map(|fault| fault.at).filter(|at| !at.is_zero())).min();
    let shift = Duration::from_secs(first.unwrap_or_default().as_secs().saturating_sub(1));
    scenario.transfers.iter_mut().for_each(|transfer| transfer.at -= shift);
    scenario.faults.iter_mut().for_each(|fault| fault.at = fault.at.saturating_sub(shift));
}
