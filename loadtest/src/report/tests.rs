use super::summary::Status;
use super::*;
use crate::results::{
    BenchmarkResult, Bound, CaseResult, Measurement, Quantity, Run, STORMBOX, SubjectResult, Target,
};

const RATE: Quantity = Quantity::RATE;

fn run(rate: f64) -> Run {
    let measurement = Measurement::default().with(RATE, rate).with(Quantity::MEMORY, 20.0);
    Run::Measured(measurement.with_series(RATE, vec![(0.0, rate), (1.0, f64::NAN), (2.0, rate)]))
}

fn case(name: &'static str, ours: Vec<Run>, theirs: Vec<Run>, targets: &[Target]) -> CaseResult {
    let subjects = [(STORMBOX, ours), ("peer", theirs)];
    let subjects = subjects.into_iter().filter(|(_, runs)| !runs.is_empty());
    let subjects = subjects.map(|(name, runs)| SubjectResult { name, runs }).collect();
    CaseResult { name, subjects, targets: targets.into() }
}

fn report(cases: Vec<CaseResult>) -> Report {
    let mut results = Results::default();
    results.benchmarks.push(BenchmarkResult { name: "drain", about: "Drains", cases });
    Report::of(&results)
}

fn twice_the_peer() -> Target {
    Target::new(RATE, Bound::AtLeast(2.0)).times("peer")
}

fn verdicts(report: &Report) -> Vec<(Option<f64>, Status)> {
    let targets = report.benchmarks[0].cases.iter().flat_map(|case| &case.targets);
    targets.map(|target| (target.measured, target.status)).collect()
}

#[test]
fn a_target_is_judged_by_the_ratio_of_the_medians() {
    let targets = [
        twice_the_peer(),
        Target::new(RATE, Bound::AtLeast(2.1)).times("peer"),
        Target::new(Quantity::MEMORY, Bound::AtMost(20.0)),
        Target::new(Quantity::MEMORY, Bound::AtMost(19.0)),
        Target::new(RATE, Bound::AtMost(0.5)).times_case(("drain", "b"), RATE),
    ];
    let report = report(vec![
        case("a", vec![run(900.0), run(10.0), run(300.0)], vec![run(200.0), run(100.0)], &targets),
        case("b", vec![run(1200.0)], vec![], &[]),
    ]);
    let (met, short) = (|it| (Some(it), Status::Met), |it| (Some(it), Status::Short));
    assert_eq!(verdicts(&report), [met(2.0), short(2.0), met(20.0), short(20.0), met(0.25)]);
}

#[test]
fn a_target_is_never_met_by_a_missing_figure_or_beside_a_broken_promise() {
    let (failed, broke) = (Run::Failed("no Java".into()), Run::Broke("3 lost".into()));
    let report = report(vec![
        case("no-peer", vec![run(9.0)], vec![], &[twice_the_peer()]),
        case("peer-failed", vec![run(9.0)], vec![failed], &[twice_the_peer()]),
        case("broke", vec![run(9.0), broke], vec![run(1.0)], &[twice_the_peer()]),
    ]);
    let not_run = (None, Status::NotRun);
    assert_eq!(verdicts(&report), [not_run, not_run, (Some(9.0), Status::Short)]);
    assert!(!report.is_complete());
    let text = table::render(&report, Format::Terminal);
    assert!(text.contains("peer-failed, peer: run 1 failed: no Java"), "{text}");
    assert!(text.contains("broke, stormbox: run 2 broke a promise: 3 lost"), "{text}");
    assert!(text.contains("1 of 2"), "{text}");
}

#[test]
fn markdown_has_a_line_for_each_subject_and_each_target() {
    let ours = vec![run(310e3), run(300e3), run(350e3)];
    let report = report(vec![case("a", ours, vec![run(100e3)], &[twice_the_peer()])]);
    let text = table::render(&report, Format::Markdown);
    let text = Vec::from_iter(text.split(' ').filter(|word| !word.is_empty())).join(" ");
    for line in [
        "| case | subject | runs | rate, msg/s | memory, MB |",
        "| a | stormbox | 3 | 310k (300k to 350k) | 20 (20 to 20) |",
        "| a | peer | 1 | 100k | 20 |",
        "| drain/a | stormbox | rate | at least 2x peer | 3.1x | met |",
    ] {
        assert!(text.lines().any(|it| it == line), "{line} is not in:\n{text}");
    }
}

#[test]
fn saved_reports_join_and_a_reference_does_not_replace_a_whole_case() {
    let whole = |name, rate| case(name, vec![run(rate)], vec![run(1.0)], &[twice_the_peer()]);
    let earlier = report(vec![whole("a", 1.0), whole("b", 2.0)]);
    let later =
        report(vec![whole("a", 3.0), case("b", vec![run(9.0)], vec![], &[]), whole("c", 4.0)]);
    let folder = tempfile::tempdir().unwrap();
    let files = [("1", &earlier), ("2", &later)].map(|(name, report)| {
        report.save(&folder.path().join(name)).unwrap();
        folder.path().join(name).join("results.json")
    });
    assert_eq!(read(&files[..1]).unwrap(), earlier);
    let joined = read(&files).unwrap();
    assert_eq!(verdicts(&joined), [3.0, 2.0, 4.0].map(|ratio| (Some(ratio), Status::Met)));

    let error = read(&[files[0].with_extension("md")]).unwrap_err().to_string();
    assert!(error.ends_with("results.md is not the results.json of a load test"), "{error}");
}

#[test]
fn plots_name_their_units_and_their_subjects_even_with_nothing_to_draw() {
    let failed = vec![Run::Failed("no Java".into())];
    let report = report(vec![case("../a", vec![run(0.0)], failed, &[twice_the_peer()])]);
    let plots = plot::all(&report.benchmarks[0]).unwrap();
    let names = Vec::from_iter(plots.iter().map(|(name, _)| name));
    assert_eq!(names, ["drain-rate.svg", "drain----a-rate-over-time.svg"]);
    assert!(plots.iter().all(|(_, svg)| svg.contains("rate, msg/s") && svg.contains(STORMBOX)));
    assert!(plots[0].1.contains("no figure"));
}
