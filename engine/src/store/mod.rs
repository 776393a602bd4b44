//! The seam for databases.
//!
//! A store keeps undelivered messages in two tables. The *outbox* table holds those that have not
//! been tried. The *parked* table holds those that failed, and the later messages of their keys.
//! A row that exists there is undelivered: there is no cursor and no in-progress state. Messages
//! whose time has not come wait in a *scheduled* table, and delivered ones may stay in an *archive*.
//!
//! Each topic is split into [`LANES`] lanes by a hash of the key. A relay leases a lane before it
//! delivers from it, and each write names its [`Lease`]. The write locks the lane's row and
//! compares the epoch in the same transaction, so that it cannot commit after a takeover.
//!
//! Any call may be dropped before it ends, and may still take effect after that.

mod error;
mod lane;
mod operator;
mod row;
mod scheduled;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use uuid::Uuid;

pub use self::error::{StoreError, StoreErrorKind};
pub use self::lane::{Claimed, Fence, LANES, Lease, Member, Owner, RelayId, Sighting, Topic};
pub use self::operator::{Archived, Counts, DeadLetter, DeadLetters, Selection, Verdict};
pub use self::row::{
    Admission, Arrival, Change, Completion, Confirmed, Limit, Row, RowId, Table, Tries,
};
pub use self::scheduled::{Due, Promotion, Scheduled};
use crate::Envelope;

/// The most rows that [`Store::read_pending`] is asked to pass over.
pub const LEAVING_MAX: usize = 10_000;

/// The operations of relays and inboxes. Each is one transaction, on the database's clock.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Checks that the tables exist, in the version that this code knows. A relay also calls it to
    /// learn whether the database answers, so it must ask the server each time.
    async fn verify(&self) -> Result<(), StoreError>;

    /// Records that `member` is alive for `lease` from now, and returns all live members, it
    /// included. Forgets members that have expired.
    async fn heartbeat(&self, member: &Member, lease: Duration) -> Result<Vec<Member>, StoreError>;

    /// Forgets `relay`, and releases every lane that it owns.
    async fn leave(&self, relay: RelayId) -> Result<(), StoreError>;

    /// Lists the lanes with work to do, among the topics of the given consumers (`None` for the
    /// broker's). This is the poll: it must cost next to nothing when there is no work.
    async fn survey(
        &self,
        relay: RelayId,
        consumers: &[Option<Arc<str>>],
    ) -> Result<Vec<Sighting>, StoreError>;

    /// Takes each lane that is still at the epoch in `seen` and has no live owner but `relay`,
    /// and raises its epoch by one. May pass over a lane that a write has locked.
    async fn claim(
        &self,
        relay: RelayId,
        topic: &Topic,
        seen: &[Lease],
    ) -> Result<Vec<Claimed>, StoreError>;

    /// Frees each lane that is still at the lease's epoch, and raises its epoch by one.
    async fn release(&self, topic: &Topic, leases: &[Lease]) -> Result<(), StoreError>;

    /// Reads the oldest outbox rows of `lanes`, and whether each one's key is held, from one
    /// snapshot. Here `limit.rows` is for each lane, and `limit.bytes` for all of them. What it
    /// returns of a lane is a prefix, in sequence order; lanes may be interleaved.
    ///
    /// A read of one lane passes over the rows in `leaving`, which are being sent or deleted.
    /// They are in sequence order, and at most [`LEAVING_MAX`].
    async fn read_pending(
        &self,
        topic: &Topic,
        lanes: &[u8],
        leaving: &[RowId],
        limit: Limit,
    ) -> Result<Vec<Row>, StoreError>;

    /// Reads, from one snapshot, the parked rows of `lane` that can go now: each due row with no
    /// lower sequence parked under its key, and the unbroken line of waiting rows behind it.
    /// What it returns of a key is a prefix, in sequence order; keys may be interleaved. When the
    /// limit cuts in, the rows that have been due longest come first.
    async fn read_due(&self, topic: &Topic, lane: u8, limit: Limit)
    -> Result<Vec<Row>, StoreError>;

    /// Deletes exactly these outbox rows, which the broker has confirmed, and returns one fence for
    /// each lease. Safe to repeat. It need not be durable, since losing it only repeats messages.
    async fn remove_if_leased(
        &self,
        topic: &Topic,
        confirmed: &[Confirmed],
    ) -> Result<Vec<Fence>, StoreError>;

    /// Applies `changes` to exactly the rows that they name, passing over any that is gone. Then,
    /// for each key touched, makes its lowest parked row due now if that row is waiting.
    ///
    /// It locks the lane's row exclusively. Otherwise one write could delete a key's head while
    /// another adds a follower, and neither would make that follower due.
    async fn revise_if_leased(
        &self,
        topic: &Topic,
        lease: Lease,
        changes: &[Change],
    ) -> Result<Fence, StoreError>;

    /// Records the arrivals' ids for `topic.consumer`, and then appends to `topic`, in order, those
    /// that are new. Waits for any open transaction that has recorded one of the ids. The ids in one
    /// call are distinct.
    ///
    /// An id is stamped with the later of now and the message's `enqueued_at`. A new message whose
    /// `enqueued_at` is at or before the consumer's purge horizon, read after the ids are recorded,
    /// is appended with the defect [`Arrival::TOO_OLD`].
    async fn admit(
        &self,
        topic: &Topic,
        arrivals: &[Arrival],
    ) -> Result<Vec<Admission>, StoreError>;

    /// Counts the outbox rows of `topic`, stopping at `at_most`.
    async fn backlog(&self, topic: &Topic, at_most: usize) -> Result<usize, StoreError>;

    /// Deletes up to `at_most` of the consumer's ids that are stamped more than `retention` ago,
    /// raises its purge horizon to the latest stamp among them, and returns how many went.
    async fn purge_ids(
        &self,
        consumer: &str,
        retention: Duration,
        at_most: usize,
    ) -> Result<usize, StoreError>;

    /// Takes the scheduled messages that are due, earliest first and then by id, and enqueues each
    /// for its destinations as [`Transactional`] would now. It needs no lease, and passes over any
    /// that another transaction has locked. With none due it must cost next to nothing.
    async fn promote_due(&self, limit: Limit) -> Result<Promotion, StoreError>;

    /// Deletes archived messages that are past their retention. Returns `at_most` if there may be
    /// more of them, and otherwise less.
    async fn purge_archive(&self, at_most: usize) -> Result<usize, StoreError>;
}

