//! Tells a failure in a few lines, and keeps it as a scenario file.

mod html;
mod story;

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;

use stormbox_scenarios::{Expect, Scenario};

pub(crate) use self::html::html_page;
pub(crate) use self::story::{counted, story};
use crate::{Case, Failure, RuntimeKind, Shrunk, run, shrink};

const KEEP_FOLDER: &str = "target/stormbox";

/// A failed run, shrunk.
pub struct Report {
    name: String,
    seed: u64,
    runtime: RuntimeKind,
    failure: Failure,
    /// `None` if no single run fails, but the sweep as a whole.
    shrunk: Option<Shrunk>,
    /// The scenario and the seed are enough to run it again.
    is_from_seed: bool,
}

impl Report {
    /// Runs the seed again, and shrinks it.
    pub fn new(case: &Case, seed: u64, runtime: RuntimeKind, failure: &Failure) -> Self {
        let failed = (!failure.is_of_sweep() && failure.broken != crate::Broken::Hang).then(|| {
            let plan = case.scenario.plan(seed);
            Shrunk { outcome: run(&plan, seed, runtime), plan, seed }
        });
        Self::of(&case.name, seed, runtime, failure, failed)
    }

    pub(crate) fn of(
        name: &str,
        seed: u64,
        runtime: RuntimeKind,
        failure: &Failure,
        failed: Option<Shrunk>,
    ) -> Self {
        let shrunk = failed.map(|failed| shrink(failed, runtime));
        let small = shrunk.as_ref().and_then(|shrunk| shrunk.outcome.failure.clone());
        Self {
            name: name.into(),
            seed,
            runtime,
            failure: small.unwrap_or_else(|| failure.clone()),
            shrunk,
            is_from_seed: true,
        }
    }

    /// For a run with faults that its scenario does not have.
    pub(crate) fn replayed_from_its_file(self) -> Self {
        Self { is_from_seed: false, ..self }
    }

    /// Saves the shrunk plan, and returns the report's text.
    pub fn publish(&self) -> anyhow::Result<String> {
        let kept = self.shrunk.as_ref().map(|shrunk| self.keep(shrunk)).transpose()?;
        let Self { name, seed, runtime, failure, .. } = self;
        let mut text = format!("FAILED {}: {}\n", failure.broken, failure.breach.text);
        write!(
            text,
            "scenario {name}, seed {seed}, {runtime}, commit {}",
            env!("STORMBOX_COMMIT")
        )?;
        if let Some(Shrunk { plan, outcome, .. }) = &self.shrunk {
            let (transfers, faults) =
                (counted(plan.transfers.len(), "transfer"), counted(plan.faults.len(), "fault"));
            write!(text, "; shrunk to {transfers} and {faults}")?;
            text.extend(story(&outcome.history, failure).iter().flat_map(|line| ["\n", line]));
        }
        let command = match kept.as_ref().zip(self.shrunk.as_ref()).filter(|_| !self.is_from_seed) {
            Some((path, shrunk)) => replay_command(&path.to_string_lossy(), shrunk.seed, *runtime),
            None => replay_command(name, *seed, *runtime),
        };
        write!(text, "\nreplay:  {command}")?;
        if let Some(path) = kept {
            write!(text, "\nkeep:    {}", path.display())?;
        }
        Ok(text)
    }

    fn keep(&self, Shrunk { plan, seed, .. }: &Shrunk) -> anyhow::Result<PathBuf> {
        let stem = Path::new(&self.name).file_stem().unwrap_or_default().to_string_lossy();
        let path = Path::new(KEEP_FOLDER).join(format!("{stem}-{}.toml", self.seed));
        let scenario = Scenario {
            about: format!("Shrunk from a run of {stem} that broke {}.", self.failure.broken),
            expect: Expect { sometimes: Vec::new(), ..plan.expect.clone() },
            ..Scenario::clone(plan)
        };
        let command = replay_command(&path.to_string_lossy(), *seed, self.runtime);
        let text = format!("# {}\n{}", command.replace(char::is_control, "?"), scenario.to_toml());
        std::fs::create_dir_all(KEEP_FOLDER)
            .and_then(|()| std::fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

pub(crate) fn replay_command(name: &str, seed: u64, runtime: RuntimeKind) -> String {
    let name = shlex::try_quote(name).unwrap_or_default();
    format!("cargo sim replay {name} --seed {seed} --runtime {runtime}")
}
