//! What an operator sees and does.

use async_trait::async_trait;
use uuid::Uuid;

use super::{StoreError, Topic, Tries};
use crate::Envelope;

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
}

/// Disjoint counts of all undelivered messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Not yet tried.
    pub pending: u64,
    /// Waiting for a retry, behind an earlier message, or for a relay to act on a verdict.
    pub parked: u64,
    /// Waiting for an operator.
    pub dead: u64,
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
