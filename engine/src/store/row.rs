//! Stored messages, and the changes that a relay makes to them.

use std::time::Duration;

use uuid::Uuid;

use super::{Lease, Verdict};
use crate::Envelope;
use crate::broker::Position;

/// How much one read may return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    /// The most messages.
    pub rows: usize,
    /// The read ends with the message that brings its size to this, so one message always fits.
    pub bytes: usize,
}

/// Where a row is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    /// Among the messages not yet tried.
    Outbox,
    /// Among those that failed, or wait behind one that did.
    Parked,
}

/// Names one row exactly. The sequence alone would not: a failover can hand it out again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowId {
    /// Where it was read.
    pub table: Table,
    /// Drawn at insert, and kept when the row is parked.
    pub sequence: i64,
    /// The message's id.
    pub message: Uuid,
}

/// A stored message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// Where it was read.
    pub table: Table,
    /// Its lane.
    pub lane: u8,
    /// Its place in line.
    pub sequence: i64,
    /// The message. If the row has a defect, parts that could not be read are left empty.
    pub message: Envelope,
    /// Why it cannot be delivered: it does not decode, or it was admitted with this defect.
    pub defect: Option<String>,
    /// It is an outbox row, and its key has parked rows.
    pub held: bool,
    /// What it has been through. All zero in the outbox table.
    pub tries: Tries,
    /// It is dead, and an operator has decided this.
    pub verdict: Option<Verdict>,
}

impl Row {
    /// Its exact name.
    pub fn id(&self) -> RowId {
        RowId { table: self.table, sequence: self.sequence, message: self.message.id }
    }
}

/// What counts against a parked message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tries {
    /// Its own failures.
    pub attempts: u32,
    /// How many times in a row a process has vanished while it may have been handling it.
    pub crashes: u32,
}

/// The outbox rows of one lane that the broker has confirmed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Confirmed {
    /// The lease that they were read under.
    pub lease: Lease,
    /// The rows.
    pub rows: Vec<RowId>,
}

/// What becomes of a row. The last three move it to the parked table if it is not there yet, with
/// its stored bytes untouched, and clear any verdict.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// It was delivered: delete it.
    Delivered(RowId),
    /// It was delivered: move it to the archive.
    Archived {
        /// Which row.
        row: RowId,
        /// Where the broker has it.
        position: Option<Position>,
        /// How long from now it is kept.
        retention: Duration,
    },
    /// An operator discarded it: delete it.
    Discarded(RowId),
    /// It waits behind an earlier message of its key. It keeps any defect.
    Waiting(RowId),
    /// It is due again after `delay`.
    Retry {
        /// Which row.
        row: RowId,
        /// Its new counts.
        tries: Tries,
        /// From now, on the database's clock.
        delay: Duration,
        /// What went wrong.
        reason: String,
    },
    /// It stays until an operator decides. A defect that it was admitted with is dropped, so that
    /// a replay runs it.
    Dead {
        /// Which row.
        row: RowId,
        /// Its new counts.
        tries: Tries,
        /// What went wrong.
        reason: String,
        /// If not, it leaves its key's line for good, and is parked as if it had no key.
        holds_key: bool,
    },
}

impl Change {
    /// The row that it changes.
    pub fn row(&self) -> RowId {
        match *self {
            Self::Delivered(row) | Self::Discarded(row) | Self::Waiting(row) => row,
            Self::Archived { row, .. } | Self::Retry { row, .. } | Self::Dead { row, .. } => row,
        }
    }

    /// Whether it says that its row was delivered.
    pub fn is_delivery(&self) -> bool {
        matches!(self, Self::Delivered(_) | Self::Archived { .. })
    }
}

/// How a handler's transaction ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Completion {
    /// The effect and the rows' deletion are committed.
    Committed,
    /// The lease was lost, or a row was gone. Nothing changed.
    Lost,
}

/// A message from a broker, on its way into a local topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// The message. It keeps its `enqueued_at`, if it has one. Its text holds no NUL, but its key,
    /// kind and headers may be over [`Envelope`]'s limits and must be stored all the same.
    pub message: Envelope,
    /// Why it must not reach a handler until an operator has seen it.
    pub defect: Option<String>,
}

impl Arrival {
    /// The defect of a message that may be a repeat of one whose id was purged.
    pub const TOO_OLD: &str = "it is older than ids that were purged, so it may have been handled";
}

/// What became of an [`Arrival`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// It was appended.
    New,
    /// It was appended, with the defect [`Arrival::TOO_OLD`].
    TooOld,
    /// Its id was known, and it was dropped.
    Repeat,
}
