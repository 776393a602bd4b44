//! What there is to measure: a benchmark has cases, and a case has subjects.

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;

use crate::results::{Measurement, Target};
use crate::site::Site;

pub struct Benchmark {
    pub name: &'static str,
    /// One line on what it measures.
    pub about: &'static str,
    pub cases: Vec<Case>,
}

/// One piece of work, which its subjects do in turn.
pub struct Case {
    pub name: &'static str,
    pub subjects: Vec<Subject>,
    pub targets: Vec<Target>,
    /// It takes so long that it runs once, whatever `--runs` says.
    pub runs_once: bool,
}

pub struct Subject {
    pub name: &'static str,
    pub trial: Box<dyn Trial>,
    pub runs_once: bool,
}

/// How one subject does one case's work.
#[async_trait(?Send)]
pub trait Trial {
    /// One run. What it asks of `site` is removed afterwards, however it ends. An error is the
    /// reason why the run has no figure: a [`Broken`](crate::results::Broken) if a promise broke.
    async fn run(&self, site: &Site) -> Result<Measurement>;
}

impl Case {
    pub fn new(name: &'static str) -> Self {
        Self { name, subjects: Vec::new(), targets: Vec::new(), runs_once: false }
    }

    pub fn subject(mut self, name: &'static str, trial: impl Trial + 'static) -> Self {
        self.subjects.push(Subject { name, trial: Box::new(trial), runs_once: false });
        self
    }

    /// Adds a subject that no target refers to, and that therefore runs only once.
    pub fn bystander(mut self, name: &'static str, trial: impl Trial + 'static) -> Self {
        self.subjects.push(Subject { name, trial: Box::new(trial), runs_once: true });
        self
    }

    pub fn target(mut self, target: Target) -> Self {
        self.targets.push(target);
        self
    }

    pub fn once(self) -> Self {
        Self { runs_once: true, ..self }
    }
}

/// How large the inputs are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    /// What stands in for [`Size::USUAL_ROWS`].
    pub rows: Option<u64>,
    pub soak: Option<Duration>,
    pub tiny: bool,
}

impl Size {
    pub const USUAL_ROWS: u64 = 3_000_000;
    const TINY_ROWS: u64 = 6_000;
    const COUNT_MIN: u64 = 100;

    /// A count that is `full` by default, scaled by `--rows` or `--tiny`. It is at least 100.
    pub fn count(self, full: u64) -> u64 {
        let rows = self.rows.unwrap_or(if self.tiny { Self::TINY_ROWS } else { Self::USUAL_ROWS });
        (full * rows / Self::USUAL_ROWS).max(Self::COUNT_MIN)
    }

    /// For what does not scale with the rows, such as a duration.
    pub fn pick<T>(self, full: T, tiny: T) -> T {
        if self.tiny { tiny } else { full }
    }
}

/// Keeps the cases that `names` name, and the subjects of other cases that their targets refer to.
/// An empty `names` or `subjects` stands for all.
pub fn select(
    mut all: Vec<Benchmark>,
    names: &[String],
    subjects: &[String],
) -> Result<Vec<Benchmark>> {
    let names_case = |name: &String, benchmark: &str, case: &Case| {
        name == benchmark || name.split_once('/') == Some((benchmark, case.name))
    };
    let is_named = |benchmark: &str, case: &Case| {
        names.is_empty() || names.iter().any(|name| names_case(name, benchmark, case))
    };
    let cases = || all.iter().flat_map(|it| it.cases.iter().map(|case| (it.name, case)));
    for name in names {
        // It is not repeated, since it may hold a password.
        ensure!(!name.contains("://"), "a URL needs --database or --broker before it");
        let exists = cases().any(|(benchmark, case)| names_case(name, benchmark, case));
        ensure!(exists, "no benchmark or case is called {name:?}; see --list");
    }
    let named = || cases().filter(|(benchmark, case)| is_named(benchmark, case));
    for name in subjects {
        let exists = named().any(|(_, case)| case.subjects.iter().any(|it| it.name == name));
        ensure!(exists, "none of these cases has a subject called {name:?}; see --list");
    }
    let is_wanted = |subject: &str| subjects.is_empty() || subjects.iter().any(|it| it == subject);
    let targets = named().flat_map(|(_, case)| &case.targets).filter(|it| is_wanted(it.subject));
    let references: Vec<_> = targets.filter_map(|target| target.reference).collect();

    for Benchmark { name: benchmark, cases, .. } in &mut all {
        for case in cases.iter_mut() {
            let (is_named, place) = (is_named(benchmark, case), Some((*benchmark, case.name)));
            let is_reference =
                |subject| references.iter().any(|it| it.case == place && it.subject == subject);
            case.subjects.retain(|it| is_wanted(it.name) && (is_named || is_reference(it.name)));
            case.targets.retain(|target| is_named && is_wanted(target.subject));
        }
        cases.retain(|case| !case.subjects.is_empty());
    }
    all.retain(|benchmark| !benchmark.cases.is_empty());
    Ok(all)
}

/// What `--list` prints.
pub fn listing(benchmarks: &[Benchmark]) -> String {
    let mut text = String::new();
    for Benchmark { name, about, cases } in benchmarks {
        let _ = writeln!(text, "{name}: {about}");
        for case in cases {
            let subjects = Vec::from_iter(case.subjects.iter().map(|it| it.name)).join(", ");
            let _ = writeln!(text, "  {:32} {subjects}", format!("{name}/{}", case.name));
        }
    }
    text
}
