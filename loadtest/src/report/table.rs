//! The tables, for a terminal or as Markdown.

use comfy_table::{Table, presets};

use super::Report;
use super::summary::{Benchmark, Label, Target, distinct};
use super::words::{self, number};

/// More would not fit a terminal, so they go on in another table.
const FIGURE_COLUMNS_MAX: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Terminal,
    Markdown,
}

pub fn render(report: &Report, format: Format) -> String {
    let mut blocks = Vec::from_iter(report.setups.iter().map(ToString::to_string));
    blocks.push("Each figure is the median of the runs, with the least and the most.".into());
    for benchmark in &report.benchmarks {
        blocks.push(format.title(&benchmark.name));
        blocks.push(format!("{}.", benchmark.about));
        let figures = benchmark.rows().flat_map(|(_, subject)| &subject.figures);
        let labels = distinct(figures.map(|figure| &figure.label));
        blocks
            .extend(labels.chunks(FIGURE_COLUMNS_MAX).map(|it| figures_of(benchmark, it, format)));
        blocks.push(runs_with_no_figure(benchmark, format));
    }
    blocks.extend(targets(report, format).into_iter().flat_map(|it| [format.title("targets"), it]));
    blocks.retain(|block| !block.is_empty());
    blocks.join("\n\n") + "\n"
}

fn figures_of(benchmark: &Benchmark, labels: &[&Label], format: Format) -> String {
    let headings = labels.iter().map(|label| words::heading(label).replacen(", ", ",\n", 1));
    let header = ["case", "subject", "runs"].map(String::from).into_iter().chain(headings);
    let rows = benchmark.rows().filter_map(|(case, subject)| {
        let cells = Vec::from_iter(labels.iter().map(|label| {
            let Some(figure) = subject.figure(label) else { return String::new() };
            let spread = words::spread(figure).map(|spread| format!("\n{spread}"));
            number(figure.median) + &spread.unwrap_or_default()
        }));
        let runs = match subject.no_figure.len() {
            0 => subject.runs.to_string(),
            missing => format!("{} of {}", subject.runs.saturating_sub(missing), subject.runs),
        };
        let is_shown = subject.figures.is_empty() || cells.iter().any(|cell| !cell.is_empty());
        is_shown.then(|| [vec![case.name.clone(), subject.name.clone(), runs], cells].concat())
    });
    format.table(header.collect(), rows.collect())
}

fn runs_with_no_figure(benchmark: &Benchmark, format: Format) -> String {
    let lines = benchmark.rows().flat_map(|(case, subject)| {
        subject.no_figure.iter().map(move |run| {
            let what = if run.broke { "broke a promise" } else { "failed" };
            let reason = Vec::from_iter(run.reason.split_whitespace()).join(" ");
            let reason = match format {
                Format::Terminal => reason,
                Format::Markdown => format!("`{}`", reason.replace('`', "'")),
            };
            let (case, subject, run) = (&case.name, &subject.name, run.run);
            format!("- No figure for {case}, {subject}: run {run} {what}: {reason}")
        })
    });
    Vec::from_iter(lines).join("\n")
}

fn targets(report: &Report, format: Format) -> Option<String> {
    let mut rows = Vec::new();
    for benchmark in &report.benchmarks {
        for case in &benchmark.cases {
            let place = format!("{}/{}", benchmark.name, case.name);
            rows.extend(case.targets.iter().map(|target| target_row(place.clone(), target)));
        }
    }
    let header = ["case", "subject", "figure", "target", "measured", "verdict"].map(String::from);
    (!rows.is_empty()).then(|| format.table(header.into(), rows))
}

fn target_row(place: String, target: &Target) -> Vec<String> {
    let amount = |value| match target.reference {
        Some(_) => format!("{}x", number(value)),
        None => format!("{} {}", number(value), target.label.unit).trim_end().into(),
    };
    let wanted = [
        target.at_least.map(|bound| format!("at least {}", amount(bound))),
        target.at_most.map(|bound| format!("at most {}", amount(bound))),
        target.reference.clone(),
    ];
    vec![
        place,
        target.subject.clone(),
        words::name(&target.label),
        Vec::from_iter(wanted.into_iter().flatten()).join(" "),
        target.measured.map(amount).unwrap_or_default(),
        target.status.to_string(),
    ]
}

impl Format {
    fn title(self, name: &str) -> String {
        match self {
            Self::Terminal => format!("== {name} =="),
            Self::Markdown => format!("### {name}"),
        }
    }

    /// A line break in a cell is a space in Markdown.
    fn table(self, header: Vec<String>, rows: Vec<Vec<String>>) -> String {
        let fit = |row: Vec<String>| {
            row.into_iter().map(move |cell| match self {
                Self::Terminal => cell,
                Self::Markdown => cell.replace('\n', " ").replace('|', r"\|"),
            })
        };
        let preset =
            if self == Self::Terminal { presets::NOTHING } else { presets::ASCII_MARKDOWN };
        let mut table = Table::new();
        table.load_preset(preset).set_header(fit(header)).add_rows(rows.into_iter().map(fit));
        table.trim_fmt()
    }
}
