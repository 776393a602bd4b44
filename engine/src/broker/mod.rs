//! The seam for message brokers.

#[cfg(any(feature = "kafka", feature = "rabbitmq"))]
mod adapter;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(any(feature = "kafka", feature = "rabbitmq"))]
mod open;
#[cfg(feature = "rabbitmq")]
pub mod rabbitmq;
mod router;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

#[cfg(any(feature = "kafka", feature = "rabbitmq"))]
pub use self::open::{ConfigError, open};
pub use self::router::by_topic;
use crate::store::Limit;
use crate::{Envelope, Failure};

/// The headers that Stormbox adds to a message.
pub mod header {
    /// The message's id, as hyphenated text.
    pub const ID: &str = "id";
    /// The message's kind.
    pub const KIND: &str = "kind";
    /// The message's key, on a broker with no field for one.
    pub const KEY: &str = "key";
    /// [`Envelope::enqueued_at`](crate::Envelope::enqueued_at), in decimal. No copy of the
    /// message is older, so an inbox can tell whether it may have purged the id.
    pub const ENQUEUED_AT: &str = "stormbox-enqueued-at";

    /// `CC` and `BCC` add routing keys on RabbitMQ.
    pub(crate) const RESERVED: [&str; 6] = [ID, KIND, KEY, ENQUEUED_AT, "CC", "BCC"];
}

/// Messages that must land in this order: those of one key, or one message with no key.
pub type Run<'a> = &'a [&'a Envelope];

/// How far a [`Run`] got.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RunOutcome {
    /// How many messages, from the first, the broker has confirmed.
    pub confirmed: usize,
    /// Why the next one was not. `None` if there is no next one, or if it was never sent.
    pub failure: Option<Failure>,
    /// Where the confirmed messages are, from the first, as far as the broker has said.
    pub positions: Vec<Position>,
}

impl RunOutcome {
    /// An outcome with no positions.
    pub fn new(confirmed: usize, failure: Option<Failure>) -> Self {
        Self { confirmed, failure, positions: Vec::new() }
    }
}

/// Where a message is in its topic, on a broker that keeps a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// Its partition.
    pub partition: i32,
    /// Its offset there.
    pub offset: i64,
}

/// A message broker. It connects when first used and again after any outage, and it creates nothing
/// that holds or routes messages. Any call may be dropped before it ends.
#[async_trait]
pub trait Broker: Send + Sync + 'static {
    /// Asks the broker, without publishing, whether it could take messages for `topic` now.
    /// A name that it could never accept is [`Reject`](crate::FailureKind::Reject).
    async fn probe(&self, topic: &str) -> Result<(), Failure>;

    /// Publishes `runs` side by side, and returns one outcome for each.
    ///
    /// Whatever lands of a run, now or later, is a prefix of it. A message is blamed (`Retry`,
    /// `Reject`) only for its own refusal, never for a neighbour's. Nothing new is sent once
    /// `patience` has passed, and a message with no answer for that long is `Unknown`, so the
    /// call ends within twice `patience`. Calls run concurrently, each with keys of its own.
    async fn publish(&self, topic: &str, runs: &[Run<'_>], patience: Duration) -> Vec<RunOutcome>;

    /// Joins the instances of `consumer` in reading `topic`, from its oldest unacknowledged message.
    async fn subscribe(
        &self,
        consumer: &str,
        topic: &str,
    ) -> Result<Box<dyn Subscription>, Failure>;
}

/// One instance's share of a topic. After an error the inbox drops it and subscribes again.
/// Whatever it has not acknowledged is then delivered again, ahead of later messages of its key.
#[async_trait]
pub trait Subscription: Send {
    /// Waits for at least one message, and returns those at hand in the broker's order.
    async fn receive(&mut self, limit: Limit) -> Result<Vec<Incoming>, Failure>;

    /// Acknowledges all that [`receive`](Self::receive) has returned.
    async fn acknowledge(&mut self) -> Result<(), Failure>;

    /// Sees acknowledgements through and leaves, so that another instance takes over at once.
    async fn close(self: Box<Self>);
}

/// A message as a broker delivered it, from any producer.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Incoming {
    /// The ordering key.
    pub key: Option<Bytes>,
    /// Names and values. A broker with fields of its own for the id and the kind gives them here,
    /// as [`header::ID`] and [`header::KIND`]. A null value is empty.
    pub headers: Vec<(Bytes, Bytes)>,
    /// The body. A null one is empty.
    pub payload: Bytes,
}
