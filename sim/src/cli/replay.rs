//! `cargo sim replay`

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use stormbox_scenarios::history::{Event, Narrator};

use super::output::{print_summary, summary_json};
use super::{Held, Simulation, find};
use crate::report::html_page;
use crate::{Report, Summary, run};

#[derive(clap::Args)]
pub(super) struct Replay {
    /// A scenario or a file
    #[arg(value_name = "NAME|FILE")]
    scenario: String,
    /// The seed
    #[arg(long, value_name = "N")]
    seed: u64,
    /// Tell the whole run
    #[arg(long)]
    trace: bool,
    /// Write the run's history, as `check` reads it
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    /// Write a page that shows the whole run
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    simulation: Simulation,
}

impl Replay {
    pub fn execute(self, out: &mut dyn Write) -> Result<Held> {
        let (case, runtime, began) =
            (find(&self.scenario)?, self.simulation.runtime()?, Instant::now());
        let outcome = run(&case.scenario.plan(self.seed), self.seed, runtime);
        let wall = began.elapsed();
        if self.trace {
            let mut narrator = Narrator::default();
            outcome
                .history
                .iter()
                .try_for_each(|event| writeln!(out, "{}", narrator.line(event)))?;
            if let Some(failure) = &outcome.failure {
                writeln!(
                    out,
                    "{:>9}  {:<13} {}",
                    failure.breach.time, "BROKEN", failure.breach.text
                )?;
            }
            writeln!(out)?;
        }
        if let Some(path) = &self.history {
            write_history(path, &outcome.history)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if let Some(path) = &self.html {
            std::fs::write(path, html_page(&case, self.seed, runtime, &outcome)?)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if let Some(failure) = &outcome.failure {
            writeln!(out, "{}\n", Report::new(&case, self.seed, runtime, failure).publish()?)?;
        }
        let mut summary = Summary::default();
        summary.add(0, self.seed, outcome);
        print_summary(out, &summary, runtime, wall)?;
        if self.simulation.json {
            writeln!(out, "{}", summary_json(&summary, &[case], wall))?;
        }
        Ok(summary.failures.is_empty())
    }
}

fn write_history(path: &Path, history: &[Event]) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    for event in history {
        serde_json::to_writer(&mut file, event)?;
        writeln!(file)?;
    }
    Ok(file.flush()?)
}
