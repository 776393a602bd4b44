//! Runs each case's subjects in turn, so that a drift of the machine falls on all of them.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, anyhow};
use stormbox_matrix::signals::watch_for_signals;
use tokio::sync::watch;

use crate::plan::{Benchmark, Case, Subject};
use crate::report;
use crate::results::{BenchmarkResult, Broken, CaseResult, Results, Run, SubjectResult};
use crate::site::{Lifetime, Site};

/// After a signal, the runs that are left count as failed. After each run, all so far is saved in
/// `out`, so that a kill loses only one.
pub async fn run(
    benchmarks: &[Benchmark],
    runs: usize,
    site: &Site,
    out: &Path,
) -> Result<Results> {
    site.stormbox().await?;
    let (interrupted, began) = (watch_for_signals()?, Instant::now());
    let runner = Runner { site, runs, out, interrupted, began };
    let mut results = Results::default();
    for &Benchmark { name, about, ref cases } in benchmarks {
        results.benchmarks.push(BenchmarkResult { name, about, cases: Vec::new() });
        for case in cases {
            runner.run_case(name, case, &mut results).await;
        }
        site.stop_occasional_servers().await;
    }
    Ok(results)
}

struct Runner<'a> {
    site: &'a Site,
    runs: usize,
    out: &'a Path,
    interrupted: watch::Receiver<bool>,
    began: Instant,
}

impl Runner<'_> {
    /// Adds the case to the last benchmark in `results`.
    async fn run_case(&self, benchmark: &str, case: &Case, results: &mut Results) {
        let runs = |it: &Subject| if case.runs_once || it.runs_once { 1 } else { self.runs };
        let subjects = case.subjects.iter().map(|it| SubjectResult {
            name: it.name,
            runs: vec![Run::Failed("not reached".into()); runs(it)],
        });
        let (subjects, targets) = (subjects.collect(), case.targets.clone());
        let last = results.benchmarks.len() - 1;
        let place = results.benchmarks[last].cases.len();
        results.benchmarks[last].cases.push(CaseResult { name: case.name, subjects, targets });
        for round in 1..=self.runs {
            for (index, subject) in case.subjects.iter().enumerate() {
                let runs = runs(subject);
                if round > runs {
                    continue;
                }
                let label = format!("{benchmark}/{} {} {round}", case.name, subject.name);
                self.site.begin_run(&label, round == runs);
                let run = self.run_once(&format!("{label}/{runs}"), subject).await;
                results.benchmarks[last].cases[place].subjects[index].runs[round - 1] = run;
                results.servers = self.site.versions.borrow().clone();
                if let Err(error) = report::save_so_far(results, self.out) {
                    eprintln!("warning: {error:#}");
                }
                self.site.remove(Lifetime::Run).await;
            }
        }
        self.site.remove(Lifetime::Case).await;
    }

    async fn run_once(&self, label: &str, subject: &Subject) -> Run {
        let mut interrupted = self.interrupted.clone();
        if *interrupted.borrow() {
            return Run::Failed("interrupted".into());
        }
        eprintln!("[{:4} s] {label}", self.began.elapsed().as_secs());
        let outcome = tokio::select! {
            _ = interrupted.wait_for(|&yes| yes) => Err(anyhow!("interrupted")),
            outcome = subject.trial.run(self.site) => outcome,
        };
        let run = match outcome {
            Ok(measurement) => Run::Measured(measurement),
            Err(error) if error.is::<Broken>() => Run::Broke(format!("{error:#}")),
            Err(error) => Run::Failed(format!("{error:#}")),
        };
        eprintln!("         {}", summary(&run));
        run
    }
}

fn summary(run: &Run) -> String {
    match run {
        Run::Measured(measurement) => {
            let figures = measurement.figures.iter().map(|figure| {
                let decimals = if figure.value < 100.0 { 2 } else { 0 };
                let quantity = figure.quantity;
                format!("{} {:.decimals$} {}", quantity.name, figure.value, quantity.unit)
            });
            Vec::from_iter(figures).join(", ")
        }
        Run::Broke(reason) => format!("BROKE: {reason}"),
        Run::Failed(reason) => format!("FAILED: {reason}"),
    }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;
    use crate::plan::Trial;
    use crate::results::{Measurement, Quantity};
    use crate::site::Settings;

    /// Its figure is how many runs the saved file has figures of, while that is incomplete.
    struct Reading(PathBuf);

    #[async_trait::async_trait(?Send)]
    impl Trial for Reading {
        async fn run(&self, _: &Site) -> Result<Measurement> {
            let saved = report::read(std::slice::from_ref(&self.0)).ok();
            let saved = serde_json::to_value(saved.filter(|it| !it.is_complete()))?;
            let values = saved.pointer("/benchmarks/0/cases/0/subjects/0/figures/0/values");
            let count = values.and_then(|it| it.as_array()).map_or(0, Vec::len);
            Ok(Measurement::default().with(Quantity::RATE, count as f64))
        }
    }

    #[tokio::test]
    async fn each_run_is_saved_before_the_next_and_a_part_does_not_pass_for_the_whole() {
        let out = tempfile::tempdir().unwrap();
        let case = Case::new("case").subject("subject", Reading(out.path().join("results.json")));
        let benchmarks = [Benchmark { name: "benchmark", about: "", cases: vec![case] }];
        let site = Site::new(Settings { stormbox: Some("unused".into()), ..Settings::default() });
        let results = run(&benchmarks, 3, &site, out.path()).await.unwrap();
        let runs = &results.benchmarks[0].cases[0].subjects[0].runs;
        let expected = ["rate 0.00 msg/s", "rate 1.00 msg/s", "rate 2.00 msg/s"];
        assert_eq!(Vec::from_iter(runs.iter().map(summary)), expected);
    }
}
