//! What was measured, and what it should be.

use std::collections::BTreeMap;

use serde::Serialize;

/// All that one invocation measured.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Results {
    pub benchmarks: Vec<BenchmarkResult>,
    /// The version of each server that took part.
    pub servers: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct BenchmarkResult {
    pub name: &'static str,
    pub about: &'static str,
    pub cases: Vec<CaseResult>,
}

#[derive(Clone, Debug, Serialize)]
pub struct CaseResult {
    pub name: &'static str,
    pub subjects: Vec<SubjectResult>,
    /// A filter may have left out the subject that one of them refers to.
    pub targets: Vec<Target>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SubjectResult {
    pub name: &'static str,
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Run {
    Measured(Measurement),
    /// No figure, since a message was lost, repeated or reordered, as this says.
    Broke(String),
    /// No figure, since it could not run, or did not finish, for this reason.
    Failed(String),
}

/// The error that makes a run [`Run::Broke`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Broken(pub String);

/// What one run gave.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Measurement {
    /// The most telling one comes first.
    pub figures: Vec<Figure>,
    pub series: Vec<Series>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Figure {
    #[serde(flatten)]
    pub quantity: Quantity,
    pub value: f64,
}

/// A quantity over the time of a run.
#[derive(Clone, Debug, Serialize)]
pub struct Series {
    #[serde(flatten)]
    pub quantity: Quantity,
    /// Seconds since the run's start, and the value then.
    pub points: Vec<(f64, f64)>,
}

/// Something that can be measured. A benchmark may define its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Quantity {
    pub name: &'static str,
    pub unit: &'static str,
}

impl Quantity {
    pub const RATE: Self = Self::new("rate", "msg/s");
    /// The subject's own CPU time for each message.
    pub const CPU: Self = Self::new("cpu", "µs/msg");
    pub const DATABASE_CPU: Self = Self::new("database_cpu", "µs/msg");
    pub const BROKER_CPU: Self = Self::new("broker_cpu", "µs/msg");
    /// The subject's CPU time from its start to its end.
    pub const CPU_TOTAL: Self = Self::new("cpu_total", "s");
    /// The subject's peak resident set, in millions of bytes.
    pub const MEMORY: Self = Self::new("memory", "MB");
    pub const P50: Self = Self::new("p50", "ms");
    pub const P99: Self = Self::new("p99", "ms");
    pub const MAX: Self = Self::new("max", "ms");

    pub const fn new(name: &'static str, unit: &'static str) -> Self {
        Self { name, unit }
    }
}

impl Measurement {
    /// Adds a figure, unless it is `None` or not finite.
    pub fn with(mut self, quantity: Quantity, value: impl Into<Option<f64>>) -> Self {
        let value = value.into().filter(|value| value.is_finite());
        self.figures.extend(value.map(|value| Figure { quantity, value }));
        self
    }

    pub fn with_series(mut self, quantity: Quantity, points: Vec<(f64, f64)>) -> Self {
        self.series.push(Series { quantity, points });
        self
    }

    pub fn get(&self, quantity: Quantity) -> Option<f64> {
        self.figures.iter().find(|figure| figure.quantity == quantity).map(|figure| figure.value)
    }
}

/// A bound on the median of a subject's figure: on its ratio to the median of `reference` if there
/// is one, and else on its value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Target {
    pub subject: &'static str,
    pub quantity: Quantity,
    pub bound: Bound,
    pub reference: Option<Reference>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

/// The figure that a target's is divided by.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Reference {
    /// The names of a benchmark and of its case, unless it is the target's own case.
    pub case: Option<(&'static str, &'static str)>,
    pub subject: &'static str,
    pub quantity: Quantity,
}

/// The name of the subject that is ours.
pub const STORMBOX: &str = "stormbox";

impl Target {
    /// A bound on the value of one of Stormbox's figures.
    pub fn new(quantity: Quantity, bound: Bound) -> Self {
        Self { subject: STORMBOX, quantity, bound, reference: None }
    }

    /// Makes it a bound on the ratio to the same figure of another subject of the same case.
    pub fn times(self, subject: &'static str) -> Self {
        Self { reference: Some(Reference { case: None, subject, quantity: self.quantity }), ..self }
    }

    /// Makes it a bound on the ratio to the same subject's `quantity` in a benchmark's case.
    pub fn times_case(self, case: (&'static str, &'static str), quantity: Quantity) -> Self {
        let reference = Reference { case: Some(case), subject: self.subject, quantity };
        Self { reference: Some(reference), ..self }
    }
}

impl Results {
    /// Whether every run gave its figures.
    pub fn is_complete(&self) -> bool {
        let cases = self.benchmarks.iter().flat_map(|benchmark| &benchmark.cases);
        let mut runs = cases.flat_map(|case| &case.subjects).flat_map(|subject| &subject.runs);
        runs.all(|run| matches!(run, Run::Measured(_)))
    }
}
