//! Runs every shipped scenario over many seeds: on turmoil, unless the build has madsim.
//!
//! `STORMBOX_SEED` is the first seed, and `STORMBOX_SEEDS` how many there are. `STORMBOX_SEED`
//! alone runs just that one. `STORMBOX_FAIL_FAST` ends all at the first failure, with no shrinking.

use std::num::NonZeroUsize;

use libtest_mimic::{Arguments, Failed, Trial};
use stormbox_scenarios::{Design, Scenario, catalog};
use stormbox_sim::{Broken, Case, Failure, Report, RuntimeKind, Sweep, run};

const SEEDS: u64 = 12;

/// A scenario that is written for a mistake must catch it.
const MISTAKES: [(&str, Design); 23] = [
    ("archive", Design::ArchiveLosesRetried),
    ("cancel-races-promotion", Design::CancelAlwaysSucceeds),
    ("dead-letter-frees-key", Design::PassesDeadLetters),
    ("listeners-alone", Design::OneCopyForAllListeners),
    ("own-consumer-loop", Design::ChecksIdsApart),
    ("scheduled-messages", Design::PromotesEarly),
    ("backoff-keeps-order", Design::PassesParkedHead),
    ("blocked-rows-ahead", Design::BlockedRowsFillBatch),
    ("cleanup-spares-undelivered", Design::NeverPurges),
    ("clock-steps-back", Design::OrdersByClock),
    ("commit-before-delete", Design::RangeDelete),
    ("delete-deadlocks", Design::ResendsAfterDeadlock),
    ("failed-attempts-leave-nothing", Design::HandlerEnqueuesApart),
    ("killed-relay-resumes", Design::EternalLease),
    ("killed-with-buffered-batch", Design::AckBeforeConfirm),
    ("large-backlog", Design::ReadsEverything),
    ("late-commit", Design::IdCursor),
    ("late-commit-in-backlog", Design::SkipsToLastSent),
    ("long-outage", Design::OutageSpendsAttempts),
    ("paused-owner", Design::NoFence),
    ("redelivery", Design::NoDeduplication),
    ("refused-head-of-batch", Design::PipelinesPastRefusal),
    ("renamed-route", Design::OneBreakerForAll),
];

fn main() -> anyhow::Result<std::process::ExitCode> {
    let first = setting("STORMBOX_SEED")?;
    let sweep = Sweep {
        first: first.unwrap_or(0),
        seeds: setting("STORMBOX_SEEDS")?.unwrap_or(if first.is_some() { 1 } else { SEEDS }),
        time_limit: None,
        jobs: NonZeroUsize::MIN,
        runtime: RuntimeKind::FASTEST,
    };
    anyhow::ensure!(sweep.seeds > 0, "STORMBOX_SEEDS must be at least 1");
    // A report's paths are then right for its replay command.
    std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))?;
    let trial = |(name, scenario): (&str, _)| {
        let case = Case { name: name.into(), scenario };
        Trial::test(name, move || check(sweep, case))
    };
    let mut trials: Vec<_> = catalog::all()?.into_iter().map(trial).collect();
    for (name, design) in MISTAKES {
        let scenario = Scenario { design: Some(design), ..catalog::find(name)? };
        trials.push(Trial::test(format!("{name} catches {design}"), move || catches(&scenario)));
    }
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn setting(name: &str) -> anyhow::Result<Option<u64>> {
    let parse = |text: String| text.parse().map_err(|error| anyhow::anyhow!("{name}: {error}"));
    std::env::var(name).ok().map(parse).transpose()
}

fn catches(scenario: &Scenario) -> Result<(), Failed> {
    let broken = |seed| Some(run(&scenario.plan(seed), seed, RuntimeKind::FASTEST).failure?.broken);
    let is_caught = (0..SEEDS).any(|seed| matches!(broken(seed), Some(Broken::Promise(_))));
    is_caught.then_some(()).ok_or_else(|| "no promise broke".into())
}

fn check(sweep: Sweep, case: Case) -> Result<(), Failed> {
    let summary = sweep.run(std::slice::from_ref(&case), |_| {});
    let expected = case.scenario.expect.broken.map(Broken::Promise);
    // One seed need not reach all that a scenario is about.
    let counts =
        |it: &Failure| Some(it.broken) != expected && (sweep.seeds > 1 || !it.is_of_sweep());
    if let Some((_, seed, failure)) = summary.failures.iter().find(|(.., it)| counts(it)) {
        if std::env::var_os("STORMBOX_FAIL_FAST").is_some() {
            eprintln!(
                "{}, seed {seed}, broke {}: {}",
                case.name, failure.broken, failure.breach.text
            );
            std::process::exit(1);
        }
        return Err(Report::new(&case, *seed, sweep.runtime, failure).publish()?.into());
    }
    match expected {
        Some(broken) if summary.failures.len() as u64 != summary.runs => Err(format!(
            "{broken} broke on only {} of {} seeds",
            summary.failures.len(),
            summary.runs
        )
        .into()),
        _ => Ok(()),
    }
}
