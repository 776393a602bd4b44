//! Designs that are known to be wrong. The checkers must catch each one: that is their test.
//!
//! None touches the engine. Each is a workload, or a wrapper around a store or a broker.

mod broker;
mod saga;
mod store;

use serde::{Deserialize, Serialize};

pub(crate) use self::broker::FlawedBroker;
pub(crate) use self::saga::FlawedRows;
pub(crate) use self::store::FlawedStore;

/// A mistake that outboxes and inboxes have made.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumMessage,
    strum::EnumString,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Design {
    /// Commits, and then publishes.
    DualWrite,
    /// Publishes, and then commits.
    PublishFirst,
    /// Exits at a stop without finishing its batch.
    ExitsMidBatch,

    /// Enqueues on a connection of its own.
    EnqueuesApart,
    /// A handler enqueues on a connection of its own.
    HandlerEnqueuesApart,
    /// Reads only past the highest sequence that it has sent.
    IdCursor,
    /// While a batch is being deleted, reads only past its end.
    SkipsToLastSent,
    /// Deletes all up to the highest sequence that it has sent.
    RangeDelete,
    /// Deletes rows as it reads them.
    DeletesBeforeSending,
    /// Its cleanup deletes old rows that are still pending.
    CleansUpPending,
    /// Deletes a message that is out of attempts.
    DropsDeadLetters,
    /// Writes without checking its lease.
    NoFence,
    /// Its leases never end.
    EternalLease,
    /// Orders by the UUIDv7, which follows a clock.
    OrdersByClock,
    /// Goes on with a key whose earlier message is parked.
    PassesParkedHead,
    /// Leaves the followers of a parked message at the head of the queue.
    BlockedRowsFillBatch,
    /// Counts a takeover as a failed attempt.
    TakeoverSpendsAttempt,
    /// Retries a failed message at once.
    RetriesAtOnce,
    /// Sends a batch again when its delete meets a deadlock.
    ResendsAfterDeadlock,
    /// Reads the whole backlog into memory.
    ReadsEverything,
    /// Its inbox remembers no id.
    NoDeduplication,
    /// Commits a handler's effect, and then marks the message done.
    SplitCommit,
    /// Commits what a failed handler wrote.
    CommitsFailedAttempt,
    /// Never removes old ids.
    NeverPurges,
    /// Rounds a delay down to whole seconds.
    PromotesEarly,
    /// Says that it has cancelled a message that is on its way.
    CancelAlwaysSucceeds,
    /// Stores an event for only the first of its listeners.
    OneCopyForAllListeners,
    /// Archives nothing that was delivered from the parked table.
    ArchiveLosesRetried,
    /// Lets a key go on past a dead letter, whatever its topic says.
    PassesDeadLetters,
    /// Records an id on a connection of its own, ahead of the effect.
    ChecksIdsApart,

    /// Counts a message as sent once the client has buffered it.
    AckBeforeConfirm,
    /// Counts a send with no answer as sent.
    TimeoutIsSuccess,
    /// Counts a returned or nacked message as sent.
    IgnoresReturns,
    /// Takes one confirmation for the whole batch's.
    OneResultPerBatch,
    /// Sends a key's next message past a refused one.
    PipelinesPastRefusal,
    /// Counts an outage against each message.
    OutageSpendsAttempts,
    /// Counts a timeout against the message.
    TimeoutSpendsAttempts,
    /// Blames a whole batch for one message's refusal.
    BlamesWholeBatch,
    /// Stops a topic at a message that fails.
    PoisonStopsTopic,
    /// Stops every topic while one is unavailable.
    OneBreakerForAll,
    /// Keeps a connection that has failed.
    NeverReconnects,
    /// Tries again with no pause during an outage.
    NoBackoff,
    /// Leaves the headers behind.
    DropsHeaders,
    /// Carries the payload as text.
    PayloadAsText,
    /// Acknowledges a message as it receives it.
    AutoAcknowledge,
    /// Takes a received batch in any order.
    UnorderedIntake,

    /// Its saga keeps a payment that comes after the timeout.
    NoLateRefund,
    /// Its saga reserves stock for an order whose cancellation came first.
    ForgetsCancellation,
    /// Its saga lets a timeout undo a completed order.
    TimeoutAlwaysWins,
}

impl Design {
    /// The ledger service publishes by itself.
    pub fn has_no_outbox(self) -> bool {
        matches!(self, Self::DualWrite | Self::PublishFirst)
    }

    /// The mistake is in the order saga, so only that saga's audit can catch it.
    pub fn is_of_saga(self) -> bool {
        matches!(self, Self::NoLateRefund | Self::ForgetsCancellation | Self::TimeoutAlwaysWins)
    }

    /// The mistake, in a sentence.
    pub fn about(self) -> &'static str {
        strum::EnumMessage::get_documentation(&self).unwrap_or_default()
    }
}
