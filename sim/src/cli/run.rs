//! `cargo sim run`

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use stormbox_scenarios::catalog;

use super::output::{print_summary, progress_bar, summary_json};
use super::{Held, Parallel, Simulation, find};
use crate::report::counted;
use crate::{Case, Report, Sweep};

const SEEDS: u64 = 100;

#[derive(clap::Args)]
pub(super) struct Run {
    /// Scenarios or files [default: every shipped scenario that is not meant to fail]
    #[arg(value_name = "NAME|FILE")]
    scenarios: Vec<String>,
    /// How many seeds of each [default: 100, or as many as fit into --for]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    seeds: Option<u64>,
    /// The first seed
    #[arg(long, value_name = "FIRST", default_value_t = 0)]
    seed: u64,
    /// Begin no seed after this long, such as 60s
    #[arg(long = "for", value_name = "TIME", value_parser = humantime::parse_duration)]
    time_limit: Option<Duration>,
    #[command(flatten)]
    parallel: Parallel,
    #[command(flatten)]
    simulation: Simulation,
}

impl Run {
    pub fn execute(self, out: &mut dyn Write) -> Result<Held> {
        let cases = self.cases()?;
        let seeds = self.seeds.or(self.time_limit.is_none().then_some(SEEDS));
        let sweep = Sweep {
            first: self.seed,
            seeds: seeds.unwrap_or(u64::MAX),
            time_limit: self.time_limit,
            jobs: self.parallel.jobs()?,
            runtime: self.simulation.runtime()?,
        };
        eprintln!(
            "running {} from seed {} on {}",
            counted(cases.len(), "scenario"),
            sweep.first,
            sweep.runtime
        );
        let bar = progress_bar(seeds.map(|seeds| seeds.saturating_mul(cases.len() as u64)))?;
        let began = Instant::now();
        let summary = sweep.run(&cases, |so_far| {
            bar.set_message(format!("seeds, {} failed", so_far.failures.len()));
            bar.set_position(so_far.runs);
        });
        let wall = began.elapsed();
        bar.finish_and_clear();

        for failures in summary.failures.chunk_by(|a, b| a.0 == b.0) {
            let (case, seed, failure) = &failures[0];
            eprintln!("shrinking seed {seed} of {}", cases[*case].name);
            writeln!(
                out,
                "{}\n",
                Report::new(&cases[*case], *seed, sweep.runtime, failure).publish()?
            )?;
        }
        print_summary(out, &summary, sweep.runtime, wall)?;
        if self.simulation.json {
            writeln!(out, "{}", summary_json(&summary, &cases, wall))?;
        }
        Ok(summary.failures.is_empty())
    }

    fn cases(&self) -> Result<Vec<Case>> {
        if !self.scenarios.is_empty() {
            return self.scenarios.iter().map(|name| find(name)).collect();
        }
        let sound =
            catalog::all()?.into_iter().filter(|(_, scenario)| scenario.expect.broken.is_none());
        Ok(sound.map(|(name, scenario)| Case { name: name.into(), scenario }).collect())
    }
}
