//! Runs each case's subjects in turn, so that a drift of the machine falls on all of them.

use std::time::Instant;

use anyhow::{Result, anyhow};
use stormbox_matrix::signals::watch_for_signals;
use tokio::sync::watch;

use crate::plan::{Benchmark, Case, Subject};
use crate::results::{BenchmarkResult, Broken, CaseResult, Results, Run, SubjectResult};
use crate::site::{Lifetime, Site};

/// After a signal, the runs that are left count as failed.
pub async fn run(benchmarks: &[Benchmark], runs: usize, site: &Site) -> Result<Results> {
    site.stormbox().await?;
    let runner = Runner { site, runs, interrupted: watch_for_signals()?, began: Instant::now() };
    let mut results = Results::default();
    for &Benchmark { name, about, ref cases } in benchmarks {
        let mut result = BenchmarkResult { name, about, cases: Vec::new() };
        for case in cases {
            result.cases.push(runner.run_case(name, case).await);
        }
        results.benchmarks.push(result);
        site.stop_occasional_servers().await;
    }
    results.servers = site.versions.take();
    Ok(results)
}

struct Runner<'a> {
    site: &'a Site,
    runs: usize,
    interrupted: watch::Receiver<bool>,
    began: Instant,
}

impl Runner<'_> {
    async fn run_case(&self, benchmark: &str, case: &Case) -> CaseResult {
        let empty = |subject: &Subject| SubjectResult { name: subject.name, runs: Vec::new() };
        let mut subjects = Vec::from_iter(case.subjects.iter().map(empty));
        for round in 1..=self.runs {
            for (subject, result) in case.subjects.iter().zip(&mut subjects) {
                let runs = if case.runs_once || subject.runs_once { 1 } else { self.runs };
                if round > runs {
                    continue;
                }
                let label = format!("{benchmark}/{} {} {round}", case.name, subject.name);
                self.site.begin_run(&label, round == runs);
                result.runs.push(self.run_once(&format!("{label}/{runs}"), subject).await);
                self.site.remove(Lifetime::Run).await;
            }
        }
        self.site.remove(Lifetime::Case).await;
        CaseResult { name: case.name, subjects, targets: case.targets.clone() }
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
