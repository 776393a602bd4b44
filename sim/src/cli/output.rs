//! What the commands print in common.

use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use serde_json::json;
use stormbox_scenarios::Promise;
use stormbox_scenarios::judge::{Probe, Tally};
use strum::VariantArray;

use crate::report::counted;
use crate::{Broken, Case, RuntimeKind, Summary};

const WIDTH: usize = 100;
const INDENT: &str = "           ";

pub(super) fn progress_bar(length: Option<u64>) -> Result<ProgressBar> {
    let template = match length {
        Some(_) => "{bar:30} {human_pos}/{human_len} {msg}",
        None => "{spinner} {elapsed} {human_pos} {msg}",
    };
    Ok(length
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(ProgressStyle::with_template(template)?))
}

/// Prints a heading and its items, wrapped.
pub(super) fn paragraph(
    out: &mut dyn Write,
    heading: &str,
    items: impl IntoIterator<Item = impl Display>,
) -> Result<()> {
    // An item stays on one line.
    let items: Vec<_> = items.into_iter().map(|item| item.to_string().replace(' ', "\0")).collect();
    if !items.is_empty() {
        let heading = format!("{heading:width$}", width = INDENT.len());
        let options = textwrap::Options::new(WIDTH)
            .initial_indent(&heading)
            .subsequent_indent(INDENT)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        writeln!(out, "{}", textwrap::fill(&items.join(", "), options).replace('\0', " "))?;
    }
    Ok(())
}

fn has_orders(tally: &Tally) -> bool {
    tally.probes.keys().any(|probe| probe.is_of_saga())
}

/// The probes that the sweep could have reached.
fn reachable(tally: &Tally) -> impl Iterator<Item = &Probe> {
    Probe::VARIANTS.iter().filter(|probe| !probe.is_of_saga() || has_orders(tally))
}

fn print_tally(out: &mut dyn Write, tally: &Tally) -> Result<()> {
    let with_count = |(name, &count): (&dyn Display, &u64)| format!("{name} {}", HumanCount(count));
    paragraph(out, "faults", tally.faults.iter().map(|(kind, count)| with_count((kind, count))))?;
    paragraph(
        out,
        "reached",
        tally.probes.iter().map(|(probe, count)| with_count((probe, count))),
    )?;
    paragraph(out, "unreached", reachable(tally).filter(|probe| !tally.probes.contains_key(probe)))
}

pub(super) fn print_summary(
    out: &mut dyn Write,
    summary: &Summary,
    runtime: RuntimeKind,
    wall: Duration,
) -> Result<()> {
    let (simulated, seconds) =
        (Duration::from_secs(summary.simulated.as_secs()), wall.as_secs_f64());
    paragraph(
        out,
        "tried",
        [
            format!("{} on {runtime}", counted(summary.runs, "seed")),
            format!("{} simulated in {seconds:.1}s", humantime::format_duration(simulated)),
            counted(summary.tally.messages, "message"),
        ],
    )?;
    print_tally(out, &summary.tally)?;
    if summary.failures.is_empty() {
        paragraph(out, "held", Promise::VARIANTS)?;
        let of_bank = ["money is conserved", "each statement matches the ledger"];
        let of_saga =
            has_orders(&summary.tally).then_some("each order is completed or compensated");
        return paragraph(out, "audit", of_bank.into_iter().chain(of_saga));
    }
    let mut kinds: Vec<(Broken, u64)> = Vec::new();
    for (_, _, failure) in &summary.failures {
        match kinds.iter_mut().find(|(broken, _)| *broken == failure.broken) {
            Some((_, count)) => *count += 1,
            None => kinds.push((failure.broken, 1)),
        }
    }
    paragraph(
        out,
        "broken",
        kinds.iter().map(|(broken, count)| format!("{broken} on {}", counted(*count, "seed"))),
    )
}

pub(super) fn summary_json(summary: &Summary, cases: &[Case], wall: Duration) -> serde_json::Value {
    let failure = |(case, seed, failure): &(usize, u64, crate::Failure)| json!({ "scenario": cases[*case].name, "seed": seed, "promise": failure.broken.to_string() });
    let probe =
        |probe: &Probe| (probe.to_string(), json!(summary.tally.probes.get(probe).unwrap_or(&0)));
    json!({
        "runs": summary.runs,
        "simulated_seconds": summary.simulated.as_secs_f64(),
        "wall_seconds": wall.as_secs_f64(),
        "messages": summary.tally.messages,
        "calls": summary.calls,
        "trace_hash": format!("{:016x}", summary.trace_hash),
        "faults": summary.tally.faults,
        "probes": reachable(&summary.tally).map(probe).collect::<serde_json::Map<_, _>>(),
        "failures": summary.failures.iter().map(failure).collect::<Vec<_>>(),
    })
}
