//! `cargo sim known-bad`

use std::io::Write;

use anyhow::Result;
use parking_lot::Mutex;
use serde::Serialize;
use stormbox_scenarios::{Design, Scenario, catalog};
use strum::VariantArray;

use super::output::progress_bar;
use super::{Held, Parallel, Simulation};
use crate::{Broken, RuntimeKind, Shrunk, parallel, run, shrink};

/// A design must be caught within this many seeds, and the median design within `MEDIAN_SEEDS_MAX`.
const SEEDS_MAX: u64 = 200;
const MEDIAN_SEEDS_MAX: u64 = 10;
const MEDIAN_FAULTS_MAX: u64 = 2;
const MEDIAN_MESSAGES_MAX: u64 = 3;

#[derive(clap::Args)]
pub(super) struct KnownBad {
    /// Only these designs [default: all]
    #[arg(value_name = "DESIGN", value_parser = design)]
    designs: Vec<Design>,
    /// The first seed
    #[arg(long, value_name = "FIRST", default_value_t = 0)]
    seed: u64,
    /// Also shrink each failure, and show what is left of it
    #[arg(long)]
    shrink: bool,
    #[command(flatten)]
    parallel: Parallel,
    #[command(flatten)]
    simulation: Simulation,
}

#[derive(Default, Serialize)]
struct Catch {
    name: String,
    caught: bool,
    promise: Option<String>,
    seeds_to_catch: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shrunk_faults: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shrunk_messages: Option<u64>,
}

fn design(name: &str) -> Result<Design, String> {
    let names = || Design::VARIANTS.iter().map(Design::to_string).collect::<Vec<_>>().join(", ");
    name.parse().map_err(|_| format!("expected one of {}", names()))
}

impl KnownBad {
    pub fn execute(self, out: &mut dyn Write) -> Result<Held> {
        let designs = if self.designs.is_empty() { Design::VARIANTS } else { &self.designs };
        let (swarm, saga) = (catalog::find("swarm")?, catalog::find("order-saga")?);
        let runtime = self.simulation.runtime()?;
        let bar = progress_bar(Some(designs.len() as u64))?.with_message("designs");
        let catches = Mutex::new(std::collections::BTreeMap::new());
        parallel::until_none(self.parallel.jobs()?, |place| {
            let design = *designs.get(place as usize)?;
            let catch =
                self.hunt(design, if design.is_of_saga() { &saga } else { &swarm }, runtime);
            catches.lock().insert(place, catch);
            bar.inc(1);
            Some(())
        });
        bar.finish_and_clear();

        let catches: Vec<_> = catches.into_inner().into_values().collect();
        let shrunk = if self.shrink { "  faults  messages" } else { "" };
        writeln!(out, "{:24} {:14} seeds{shrunk}  the mistake", "design", "caught by")?;
        for (design, catch) in designs.iter().zip(&catches) {
            let cell = |count: Option<u64>| count.map_or("-".into(), |count| count.to_string());
            let promise = catch.promise.as_deref().unwrap_or("NOT CAUGHT");
            write!(out, "{:24} {promise:14} {:>5}", catch.name, cell(catch.seeds_to_catch))?;
            if self.shrink {
                write!(
                    out,
                    "  {:>6}  {:>8}",
                    cell(catch.shrunk_faults),
                    cell(catch.shrunk_messages)
                )?;
            }
            writeln!(out, "  {}", design.about())?;
        }
        let held = self.conclude(out, &catches)?;
        if self.simulation.json {
            writeln!(out, "{}", serde_json::json!({ "designs": catches }))?;
        }
        Ok(held)
    }

    /// Runs the general plan, not one written for the design, until a promise breaks.
    fn hunt(&self, design: Design, swarm: &Scenario, runtime: RuntimeKind) -> Catch {
        let (scenario, name) =
            (Scenario { design: Some(design), ..swarm.clone() }, design.to_string());
        for tries in 1..=SEEDS_MAX {
            let seed = self.seed.wrapping_add(tries - 1);
            let plan = scenario.plan(seed);
            let outcome = run(&plan, seed, runtime);
            let promise = match outcome.failure.as_ref().map(|it| it.broken) {
                Some(promise @ Broken::Promise(_)) => promise,
                Some(Broken::Audit) if design.is_of_saga() => Broken::Audit,
                _ => continue,
            };
            // It counts only if the design is what made the difference.
            if run(&swarm.plan(seed), seed, runtime).failure.is_some() {
                continue;
            }
            let small = self.shrink.then(|| shrink(Shrunk { plan, seed, outcome }, runtime).plan);
            return Catch {
                name,
                caught: true,
                promise: Some(promise.to_string()),
                seeds_to_catch: Some(tries),
                shrunk_faults: small.as_ref().map(|plan| plan.faults.len() as u64),
                shrunk_messages: small.as_ref().map(|plan| plan.messages().into()),
            };
        }
        Catch { name, ..Catch::default() }
    }

    fn conclude(&self, out: &mut dyn Write, catches: &[Catch]) -> Result<Held> {
        let caught = catches.iter().filter(|catch| catch.caught).count();
        writeln!(out, "\n{caught} of {} caught within {SEEDS_MAX} seeds", catches.len())?;
        let mut held = caught == catches.len();
        let medians: [(_, fn(&Catch) -> _, _); 3] = [
            ("seeds to catch", |catch| catch.seeds_to_catch, MEDIAN_SEEDS_MAX),
            ("faults after shrinking", |catch| catch.shrunk_faults, MEDIAN_FAULTS_MAX),
            ("messages after shrinking", |catch| catch.shrunk_messages, MEDIAN_MESSAGES_MAX),
        ];
        // The limits are for the whole catalogue.
        for (what, value, limit) in medians.into_iter().filter(|_| self.designs.is_empty()) {
            let mut values: Vec<_> = catches.iter().filter_map(value).collect();
            values.sort_unstable();
            if let Some(&median) = values.get(values.len() / 2) {
                writeln!(out, "median {what}: {median} (at most {limit} passes)")?;
                held &= median <= limit;
            }
        }
        Ok(held)
    }
}
