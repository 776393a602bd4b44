//! `cargo sim explore`

use std::io::Write;
use std::time::Instant;

use anyhow::Result;

use super::output::{paragraph, print_summary, progress_bar, summary_json};
use super::{Held, Parallel, Simulation, find};
use crate::Report;
use crate::explore::{Exploration, Explorer};
use crate::report::counted;

#[derive(clap::Args)]
pub(super) struct Explore {
    /// A small scenario or file, such as one-message. The pairs grow with the square of its length
    #[arg(value_name = "NAME|FILE")]
    scenario: String,
    /// The seed of the plan and of every schedule
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Leave out the pairs
    #[arg(long)]
    singles: bool,
    #[command(flatten)]
    parallel: Parallel,
    #[command(flatten)]
    simulation: Simulation,
}

impl Explore {
    pub fn execute(self, out: &mut dyn Write) -> Result<Held> {
        let (case, runtime, seed) = (find(&self.scenario)?, self.simulation.runtime()?, self.seed);
        let plan = case.scenario.plan(seed);
        let explorer = Explorer {
            plan: &plan,
            seed,
            runtime,
            jobs: self.parallel.jobs()?,
            pairs: !self.singles,
        };
        let (bar, began) = (progress_bar(Some(0))?.with_message("first faults"), Instant::now());
        let Exploration { visits, singles, pairs, summary, first_failure } =
            explorer.run(|_, all| {
                bar.set_length(all);
                bar.inc(1);
            });
        let wall = began.elapsed();
        bar.finish_and_clear();

        if let Some((_, failed)) = first_failure
            && let Some(failure) = failed.outcome.failure.clone()
        {
            let report = Report::of(&case.name, seed, runtime, &failure, Some(failed));
            writeln!(out, "{}\n", report.replayed_from_its_file().publish()?)?;
        }
        paragraph(
            out,
            "explored",
            [
                counted(visits, "seam visit"),
                counted(singles, "single fault"),
                counted(pairs, "pair"),
            ],
        )?;
        print_summary(out, &summary, runtime, wall)?;
        if self.simulation.json {
            let mut json = summary_json(&summary, &[case], wall);
            (json["visits"], json["singles"], json["pairs"]) =
                (visits.into(), singles.into(), pairs.into());
            writeln!(out, "{json}")?;
        }
        Ok(summary.failures.is_empty())
    }
}
