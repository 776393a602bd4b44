//! Picks the events that explain a failure.

use stormbox_scenarios::Promise;
use stormbox_scenarios::history::{Event, Narrator, Time, What};

use crate::{Broken, Failure};

/// Of a longer story, only the beginning and the end are told.
const LINES_MAX: usize = 30;

pub(crate) fn story(history: &[Event], failure: &Failure) -> Vec<String> {
    let Failure { broken, breach } = failure;
    let is_about_leases = *broken == Broken::Promise(Promise::Fenced);
    let first_fault = history.iter().find(|event| matches!(event.what, What::Fault(_)));
    let first_fault = first_fault.map_or(Time::NEVER, |event| event.time);

    let (mut narrator, mut lines) = (Narrator::default(), Vec::new());
    for event in history.iter().take_while(|event| event.time <= breach.time) {
        let line = narrator.line(event);
        let subjects = narrator.subjects(&event.what);
        let matters = match event.what {
            What::Fault(_) | What::Stopped | What::Failed { .. } | What::Leftover { rows: 1.. } => {
                true
            }
            What::Started => event.time > first_fault,
            What::Claimed { taken_over: true, .. } | What::Fenced { .. } => true,
            What::Claimed { .. } | What::Wrote { .. } => is_about_leases,
            What::Committing { .. } | What::Confirmed { .. } => false,
            _ => subjects.iter().any(|id| breach.about.is_empty() || breach.about.contains(id)),
        };
        if matters {
            lines.push(line);
        }
    }
    if lines.len() > LINES_MAX {
        let middle = LINES_MAX / 2..lines.len() - LINES_MAX / 2;
        let gap = format!("{:>9}  ({})", "...", counted(middle.len(), "more event"));
        lines.splice(middle, [gap]);
    }
    lines
}

/// "1 fault", "2,000 faults".
pub(crate) fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}
