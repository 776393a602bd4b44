//! The plots, as SVG: bars for the figures that matter most, and lines for series.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::summary::{Benchmark, Case, Label, Subject, distinct};
use super::words::{self, number};
use crate::results::STORMBOX;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: u32 = 720;
const TITLE_HEIGHT: u32 = 40;
const BAR_HEIGHT: u32 = 24;
const CASE_NAME_HEIGHT: u32 = 22;
const AXIS_HEIGHT: u32 = 28;
const LINES_HEIGHT: u32 = 300;
const LEGEND_HEIGHT: u32 = 20;
const NAMES_WIDTH: u32 = 170;
/// Right of the longest bar, for its figure.
const FIGURES_WIDTH: u32 = 170;
/// Cases share a scale unless that would shrink one of them by more than this.
const SHRINKING_MAX: f64 = 8.0;

/// Okabe and Ito's colours, which stay apart with any colour blindness. The first is Stormbox's.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(213, 94, 0),
    RGBColor(86, 180, 233),
];
const GRID: RGBColor = RGBColor(225, 225, 225);

/// Each plot's file name and text. Bars show each subject's first figure, and any with a target.
pub fn all(benchmark: &Benchmark) -> Result<Vec<(String, String)>> {
    let firsts = benchmark.rows().filter_map(|(_, subject)| Some(&subject.figures.first()?.label));
    let targeted = benchmark.cases.iter().flat_map(|case| &case.targets).map(|it| &it.label);
    let mut plots = Vec::new();
    for label in distinct(firsts.chain(targeted)) {
        let has_it = |case: &&Case| case.subjects.iter().any(|it| it.figure(label).is_some());
        let cases = Vec::from_iter(benchmark.cases.iter().filter(has_it));
        if !cases.is_empty() {
            plots.push((
                file_name(&[&benchmark.name, &label.name]),
                bars(benchmark, &cases, label)?,
            ));
        }
    }
    for case in &benchmark.cases {
        let series = case.subjects.iter().flat_map(|subject| &subject.series);
        for label in distinct(series.filter(|it| !it.points.is_empty()).map(|it| &it.label)) {
            let name = file_name(&[&benchmark.name, &case.name, &label.name, "over-time"]);
            plots.push((name, lines(benchmark, case, label)?));
        }
    }
    Ok(plots)
}

/// The parts may come from a saved file, and must not lead out of the folder.
fn file_name(parts: &[&str]) -> String {
    parts.join("-").replace(|it: char| !it.is_ascii_alphanumeric(), "-") + ".svg"
}

fn bars(benchmark: &Benchmark, cases: &[&Case], label: &Label) -> Result<String> {
    let most = |case: &Case| {
        let figures = case.subjects.iter().filter_map(|subject| subject.figure(label));
        figures.map(|figure| figure.max).fold(0.0, f64::max)
    };
    let most_of_all = cases.iter().map(|case| most(case)).fold(0.0, f64::max);
    let is_shared = cases.iter().all(|case| most(case) * SHRINKING_MAX >= most_of_all);
    let has_axis = |index| !is_shared || index + 1 == cases.len();
    let heights = Vec::from_iter(cases.iter().enumerate().map(|(index, case)| {
        let axis = if has_axis(index) { AXIS_HEIGHT } else { 0 };
        CASE_NAME_HEIGHT + BAR_HEIGHT * case.subjects.len() as u32 + axis
    }));
    let title = format!("{}: {}", benchmark.name, words::heading(label));
    picture(&title, heights.iter().sum(), |mut rest| {
        for (index, case) in cases.iter().enumerate() {
            let area;
            (area, rest) = rest.split_vertically(heights[index]);
            let end = if is_shared { most_of_all } else { most(case) };
            let panel = Panel { benchmark, case, label, end, has_axis: has_axis(index) };
            panel.draw(&area)?;
        }
        Ok(())
    })
}

/// One case's bars. Each ends at the median, and its whisker runs from the least to the most.
struct Panel<'a> {
    benchmark: &'a Benchmark,
    case: &'a Case,
    label: &'a Label,
    end: f64,
    has_axis: bool,
}

