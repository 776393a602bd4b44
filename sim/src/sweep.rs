//! Many seeds of many scenarios.

use std::hash::BuildHasher;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stormbox_scenarios::Scenario;
use stormbox_scenarios::history::Time;
use stormbox_scenarios::judge::Tally;

use crate::{Broken, Failure, Outcome, RuntimeKind, parallel, run};

/// A scenario, and what a command line calls it.
#[derive(Clone, Debug)]
pub struct Case {
    /// A shipped scenario's name, or a file's path.
    pub name: String,
    /// The scenario.
    pub scenario: Scenario,
}

/// Which seeds to run, and how.
#[derive(Clone, Copy, Debug)]
pub struct Sweep {
    /// The first seed.
    pub first: u64,
    /// How many seeds of each scenario.
    pub seeds: u64,
    /// No seed is begun after this long.
    pub time_limit: Option<Duration>,
    /// How many run at once. It changes no result.
    pub jobs: NonZeroUsize,
    /// The runtime.
    pub runtime: RuntimeKind,
}

/// What a sweep found.
#[derive(Debug, Default)]
pub struct Summary {
    /// How many runs there were.
    pub runs: u64,
    /// Their simulated time.
    pub simulated: Duration,
    /// Their calls to the servers.
    pub calls: u64,
    /// What they tried and reached.
    pub tally: Tally,
    /// Stands for all their histories, in whatever order they ran.
    pub trace_hash: u64,
    /// The place of the scenario, the seed and the failure of each failed run, in that order.
    pub failures: Vec<(usize, u64, Failure)>,
}

impl Summary {
    pub(crate) fn add(&mut self, case: usize, seed: u64, outcome: Outcome) {
        self.runs += 1;
        self.simulated += outcome.simulated;
        self.calls += outcome.calls;
        self.tally.add(&outcome.tally);
        let hash = rustc_hash::FxBuildHasher.hash_one((seed, outcome.trace_hash));
        self.trace_hash = self.trace_hash.wrapping_add(hash);
        self.failures.extend(outcome.failure.map(|failure| (case, seed, failure)));
    }
}

impl Sweep {
    /// Runs each case on each seed, and calls `progress` after each run.
    pub fn run(&self, cases: &[Case], progress: impl Fn(&Summary) + Sync) -> Summary {
        let (began, count) = (Instant::now(), cases.len() as u64);
        let state = Mutex::new((Summary::default(), vec![Tally::default(); cases.len()]));
        parallel::until_none(self.jobs, |job| {
            let (round, case) = (job.checked_div(count)?, (job % count) as usize);
            let is_late =
                round > 0 && self.time_limit.is_some_and(|limit| began.elapsed() >= limit);
            if round >= self.seeds || is_late {
                return None;
            }
            let seed = self.first.wrapping_add(round);
            let outcome = run(&cases[case].scenario.plan(seed), seed, self.runtime);
            let (summary, tallies) = &mut *state.lock();
            tallies[case].add(&outcome.tally);
            summary.add(case, seed, outcome);
            progress(summary);
            Some(())
        });

        let (mut summary, tallies) = state.into_inner();
        for (place, (case, tally)) in cases.iter().zip(&tallies).enumerate() {
            if !summary.failures.iter().any(|&(failed, ..)| failed == place) {
                let unmet = never_reached(&case.scenario, tally);
                let failure =
                    unmet.map(|text| Failure::general(Broken::Expectation, text, Time::NEVER));
                summary.failures.extend(failure.map(|failure| (place, self.first, failure)));
            }
        }
        summary.failures.sort_by_key(|&(case, seed, _)| (case, seed));
        summary
    }
}

/// A scenario that never reached what it is about has tested nothing.
fn never_reached(scenario: &Scenario, tally: &Tally) -> Option<String> {
    if let Some((index, fault)) =
        scenario.faults.iter().enumerate().find(|(index, _)| !tally.fired.contains(index))
    {
        return Some(format!(
            "fault {} (`{}`) never fired, on any seed of this sweep",
            index + 1,
            fault.kind
        ));
    }
    let probe = scenario.expect.sometimes.iter().find(|probe| !tally.probes.contains_key(probe))?;
    Some(format!("`{probe}` never happened, on any seed of this sweep"))
}
