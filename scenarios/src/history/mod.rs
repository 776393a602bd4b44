//! The record of what crossed the seams, which is all that the checkers read.

mod narrator;
mod values;

use serde::{Deserialize, Serialize};
use stormbox::Timestamp;
use stormbox::store::Archived;

pub use self::narrator::Narrator;
pub use self::values::{Id, Time, digest};
pub(crate) use self::values::{TRACE_HEADER, time_of, trace};
use crate::Name;
use crate::judge::Probe;

/// One line of a history.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Event {
    /// When. It never goes back.
    pub time: Time,
    /// The process or server that saw it.
    #[serde(default)]
    pub by: Name,
    /// What happened.
    #[serde(rename = "event")]
    pub what: What,
}

/// What happened. `consumer` is `None` on the way to the broker. `docs/history.md` has the details.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[expect(missing_docs, reason = "a field means the same in every event")]
pub enum What {
    /// The numbers that the run is held to.
    Limits(Limits),
    /// Each message of `topic` must take effect for `consumer`.
    Subscribed { consumer: Name, topic: Name },
    /// What is special about one topic.
    Rules(Box<Rules>),

    /// A message is about to be written in the transaction `tx`.
    Enqueue {
        tx: u64,
        id: Id,
        topic: Name,
        key: Option<Name>,
        digest: Option<u64>,
        label: Option<Name>,
    },
    /// The message that was just enqueued belongs to this trace.
    Traced { id: Id, trace: Name },
    /// It is scheduled: for no sooner than `due`, and no later than `delay` after its commit.
    Scheduled { id: Id, due: Time, delay: Time },
    /// The transaction `tx` has asked to cancel it, and has been told whether that worked.
    Cancel { tx: u64, id: Id, found: bool },
    /// Scheduled messages came due, and were enqueued.
    Promoted { messages: u64 },
    /// A handler starts on a message, in the transaction `tx`.
    Handling { tx: u64, id: Id, consumer: Name, digest: Option<u64> },
    /// A commit is about to be sent.
    Committing { tx: u64 },
    /// It is known to have happened. That may be learnt only at the end, from the database.
    Committed { tx: u64 },
    /// The transaction is known never to commit.
    RolledBack { tx: u64 },

    /// A message is handed to the broker's client.
    Sending { id: Id },
    /// The broker has a message, perhaps at a partition and an offset.
    Arrived { id: Id, digest: Option<u64>, position: Option<(i32, i64)> },
    /// The sender learns that.
    Confirmed { id: Id },
    /// Its row is deleted.
    Deleted { id: Id },
    /// A consumer's inbox has dealt with a copy from the broker.
    Admitted { id: Id, consumer: Name, outcome: Admitted },
    /// The store has returned a message as one that must not be delivered as it is.
    Defective { id: Id, consumer: Option<Name> },
    /// A send or a handler's attempt failed.
    Failed { id: Id, consumer: Option<Name>, how: How },
    /// A message was written to the parked table.
    Parked { id: Id, consumer: Option<Name>, state: Parking, attempts: u32, crashes: u32 },
    /// The operator is about to have a dead letter tried again.
    Replay { id: Id },
    /// The operator is about to have one deleted.
    Discard { id: Id, consumer: Option<Name> },
    /// An inbox forgot old ids.
    Purged { consumer: Name, ids: u64 },
    /// Old messages were deleted from the archive.
    ArchivePurged { rows: u64 },

    /// A lease was granted.
    Claimed { lease: Lease, taken_over: bool },
    /// A lease is about to be given up.
    Releasing { lease: Lease },
    /// A write that was sent at `began` was made under a lease.
    Wrote { lease: Lease, began: Time },
    /// A write was refused, because its lease was lost.
    Fenced { lease: Lease },
    /// A process reached a new peak of messages in memory, or of failed calls in one second.
    Peak { rows: u64, bytes: u64, failed_calls: u64 },
    /// A process reached a new peak of handlers that run at once on a topic.
    Running { topic: Name, handlers: u64 },

    /// A process starts.
    Started,
    /// It has stopped in good order.
    Stopped,
    /// Something goes wrong.
    Fault(Box<Disturbance>),
    /// The fault with this number has ended.
    Recovered { number: u32 },
    /// Every fault has ended.
    Healed,
    /// At the end, a message is still stored where it can be seen.
    Remaining { id: Id, consumer: Option<Name> },
    /// At the end, the archive has had a copy of a message for this long.
    Archived {
        id: Id,
        consumer: Option<Name>,
        digest: Option<u64>,
        position: Option<(i32, i64)>,
        age: Time,
    },
    /// At the end, the database shows that this happened to one of the saga's orders.
    Found { order: u32, probe: Probe },
    /// At the end, this many rows are kept that should have been removed.
    Leftover { rows: u64 },
}