/// A store that works inside the application's own transactions.
#[async_trait]
pub trait Transactional: Store {
    /// What the application runs its statements on.
    type Connection: Send + 'static;

    /// Inserts `messages` for the broker, in order, in the transaction open on `connection`.
    async fn enqueue(
        &self,
        connection: &mut Self::Connection,
        messages: &[Envelope],
    ) -> Result<(), StoreError>;

    /// Records each message's id for the consumer beside it, as [`record_ids`](Self::record_ids)
    /// does, and appends those that are new to that consumer's local topic, in order.
    async fn enqueue_local(
        &self,
        connection: &mut Self::Connection,
        messages: &[(&str, &Envelope)],
    ) -> Result<(), StoreError>;

    /// Records `ids` for `consumer`, stamped now, and says of each whether it is new; of two that
    /// are equal, only the first can be. Waits for any open transaction that has recorded one.
    ///
    /// It is refused outside a transaction, where an id could be kept without its effect.
    async fn record_ids(
        &self,
        connection: &mut Self::Connection,
        consumer: &str,
        ids: &[Uuid],
    ) -> Result<Vec<bool>, StoreError>;

    /// Adds to the scheduled table. It is refused if that has a message with the same id.
    async fn schedule(
        &self,
        connection: &mut Self::Connection,
        scheduled: &Scheduled,
    ) -> Result<(), StoreError>;

    /// Deletes a scheduled message, and says whether it was there. Waits for a promotion that has
    /// locked it.
    async fn cancel(&self, connection: &mut Self::Connection, id: Uuid)
    -> Result<bool, StoreError>;

    /// Opens the transaction in which a handler runs. The server should end it if it stays idle
    /// for longer than `idle_max`, so that a frozen process does not keep its locks.
    async fn begin(
        &self,
        idle_max: Duration,
    ) -> Result<Box<dyn Transaction<Self::Connection>>, StoreError>;
}

/// A handler's transaction. Dropping it, at any point, abandons it.
#[async_trait]
pub trait Transaction<C>: Send {
    /// The connection to lend to the handler.
    fn connection(&mut self) -> &mut C;

    /// Applies `deliveries`, each [of which](Change::is_delivery) deletes a row, and commits. It
    /// rolls back instead unless the lease holds, all the rows were there, and the transaction is
    /// still the one that was begun.
    ///
    /// The error is [`Refused`](StoreErrorKind::Refused) if the handler's own work cannot commit.
    async fn commit_if_leased(
        self: Box<Self>,
        topic: &Topic,
        lease: Lease,
        deliveries: &[Change],
    ) -> Result<Completion, StoreError>;

    /// Commits a transaction that completes no row, if it is still the one that was begun.
    async fn commit(self: Box<Self>) -> Result<(), StoreError>;

    /// Rolls back. An error shows that the connection was lost, which is not the handler's fault.
    async fn rollback(self: Box<Self>) -> Result<(), StoreError>;
}