impl Panel<'_> {
    fn draw(&self, area: &Area) -> Result<()> {
        let bold = ("sans-serif", 16, FontStyle::Bold).into_text_style(area);
        area.draw_text(&self.case.name, &bold, (12, 6))?;
        let rows = self.case.subjects.len() as f64;
        let mut chart = ChartBuilder::on(area)
            .margin_top(CASE_NAME_HEIGHT)
            .margin_left(NAMES_WIDTH)
            .margin_right(FIGURES_WIDTH)
            .x_label_area_size(if self.has_axis { AXIS_HEIGHT } else { 0 })
            .build_cartesian_2d(0.0..axis_end(self.end), rows..0.0)?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_y_mesh().x_labels(6).max_light_lines(0).bold_line_style(GRID);
        mesh.label_style(text(HPos::Center)).x_label_formatter(&|&x| number(x)).draw()?;

        let plot = chart.plotting_area();
        for (row, subject) in self.case.subjects.iter().enumerate() {
            let y = row as f64 + 0.5;
            let write = |words: String, x, shift, side| {
                plot.draw(&(EmptyElement::at((x, y)) + Text::new(words, (shift, 0), text(side))))
            };
            write(subject.name.clone(), 0.0, -8, HPos::Right)?;
            let Some(figure) = subject.figure(self.label) else {
                write("no figure".into(), 0.0, 8, HPos::Left)?;
                continue;
            };
            let corners = [(0.0, y - 0.36), (figure.median, y + 0.36)];
            plot.draw(&Rectangle::new(corners, colour(self.benchmark, subject).filled()))?;
            let spread = words::spread(figure);
            if spread.is_some() {
                let cap = |x| [(x, y), (x, y - 0.18), (x, y + 0.18), (x, y)];
                plot.draw(&PathElement::new([cap(figure.min), cap(figure.max)].concat(), BLACK))?;
            }
            let words = format!("{} {}", number(figure.median), spread.unwrap_or_default());
            write(words, figure.max, 8, HPos::Left)?;
        }
        Ok(())
    }
}

fn lines(benchmark: &Benchmark, case: &Case, label: &Label) -> Result<String> {
    let lines = Vec::from_iter(case.subjects.iter().filter_map(|subject| {
        Some((subject, &subject.series.iter().find(|series| series.label == *label)?.points))
    }));
    let points = lines.iter().flat_map(|(_, points)| points.iter());
    let (last, most) = points.fold((0.0, 0.0), |(last, most), (x, y)| (x.max(last), y.max(most)));
    let title = format!("{}/{}: {}", benchmark.name, case.name, words::heading(label));
    // Above the plot, where it cannot hide a line.
    let legend_height = LEGEND_HEIGHT * lines.len() as u32;
    picture(&title, legend_height + LINES_HEIGHT, |area| {
        let mut chart = ChartBuilder::on(&area)
            .margin_top(legend_height + 10)
            .margin_left(12)
            .margin_right(30)
            .margin_bottom(8)
            .x_label_area_size(42)
            .y_label_area_size(70)
            .build_cartesian_2d(0.0..axis_end(last), 0.0..axis_end(most * 1.05))?;
        let mut mesh = chart.configure_mesh();
        mesh.x_labels(10).y_labels(6).max_light_lines(0).bold_line_style(GRID);
        mesh.x_desc("seconds").y_desc(&label.unit).label_style(text(HPos::Center));
        mesh.x_label_formatter(&|&x| number(x)).y_label_formatter(&|&y| number(y)).draw()?;
        for (row, (subject, points)) in (0..).zip(&lines) {
            let pen = colour(benchmark, subject).stroke_width(2);
            chart.draw_series(LineSeries::new(points.iter().copied(), pen))?;
            let y = (row * LEGEND_HEIGHT + LEGEND_HEIGHT / 2) as i32;
            area.draw(&PathElement::new([(82, y), (106, y)], pen))?;
            area.draw_text(&subject.name, &text(HPos::Left), (114, y))?;
        }
        Ok(())
    })
}

/// A title on white, over what `draw` draws.
fn picture(title: &str, height: u32, draw: impl FnOnce(Area) -> Result<()>) -> Result<String> {
    let mut svg = String::new();
    {
        let size = (WIDTH, TITLE_HEIGHT + height);
        let root = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        root.fill(&WHITE)?;
        root.draw_text(
            title,
            &("sans-serif", 20, FontStyle::Bold).into_text_style(&root),
            (12, 12),
        )?;
        draw(root.split_vertically(TITLE_HEIGHT).1)?;
        root.present()?;
    }
    Ok(svg)
}

fn text(side: HPos) -> TextStyle<'static> {
    TextStyle::from(("sans-serif", 16)).pos(Pos::new(side, VPos::Center))
}

/// An axis needs a length, even if every value is zero.
fn axis_end(most: f64) -> f64 {
    if most.is_normal() && most > 0.0 { most } else { 1.0 }
}

/// A subject has one colour in all of a benchmark's plots.
fn colour(benchmark: &Benchmark, subject: &Subject) -> RGBColor {
    let others = benchmark.rows().map(|(_, it)| it.name.as_str()).filter(|&name| name != STORMBOX);
    let place = distinct(others).iter().position(|&name| name == subject.name);
    COLOURS[place.map_or(0, |place| 1 + place % (COLOURS.len() - 1))]
}