/// The numbers in the promises. One that is missing is not checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// How long a message may wait while no fault concerns it.
    pub deliver_within: Option<Time>,
    /// How long any message may wait once the run has healed.
    pub drain_within: Option<Time>,
    /// The failures that a message has before it may be dead.
    pub attempts: Option<u32>,
    /// The least time between two failures of one message.
    pub retry_spacing: Option<Time>,
    /// The most messages that one process holds in memory.
    pub rows: Option<u64>,
    /// The most bytes of them.
    pub bytes: Option<u64>,
    /// The most calls of one process that fail in one second.
    pub failed_calls_per_second: Option<u64>,
    /// How far the clocks that time messages may be off. If it is missing, they are right.
    pub clock_error: Option<Time>,
}

/// How one topic differs from the usual.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// Which topic.
    pub topic: Name,
    /// The consumers that get its messages straight from the enqueuing transaction.
    pub listeners: Vec<Name>,
    /// Its messages do not go to the broker.
    pub local: bool,
    /// The failures after which a message is dead, no sooner and no later.
    pub attempts: Option<u32>,
    /// Replaces [`Limits::retry_spacing`].
    pub retry_spacing: Option<Time>,
    /// A dead message lets its key go on.
    pub dead_frees_key: bool,
    /// The most handlers that run at once in one process.
    pub handlers: Option<u64>,
    /// For how long a delivered message must be in the archive.
    pub archive_min: Option<Time>,
    /// For how long it may be.
    pub archive_max: Option<Time>,
    /// The consumers that keep no archive.
    pub unarchived: Vec<Name>,
}

/// A fault, as far as the checkers need to know it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Disturbance {
    /// What its `recovered` event will name.
    pub number: u32,
    /// Its place among the plan's faults.
    pub index: Option<usize>,
    /// Its kind, to count by.
    pub kind: Name,
    /// What a reader is told.
    #[serde(default)]
    pub text: String,
    /// The process that it concerns.
    pub process: Option<Name>,
    /// The one topic that it concerns.
    pub topic: Option<Name>,
    /// No `recovered` event will come: the system must cope from now on.
    #[serde(default)]
    pub momentary: bool,
    /// It excuses a delay.
    #[serde(default = "yes")]
    pub delays: bool,
    /// It excuses a repeat.
    #[serde(default = "yes")]
    pub repeats: bool,
}

fn yes() -> bool {
    true
}

/// One owner's one tenure of one lane.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lease {
    /// The lane's topic.
    pub topic: Name,
    /// The consumer whose local topic it is.
    pub consumer: Option<Name>,
    /// The lane's number.
    pub lane: u8,
    /// Higher for each later tenure.
    pub epoch: u64,
}

/// What an inbox made of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Admitted {
    /// It stored it.
    New,
    /// It dropped it.
    Repeat,
    /// An outside service dropped it, by its idempotency key.
    RepeatedCall,
    /// It set it aside, as older than the ids that it remembers.
    TooOld,
    /// It set it aside, as having no id.
    Defective,
}

/// How a send or an attempt failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum How {
    /// By its own fault, for now.
    Refused,
    /// By its own fault, for good.
    Rejected,
    /// Its handler ran out of time.
    TimedOut,
    /// Its handler killed the process.
    Crashed,
    /// It made a batch fail, which counts against no message.
    InBatch,
    /// Nothing can take it yet.
    Blocked,
    /// The broker did not answer.
    Unknown,
    /// There is an outage.
    Unavailable,
}

/// What a parked message waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Parking {
    /// An earlier message of its key.
    Waiting,
    /// Its next try.
    Retry,
    /// An operator.
    Dead,
}

impl What {
    /// The event for a copy that the archive holds `now`.
    pub fn archived(copy: &Archived, now: Timestamp) -> Self {
        Self::Archived {
            id: copy.message.id.into(),
            consumer: copy.topic.consumer.as_ref().map(Name::new),
            digest: Some(digest(&copy.message)),
            position: copy.position.map(|at| (at.partition, at.offset)),
            age: Time((now.0 - copy.delivered_at.0).max(0).cast_unsigned()),
        }
    }

    /// The message that it is about.
    pub fn id(&self) -> Option<&Id> {
        use What::*;
        match self {
            Enqueue { id, .. }
            | Traced { id, .. }
            | Scheduled { id, .. }
            | Cancel { id, .. }
            | Archived { id, .. }
            | Handling { id, .. }
            | Sending { id }
            | Arrived { id, .. }
            | Confirmed { id }
            | Deleted { id }
            | Admitted { id, .. }
            | Defective { id, .. }
            | Failed { id, .. }
            | Parked { id, .. }
            | Replay { id }
            | Discard { id, .. }
            | Remaining { id, .. } => Some(id),
            _ => None,
        }
    }
}

impl From<stormbox::FailureKind> for How {
    fn from(kind: stormbox::FailureKind) -> Self {
        use stormbox::FailureKind::*;
        match kind {
            Retry => Self::Refused,
            Reject => Self::Rejected,
            Blocked => Self::Blocked,
            Unknown => Self::Unknown,
            Unavailable => Self::Unavailable,
        }
    }
}
