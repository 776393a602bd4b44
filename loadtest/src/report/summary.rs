//! The results reduced to medians and verdicts, which is what is saved and drawn.

use serde::{Deserialize, Serialize};

use crate::results::{self, Bound, Measurement, Quantity, Results, Run};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Benchmark {
    pub name: String,
    pub about: String,
    pub cases: Vec<Case>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub name: String,
    pub subjects: Vec<Subject>,
    pub targets: Vec<Target>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub name: String,
    /// Those with no figure included.
    pub runs: usize,
    pub figures: Vec<Figure>,
    /// Those of the run in the middle, by its first figure.
    pub series: Vec<Series>,
    pub no_figure: Vec<NoFigure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub name: String,
    pub unit: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figure {
    #[serde(flatten)]
    pub label: Label,
    pub median: f64,
    pub min: f64,
    pub max: f64,
    /// In the order of the runs.
    pub values: Vec<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    #[serde(flatten)]
    pub label: Label,
    /// Seconds since the run's start, and the value then.
    pub points: Vec<(f64, f64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NoFigure {
    /// From 1.
    pub run: usize,
    /// It lost, repeated or reordered a message. Otherwise it did not run, or did not finish.
    pub broke: bool,
    pub reason: String,
}

/// It is judged once, so a ratio never joins figures of two invocations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub subject: String,
    #[serde(flatten)]
    pub label: Label,
    pub at_least: Option<f64>,
    pub at_most: Option<f64>,
    /// What the figure is divided by, in words.
    pub reference: Option<String>,
    /// The ratio if there is a reference, and else the figure.
    pub measured: Option<f64>,
    pub status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[strum(to_string = "met")]
    Met,
    /// Also if any of the subject's runs broke a promise, whatever the others measured.
    #[strum(to_string = "short")]
    Short,
    #[strum(to_string = "not run")]
    NotRun,
}

pub fn summarize(results: &Results) -> Vec<Benchmark> {
    let summarize_case = |case: &results::CaseResult| Case {
        name: case.name.into(),
        subjects: case.subjects.iter().map(Subject::of).collect(),
        targets: case.targets.iter().map(|target| judge(target, case, results)).collect(),
    };
    let benchmarks = results.benchmarks.iter().map(|benchmark| Benchmark {
        name: benchmark.name.into(),
        about: benchmark.about.into(),
        cases: benchmark.cases.iter().map(summarize_case).collect(),
    });
    benchmarks.collect()
}

fn judge(target: &results::Target, case: &results::CaseResult, results: &Results) -> Target {
    let subject_of = |case: &results::CaseResult, name| {
        case.subjects.iter().find(|subject| subject.name == name).map(Subject::of)
    };
    let subject = subject_of(case, target.subject);
    let figure = subject.as_ref().and_then(|subject| subject.median(target.quantity));
    let divisor = target.reference.map_or(Some(1.0), |reference| {
        let case = reference.case.map_or(Some(case), |(benchmark, case)| {
            let benchmark = results.benchmarks.iter().find(|it| it.name == benchmark)?;
            benchmark.cases.iter().find(|it| it.name == case)
        })?;
        subject_of(case, reference.subject)?.median(reference.quantity)
    });
    let (at_least, at_most) = match target.bound {
        Bound::AtLeast(bound) => (Some(bound), None),
        Bound::AtMost(bound) => (None, Some(bound)),
    };
    let both = figure.zip(divisor);
    // Multiplied out, since the divisor may be zero.
    let holds = both.map(|(figure, divisor)| match target.bound {
        Bound::AtLeast(bound) => figure >= bound * divisor,
        Bound::AtMost(bound) => figure <= bound * divisor,
    });
    let is_whole = subject.as_ref().is_some_and(|subject| subject.no_figure.is_empty());
    let broke = subject.is_some_and(|subject| subject.no_figure.iter().any(|run| run.broke));
    Target {
        subject: target.subject.into(),
        label: target.quantity.into(),
        at_least,
        at_most,
        reference: target.reference.map(|reference| name_reference(target, case, reference)),
        measured: both.map(|(figure, divisor)| figure / divisor).filter(|it| it.is_finite()),
        status: match (holds, broke) {
            (Some(true), false) if is_whole => Status::Met,
            (None | Some(true), false) => Status::NotRun,
            _ => Status::Short,
        },
    }
}

/// Names only what differs from the target's own figure.
fn name_reference(
    target: &results::Target,
    own: &results::CaseResult,
    reference: results::Reference,
) -> String {
    let is_own_figure = reference.quantity == target.quantity;
    let case = reference.case.filter(|&(_, case)| is_own_figure || case != own.name);
    let parts = [
        case.map(|(benchmark, case)| format!("{benchmark}/{case}")),
        (reference.subject != target.subject).then(|| reference.subject.into()),
        (!is_own_figure).then(|| reference.quantity.name.into()),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}

impl Subject {
    fn of(subject: &results::SubjectResult) -> Self {
        let (mut measured, mut no_figure) = (Vec::<&Measurement>::new(), Vec::new());
        for (run, outcome) in (1..).zip(&subject.runs) {
            match outcome {
                Run::Measured(measurement) => measured.push(measurement),
                Run::Broke(reason) | Run::Failed(reason) => {
                    let broke = matches!(outcome, Run::Broke(_));
                    no_figure.push(NoFigure { run, broke, reason: reason.clone() });
                }
            }
        }
        let quantities = distinct(measured.iter().flat_map(|it| &it.figures).map(|it| it.quantity));
        let figures = quantities.into_iter().map(|quantity| {
            Figure::of(quantity.into(), measured.iter().filter_map(|it| it.get(quantity)).collect())
        });
        let figures = figures.collect();

        let first = |run: &Measurement| run.figures.first().map_or(0.0, |figure| figure.value);
        measured.sort_by(|one, other| first(one).total_cmp(&first(other)));
        let middle = measured.get(measured.len() / 2);
        let series = middle.iter().flat_map(|run| &run.series).map(|series| Series {
            label: series.quantity.into(),
            // JSON has no way to write the others.
            points: series.points.iter().copied().filter(|(x, y)| (x + y).is_finite()).collect(),
        });
        let (name, runs) = (subject.name.into(), subject.runs.len());
        Self { name, runs, figures, series: series.collect(), no_figure }
    }

    pub fn figure(&self, label: &Label) -> Option<&Figure> {
        self.figures.iter().find(|figure| figure.label == *label)
    }

    fn median(&self, quantity: Quantity) -> Option<f64> {
        self.figure(&quantity.into()).map(|figure| figure.median)
    }
}

impl Figure {
    /// `values` is not empty.
    fn of(label: Label, values: Vec<f64>) -> Self {
        let mut sorted = values.clone();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Self { label, median, min: sorted[0], max: sorted[last], values }
    }
}

impl From<Quantity> for Label {
    fn from(quantity: Quantity) -> Self {
        Self { name: quantity.name.into(), unit: quantity.unit.into() }
    }
}

impl Benchmark {
    /// Every subject of every case.
    pub fn rows(&self) -> impl Iterator<Item = (&Case, &Subject)> {
        self.cases.iter().flat_map(|case| case.subjects.iter().map(move |subject| (case, subject)))
    }

    /// Takes a later invocation's cases in place of those with the same names.
    pub fn update(&mut self, later: Vec<Case>) {
        for case in later {
            match self.cases.iter_mut().find(|earlier| earlier.name == case.name) {
                // It ran only in part, for another case's target to refer to.
                Some(earlier) if case.targets.is_empty() && !earlier.targets.is_empty() => {}
                Some(earlier) => *earlier = case,
                None => self.cases.push(case),
            }
        }
    }
}

/// Each item once, in the order in which they first come.
pub fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}
