//! One run of one plan, from its seed to its verdict.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use stormbox_scenarios::history::{Event, Time};
use stormbox_scenarios::judge::{Breach, Tally};
use stormbox_scenarios::{Judge, Plan, Promise};

use crate::RuntimeKind;
use crate::world::gate::panic_text;
use crate::world::journal::{Journal, Pages};

/// A run hangs if its simulated time stands still for this long, in real time.
const STANDSTILL_MAX: Duration = Duration::from_secs(30);

/// What a failed run broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broken {
    /// One of the ten promises.
    Promise(Promise),
    /// The bank's books: money was not conserved, or a statement differs from the ledger.
    Audit,
    /// Something that the scenario expects, or a fault of its that never fired.
    Expectation,
    /// Something panicked.
    Panic,
    /// Simulated time stopped passing.
    Hang,
}

impl fmt::Display for Broken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Promise(promise) => promise.into(),
            Self::Audit => "audit",
            Self::Expectation => "expectation",
            Self::Panic => "panic",
            Self::Hang => "hang",
        })
    }
}

/// Why a run failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// What it broke.
    pub broken: Broken,
    /// How.
    pub breach: Breach,
}

impl Failure {
    /// No one run failed: the sweep as a whole never reached something.
    pub fn is_of_sweep(&self) -> bool {
        self.breach.time == Time::NEVER
    }

    pub(crate) fn general(broken: Broken, text: String, time: Time) -> Self {
        Self { broken, breach: Breach { text, about: Vec::new(), time } }
    }
}

/// What came of a run.
#[derive(Debug)]
pub struct Outcome {
    /// The first thing to look at, if it failed.
    pub failure: Option<Failure>,
    /// All that happened.
    pub history: Vec<Event>,
    /// What was tried and reached.
    pub tally: Tally,
    /// How long it ran, in simulated time.
    pub simulated: Duration,
    /// How many calls the processes made to the servers.
    pub calls: u64,
    /// Stands for the whole history.
    pub trace_hash: u64,
}

/// Runs `plan` with the schedule that `seed` gives.
pub fn run(plan: &Plan, seed: u64, runtime: RuntimeKind) -> Outcome {
    let shared = Arc::new(plan.clone());
    let (pages, calls) =
        watch(move |journal| crate::world::simulate(shared, seed, runtime, journal));
    let (failure, tally) = judge(plan, &pages);
    let mut hasher = rustc_hash::FxHasher::default();
    (&pages.history, calls).hash(&mut hasher);
    Outcome {
        failure,
        tally,
        simulated: pages.ended_at.into(),
        calls,
        trace_hash: hasher.finish(),
        history: pages.history,
    }
}

/// Runs a simulation on a thread of its own, so that neither a panic nor a hang ends the caller.
fn watch(simulate: impl FnOnce(Arc<Journal>) + Send + 'static) -> (Pages, u64) {
    watch_for(STANDSTILL_MAX, simulate)
}

fn watch_for(
    standstill_max: Duration,
    simulate: impl FnOnce(Arc<Journal>) + Send + 'static,
) -> (Pages, u64) {
    let journal = Arc::<Journal>::default();
    let (shared, (alive, ended)) = (journal.clone(), mpsc::channel::<()>());
    let thread = std::thread::spawn(move || {
        let _alive = alive;
        simulate(shared);
    });
    let mut beats = None;
    loop {
        if ended.recv_timeout(standstill_max) != Err(RecvTimeoutError::Timeout) {
            if let Err(panic) = thread.join() {
                journal.abort(Broken::Panic, panic_text(&*panic));
            }
            break;
        }
        let latest = Some(journal.beats.load(Relaxed));
        if std::mem::replace(&mut beats, latest) == latest {
            // The thread cannot be stopped, and is left behind.
            journal.abort(Broken::Hang, "a task ran without ever yielding".into());
            break;
        }
    }
    (std::mem::take(&mut *journal.pages.lock()), journal.calls.load(Relaxed))
}

fn judge(plan: &Plan, pages: &Pages) -> (Option<Failure>, Tally) {
    let Pages { history, closing, ended_at, abort } = pages;
    let general = |broken, text| Failure::general(broken, text, *ended_at);
    let verdict = match Judge::judge(history) {
        Ok(verdict) => verdict,
        Err(malformed) => {
            return (Some(general(Broken::Panic, malformed.to_string())), Tally::default());
        }
    };
    let unexpected =
        plan.expect.never.iter().find(|probe| verdict.tally.probes.contains_key(probe));
    let breach = verdict.breaches.into_iter().next();
    let failure = (abort.clone().map(|(broken, text)| general(broken, text)))
        .or(breach.map(|(promise, breach)| Failure { broken: Broken::Promise(promise), breach }))
        .or_else(|| closing.audit(plan, history).err().map(|text| general(Broken::Audit, text)))
        .or(unexpected.map(|probe| {
            general(Broken::Expectation, format!("`{probe}` happened, and never should"))
        }));
    (failure, verdict.tally)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::{self, Layout, Task};
    use crate::world::gate::Gate;

    /// What becomes of a run whose one process is `task`.
    fn abort_of(task: fn() -> Task) -> Option<(Broken, String)> {
        let simulate = move |journal: Arc<Journal>| {
            let layout = Layout { hosts: 1, main: 0 };
            runtime::simulate(RuntimeKind::FASTEST, 0, layout, |_| {
                Gate::new(journal).guard(task())
            });
        };
        watch(simulate).0.abort
    }

    #[test]
    fn a_panic_in_a_task_fails_the_run() {
        assert_eq!(abort_of(|| Box::pin(async {})), None);
        assert_eq!(
            abort_of(|| Box::pin(async { panic!("oh {}", 1) })),
            Some((Broken::Panic, "oh 1".into()))
        );
    }

    #[test]
    fn a_task_that_spins_fails_the_run() {
        let spin = || -> Task {
            Box::pin(std::future::poll_fn(|context| {
                context.waker().wake_by_ref();
                std::task::Poll::Pending
            }))
        };
        assert_eq!(abort_of(spin).map(|(broken, _)| broken), Some(Broken::Hang));
    }

    #[test]
    fn a_task_that_never_yields_fails_the_run() {
        let (_keep_waiting, never) = mpsc::channel::<()>();
        let (pages, _) = watch_for(Duration::from_millis(10), move |_| _ = never.recv());
        assert_eq!(pages.abort.map(|(broken, _)| broken), Some(Broken::Hang));
    }
}
