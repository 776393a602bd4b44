//! The results: a grid for people, and JSON and JUnit XML for programs.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};
use serde::Serialize;
use stormbox_scenarios::judge::Probe;
use stormbox_scenarios::{Name, Promise};

use crate::cell::Cell;
use crate::job::Job;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[strum(to_string = "passed")]
    Passed,
    /// This cell can never run it.
    #[strum(to_string = "skipped")]
    Skipped,
    #[strum(to_string = "FAILED")]
    Failed,
    /// It should have run, and could not.
    #[default]
    #[strum(to_string = "NOT RUN")]
    NotRun,
}

/// What became of one scenario in one cell.
#[derive(Default, Serialize)]
pub struct Outcome {
    pub name: String,
    pub status: Status,
    /// Why it did not pass.
    pub problems: Vec<String>,
    /// The first promise that broke, as it must in a known-bad design.
    pub broken: Option<Promise>,
    pub seconds: f64,
    pub messages: u64,
    pub faults: BTreeMap<Name, u64>,
    pub probes: BTreeMap<Probe, u64>,
    /// What the scenario expects of some run in a sweep, and this one did not reach.
    pub unreached: Vec<Probe>,
    /// The folder with its history and logs.
    pub kept: Option<PathBuf>,
}

#[derive(Serialize)]
pub struct CellReport {
    #[serde(skip)]
    name: String,
    database: String,
    broker: String,
    provider: String,
    seed: u64,
    passed: usize,
    failed: usize,
    not_run: usize,
    skipped: usize,
    scenarios: Vec<Outcome>,
}

impl Outcome {
    pub fn new(name: &str, status: Status, problem: impl Display) -> Self {
        Self { name: name.into(), status, problems: vec![problem.to_string()], ..Self::default() }
    }

    pub fn not_run(job: &Job, error: &anyhow::Error) -> Self {
        Self::new(&job.name, Status::NotRun, format!("{error:#}"))
    }

    fn in_grid(&self) -> String {
        match (self.status, self.broken) {
            (Status::Passed, Some(promise)) => format!("caught {promise}"),
            (status, _) => status.to_string(),
        }
    }

    fn details(&self) -> Vec<String> {
        let kept = self.kept.iter().map(|folder| format!("kept: {}", folder.display()));
        let unreached = self.unreached.iter().map(|probe| format!("did not reach {probe}"));
        self.problems.iter().cloned().chain(unreached).chain(kept).collect()
    }
}

impl CellReport {
    pub fn new(cell: &Cell, provider: String, seed: u64, scenarios: Vec<Outcome>) -> Self {
        let count = |status| scenarios.iter().filter(|one| one.status == status).count();
        Self {
            name: cell.name(),
            database: cell.database.to_string(),
            broker: cell.broker.to_string(),
            provider,
            seed,
            passed: count(Status::Passed),
            failed: count(Status::Failed),
            not_run: count(Status::NotRun),
            skipped: count(Status::Skipped),
            scenarios,
        }
    }
}

/// A matrix in which everything was skipped has shown nothing.
pub fn all_held(cells: &[CellReport]) -> bool {
    cells.iter().all(|cell| cell.failed + cell.not_run == 0)
        && cells.iter().any(|cell| cell.passed > 0)
}

pub fn print(cells: &[CellReport], json: bool) -> Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "{}\n", grid(cells))?;
    // One cause, such as a server that did not start, is told once.
    let mut notes = BTreeMap::<_, Vec<_>>::new();
    for cell in cells {
        for outcome in cell.scenarios.iter().filter(|one| !one.details().is_empty()) {
            let places = notes.entry((outcome.status, outcome.details())).or_default();
            places.push(format!("{} on {}", outcome.name, cell.name));
        }
    }
    for ((status, details), places) in notes {
        writeln!(out, "{status}: {}\n  {}", places.join(", "), details.join("\n  "))?;
    }
    let total = |count: fn(&CellReport) -> usize| cells.iter().map(count).sum::<usize>();
    let (passed, failed) = (total(|cell| cell.passed), total(|cell| cell.failed));
    let (not_run, skipped) = (total(|cell| cell.not_run), total(|cell| cell.skipped));
    writeln!(out, "{passed} passed, {failed} failed, {not_run} not run, {skipped} skipped")?;
    if json {
        writeln!(out, "{}", serde_json::json!({ "cells": cells }))?;
    }
    Ok(())
}

fn grid(cells: &[CellReport]) -> Table {
    let mut names = Vec::new();
    for outcome in cells.iter().flat_map(|cell| &cell.scenarios) {
        if !names.contains(&&outcome.name) {
            names.push(&outcome.name);
        }
    }
    let heading =
        |cell: &CellReport| format!("{}\n{}\n{}", cell.database, cell.broker, cell.provider);
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    table.set_header([String::new()].into_iter().chain(cells.iter().map(heading)));
    for name in names {
        let entry = |cell: &CellReport| {
            let outcome = cell.scenarios.iter().find(|one| one.name == *name);
            outcome.map(Outcome::in_grid).unwrap_or_default()
        };
        table.add_row([name.clone()].into_iter().chain(cells.iter().map(entry)));
    }
    table
}

pub fn write_junit(cells: &[CellReport], path: &Path) -> Result<()> {
    let mut report = Report::new("matrix");
    for cell in cells {
        let mut suite = TestSuite::new(cell.name.as_str());
        suite.add_test_cases(cell.scenarios.iter().map(|outcome| test_case(cell, outcome)));
        report.add_test_suite(suite);
    }
    let xml = report.to_string()?;
    let folder = path.parent().unwrap_or(path);
    (std::fs::create_dir_all(folder).and_then(|()| std::fs::write(path, xml)))
        .with_context(|| format!("writing {}", path.display()))
}

fn test_case(cell: &CellReport, outcome: &Outcome) -> TestCase {
    let mut status = match outcome.status {
        Status::Passed => TestCaseStatus::success(),
        Status::Skipped => TestCaseStatus::skipped(),
        Status::Failed => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Status::NotRun => TestCaseStatus::non_success(NonSuccessKind::Error),
    };
    if let Some(problem) = outcome.problems.first() {
        status.set_message(problem.as_str()).set_description(outcome.details().join("\n"));
    }
    let mut case = TestCase::new(outcome.name.as_str(), status);
    case.set_classname(cell.name.as_str()).set_time(Duration::from_secs_f64(outcome.seconds));
    case
}
