//! What an operator sees and does.

use async_trait::async_trait;
use uuid::Uuid;

use super::{StoreError, Topic, Tries};
use crate::broker::Position;
use crate::{Envelope, Timestamp};

/// An operator's view of a store. None of it needs a running relay.
#[async_trait]
pub trait DeadLetters: Send + Sync + 'static {
    /// Counts all undelivered messages, from one snapshot.
    async fn counts(&self) -> Result<Counts, StoreError>;

    /// Lists up to `at_most` of the selected dead letters with a sequence above `after`, in order.
    async fn list(
        &self,
        selection: &Selection,
        after: i64,
        at_most: usize,
    ) -> Result<Vec<DeadLetter>, StoreError>;

    /// Flags the selected dead letters and makes them due, and returns how many there were.
    /// Each lane's owner does the rest, so that a lane has one writer. A flagged message is no
    /// longer a dead letter, so a verdict cannot be changed under the relay that acts on it.
    async fn decide(&self, selection: &Selection, verdict: Verdict) -> Result<u64, StoreError>;

    /// Finds a message in the archive: once for each time and place that it was delivered.
    async fn archived(&self, id: Uuid) -> Result<Vec<Archived>, StoreError>;
}

/// Counts of all undelivered messages. The first three are disjoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Not yet tried.
    pub pending: u64,
    /// Waiting for its time, for a retry, behind an earlier message, or for a relay to act on a
    /// verdict.
    pub parked: u64,
    /// Waiting for an operator.
    pub dead: u64,
    /// Those of the parked that wait for their time.
    pub scheduled: u64,
}

/// Which dead letters.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    /// All of them.
    All,
    /// Those with these message ids.
    Ids(Vec<Uuid>),
}

/// An operator's decision about a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Try it again, with all its attempts.
    Replay,
    /// Delete it undelivered, and let its key go on.
    Discard,
}

/// A message that waits for an operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetter {
    /// Where it was going.
    pub topic: Topic,
    /// Its place in line.
    pub sequence: i64,
    /// The message.
    pub message: Envelope,
    /// What counted against it.
    pub tries: Tries,
    /// Its last error.
    pub reason: String,
}

/// A message that was delivered, and is kept for a time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Archived {
    /// Where it went.
    pub topic: Topic,
    /// The message.
    pub message: Envelope,
    /// When its row was moved here.
    pub delivered_at: Timestamp,
    /// Where the broker put the copy that it confirmed.
    pub position: Option<Position>,
}
