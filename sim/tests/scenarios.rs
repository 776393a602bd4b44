//! Runs every shipped scenario over many seeds: on turmoil, unless the build has madsim.
//!
//! `STORMBOX_SEED` is the first seed, and `STORMBOX_SEEDS` how many there are. `STORMBOX_SEED`
//! alone runs just that one. `STORMBOX_FAIL_FAST` ends all at the first failure, with no shrinking.

use std::num::NonZeroUsize;

use libtest_mimic::{Arguments, Failed, Trial};
use stormbox_scenarios::catalog;
use stormbox_sim::{Broken, Case, Report, RuntimeKind, Sweep};

const SEEDS: u64 = 12;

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
    let trials = catalog::all()?.into_iter().map(trial).collect();
    Ok(libtest_mimic::run(&Arguments::from_args(), trials).exit_code())
}

fn setting(name: &str) -> anyhow::Result<Option<u64>> {
    let parse = |text: String| text.parse().map_err(|error| anyhow::anyhow!("{name}: {error}"));
    std::env::var(name).ok().map(parse).transpose()
}

fn check(sweep: Sweep, case: Case) -> Result<(), Failed> {
    let summary = sweep.run(std::slice::from_ref(&case), |_| {});
    let expected = case.scenario.expect.broken.map(Broken::Promise);
    if let Some((_, seed, failure)) =
        summary.failures.iter().find(|(.., it)| Some(it.broken) != expected)
    {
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
