//! Tells a history in words.

use std::fmt;

use rustc_hash::FxHashMap;

use super::{Admitted, Event, How, Id, Lease, Parking, What};

/// Reads a history in order, and remembers enough to tell each event on its own.
#[derive(Default)]
pub struct Narrator {
    labels: FxHashMap<Id, String>,
    /// The messages that each transaction wrote or handled.
    transactions: FxHashMap<u64, Vec<Id>>,
    faults: FxHashMap<u32, String>,
}

impl Narrator {
    /// One line for `event`, with its time and its process.
    pub fn line(&mut self, event: &Event) -> String {
        let by = if matches!(event.what, What::Fault(_)) { "FAULT" } else { &event.by };
        format!(
            "{:>9}  {:<13} {}",
            event.time,
            by.escape_debug().to_string(),
            self.tell(&event.what)
        )
    }

    /// The messages that `what` is about, directly or through their transaction.
    pub fn subjects<'a>(&'a self, what: &'a What) -> &'a [Id] {
        match what {
            What::Committing { tx } | What::Committed { tx } | What::RolledBack { tx } => {
                self.transactions.get(tx).map_or(&[], Vec::as_slice)
            }
            _ => what.id().map_or(&[], std::slice::from_ref),
        }
    }

    /// What happened, in a few words.
    pub fn tell(&mut self, what: &What) -> String {
        self.remember(what);
        let names: Vec<_> = self.subjects(what).iter().map(|id| self.name(id)).collect();
        let it = if names.is_empty() { "nothing".into() } else { names.join(", ") };
        match what {
            What::Limits(_) => "state the limits".into(),
            What::Subscribed { consumer, topic } => format!("{consumer} consumes {topic}"),
            What::Enqueue { id, topic, key: Some(key), .. } => {
                format!("enqueue {it} on {topic} for {key}, as {id}")
            }
            What::Enqueue { id, topic, .. } => format!("enqueue {it} on {topic}, as {id}"),
            What::Rules(rules) => format!("state the rules of {}", rules.topic.escape_debug()),
            What::Traced { trace, .. } => format!("{it} is in the trace {}", trace.escape_debug()),
            What::Scheduled { due, .. } => format!("schedule {it} for {due}"),
            What::Cancel { found: true, .. } => format!("cancel {it}"),
            What::Cancel { .. } => format!("come too late to cancel {it}"),
            What::Promoted { messages } => format!("enqueue {messages} messages that are due"),
            What::ArchivePurged { rows } => format!("purge {rows} archived messages"),
            What::Running { topic, handlers } => {
                format!("peak at {handlers} handlers on {}", topic.escape_debug())
            }
            What::Archived { age, .. } => format!("{it} has been in the archive for {age}"),
            What::Handling { .. } => format!("handle {it}"),
            What::Committing { .. } => format!("send the commit of {it}"),
            What::Committed { .. } => format!("commit {it}"),
            What::RolledBack { .. } => format!("roll back {it}"),
            What::Sending { .. } => format!("send {it}"),
            What::Arrived { .. } => format!("has {it}"),
            What::Confirmed { .. } => format!("hear that the broker has {it}"),
            What::Deleted { .. } => format!("delete {it}"),
            What::Admitted { outcome, .. } => match outcome {
                Admitted::New => format!("receive {it}"),
                Admitted::Repeat => format!("drop a repeat of {it}"),
                Admitted::RepeatedCall => format!("repeat the outside call for {it}"),
                Admitted::TooOld => format!("receive {it}, too old to tell from a repeat"),
                Admitted::Defective => "receive a message with no id".into(),
            },
            What::Defective { .. } => format!("find that {it} must not be delivered"),
            What::Failed { how, .. } => format!("{it} {}", failure(*how)),
            What::Parked { state, attempts, crashes, .. } => match state {
                Parking::Waiting => format!("park {it} behind its key"),
                Parking::Retry => format!("park {it} (attempts {attempts}, crashes {crashes})"),
                Parking::Dead => format!("{it} is dead (attempts {attempts}, crashes {crashes})"),
            },
            What::Replay { .. } => format!("replay {it}"),
            What::Discard { .. } => format!("discard {it}"),
            What::Purged { ids, .. } => format!("purge {ids} ids"),
            What::Claimed { lease, taken_over: false } => format!("claim {lease}"),
            What::Claimed { lease, taken_over: true } => format!("take over {lease}"),
            What::Releasing { lease } => format!("release {lease}"),
            What::Wrote { lease, .. } => format!("write under {lease}"),
            What::Fenced { lease } => format!("is fenced off from {lease}"),
            What::Peak { rows, bytes, failed_calls } => {
                format!("peak at {rows} rows, {bytes} bytes, {failed_calls} failed calls a second")
            }
            What::Started => "start".into(),
            What::Stopped => "stop".into(),
            What::Fault(fault) => self.faults[&fault.number].clone(),
            What::Recovered { number } => {
                format!("end of {}", self.faults.get(number).map_or("a fault", String::as_str))
            }
            What::Healed => "all faults have ended".into(),
            What::Remaining { consumer: None, .. } => format!("{it} is still in the outbox"),
            What::Remaining { consumer: Some(consumer), .. } => {
                format!("{it} still waits for {consumer}")
            }
            What::Found { order, probe } => format!("find {probe} for #{order}"),
            What::Leftover { rows } => format!("{rows} finished rows are still stored"),
        }
    }

    /// What readers call the message.
    pub fn name(&self, id: &Id) -> String {
        self.labels.get(id).cloned().unwrap_or_else(|| id.to_string())
    }

    fn remember(&mut self, what: &What) {
        if let What::Enqueue { tx, id, .. }
        | What::Handling { tx, id, .. }
        | What::Cancel { tx, id, .. } = what
        {
            self.transactions.entry(*tx).or_default().push(id.clone());
        }
        match what {
            What::Enqueue { id, label: Some(label), .. } => {
                self.labels.insert(id.clone(), label.escape_debug().to_string());
            }
            What::Fault(fault) => {
                let text = if fault.text.is_empty() { &*fault.kind } else { &fault.text };
                self.faults.insert(fault.number, text.escape_debug().to_string());
            }
            _ => {}
        }
    }
}

fn failure(how: How) -> &'static str {
    match how {
        How::Refused => "fails",
        How::Rejected => "is refused for good",
        How::TimedOut => "runs out of time",
        How::Crashed => "kills its process",
        How::InBatch => "makes its batch fail",
        How::Blocked => "cannot be taken yet",
        How::Unknown => "gets no answer",
        How::Unavailable => "meets an outage",
    }
}

impl fmt::Display for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lane {} of {}", self.lane, self.topic.escape_debug())?;
        if let Some(consumer) = &self.consumer {
            write!(f, "@{}", consumer.escape_debug())?;
        }
        write!(f, " at epoch {}", self.epoch)
    }
}
