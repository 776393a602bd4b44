//! `cargo sim check`

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use stormbox_scenarios::history::{Event, What};
use stormbox_scenarios::judge::Verdict;
use stormbox_scenarios::{Judge, Promise};
use strum::VariantArray;

use super::Held;
use super::output::paragraph;
use crate::report::counted;

const LINE_BYTES_MAX: u64 = 1 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(clap::Args)]
pub(super) struct Check {
    /// A file with one event on each line, as docs/history.md describes
    #[arg(value_name = "HISTORY.jsonl")]
    history: PathBuf,
    /// End with one line of JSON
    #[arg(long)]
    json: bool,
}

impl Check {
    pub fn execute(self, out: &mut dyn Write) -> Result<Held> {
        let (events, remaining, Verdict { breaches, tally, unjudged }) = self.judge()?;
        for (promise, breach) in &breaches {
            writeln!(out, "FAILED {promise}: {} (by time {})", breach.text, breach.time.0)?;
        }
        paragraph(out, "read", [counted(events, "event"), counted(tally.messages, "message")])?;
        let stored = (remaining > 0)
            .then(|| format!("{} still undelivered at the end", counted(remaining, "message")));
        paragraph(out, "stored", stored)?;
        let is_broken = |promise: &Promise| breaches.iter().any(|(broken, _)| broken == promise);
        let held = Promise::VARIANTS
            .iter()
            .filter(|promise| !is_broken(promise) && !unjudged.contains(promise));
        paragraph(out, "held", held)?;
        paragraph(out, "not judged", &unjudged)?;
        if self.json {
            let failures: Vec<_> = breaches
                .iter()
                .map(|(promise, breach)| json!({ "promise": promise, "text": breach.text }))
                .collect();
            let messages = tally.messages;
            writeln!(
                out,
                "{}",
                json!({ "events": events, "messages": messages, "remaining": remaining, "failures": failures, "not_judged": unjudged })
            )?;
        }
        Ok(breaches.is_empty())
    }

    fn judge(&self) -> Result<(u64, u64, Verdict)> {
        let path = self.history.display();
        let mut file = BufReader::new(
            File::open(&self.history).with_context(|| format!("cannot read {path}"))?,
        );
        let (mut judge, mut line, mut events, mut remaining) = (Judge::default(), Vec::new(), 0, 0);
        for number in 1u64.. {
            line.clear();
            let size = (&mut file).take(LINE_BYTES_MAX + 1).read_until(b'\n', &mut line);
            match size.with_context(|| format!("cannot read {path}"))? as u64 {
                0 => break,
                size => ensure!(size <= LINE_BYTES_MAX, "{path}:{number}: a line is at most 1 MiB"),
            }
            let text = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line).trim_ascii();
            if !text.is_empty() {
                let event: Event = serde_json::from_slice(text).map_err(|cause| {
                    anyhow!("{path}:{number}: {}", cause.to_string().replace(" at line 1 ", " at "))
                })?;
                judge.observe(&event).with_context(|| format!("{path}:{number}"))?;
                events += 1;
                remaining += u64::from(matches!(event.what, What::Remaining { .. }));
            }
        }
        let verdict = judge.finish();
        ensure!(
            verdict.tally.messages > 0 || !verdict.breaches.is_empty(),
            "{path}: it has no `enqueue` event, so there is nothing to judge"
        );
        Ok((events, remaining, verdict))
    }
}
