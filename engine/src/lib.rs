//! A transactional outbox and inbox.
//!
//! An [`Outbox`] writes a [`Message`] in your own transaction. A [`Relay`] publishes it to a
//! broker, and an [`Inbox`] gives it to a [`Handler`], whose effect commits once.
//!
//! An outbox can also [route](Outbox::with_route) a message to listeners in its own database, or
//! [schedule](Outbox::schedule) it. [`SeenIds`] is the inbox's check alone, and [`testing`] runs
//! handlers with no broker. The repository's `docs/guide.md` goes through it all.
//!
//! The stores are in `sql`, behind the features `postgres`, `mysql` and `sqlite`, and the brokers
//! in [`broker`], behind `kafka` and `rabbitmq`. With `opentelemetry`, a handler's span continues
//! the trace in which its message was enqueued.

#![warn(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod broker;
mod clock;
mod envelope;
mod environment;
mod error;
mod failure;
mod inbox;
mod lock;
mod message;
mod outbox;
mod quota;
mod relay;
mod routing;
mod settings;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub mod sql;
pub mod store;
pub mod testing;
mod trace;

pub use async_trait::async_trait;
pub use bytes::Bytes;
/// Implements [`Message`](trait@Message) for a struct or an enum.
///
/// `#[message(topic = "..", kind = "..")]` is required, and may add `codec = SomeCodec`. `#[key]`
/// marks the field whose `Display` text is the key; it may be an `Option`. In an enum, either
/// every variant has one or none does.
///
/// ```
/// # use serde::{Deserialize, Serialize};
/// # use stormbox::Message;
/// #[derive(Serialize, Deserialize, Message)]
/// #[message(topic = "orders", kind = "order.changed")]
/// enum Order {
///     Placed { #[key] order: u64, cents: i64 },
///     Cancelled(#[key] Option<u64>),
/// }
///
/// assert_eq!(Order::Placed { order: 7, cents: 250 }.key().as_deref(), Some("7"));
/// assert_eq!(Order::Cancelled(None).key(), None);
/// ```
///
/// The default codec needs both of serde's traits:
///
/// ```compile_fail,E0277
/// #[derive(serde::Serialize, stormbox::Message)]
/// #[message(topic = "orders", kind = "order.placed")]
/// struct Placed;
/// ```
///
/// And a key needs `Display`:
///
/// ```compile_fail,E0277
/// #[derive(serde::Serialize, serde::Deserialize, stormbox::Message)]
/// #[message(topic = "orders", kind = "order.placed")]
/// struct Placed(#[key] Vec<u8>);
/// ```
pub use stormbox_macros::Message;
/// Enqueues an `async fn`'s `Ok` value in that function's transaction, and returns it too.
///
/// It takes an expression for the [`Outbox`], and the name of the parameter that borrows the
/// transaction. The function's error must convert from [`Error`]. An `Err` enqueues nothing.
/// It does not work inside `#[async_trait]`.
///
/// ```
/// # use stormbox::{Error, Message, Outbox, store::Transactional};
/// # #[derive(serde::Serialize, serde::Deserialize, Message)]
/// # #[message(topic = "orders", kind = "order.placed")]
/// # struct Placed { order: u64 }
/// #[stormbox::enqueue(outbox, tx)]
/// async fn place<S: Transactional>(outbox: &Outbox<S>, tx: &mut S::Connection) -> Result<Placed, Error> {
///     Ok(Placed { order: 7 })
/// }
/// ```
///
/// The value must be a message:
///
/// ```compile_fail,E0277
/// # use stormbox::{Error, Outbox, store::Transactional};
/// #[stormbox::enqueue(outbox, tx)]
/// async fn place<S: Transactional>(outbox: &Outbox<S>, tx: &mut S::Connection) -> Result<u64, Error> {
///     Ok(7)
/// }
/// ```
pub use stormbox_macros::enqueue;
pub use uuid::Uuid;

pub use self::clock::{Clock, TokioClock};
pub use self::envelope::{Envelope, InvalidMessage, Timestamp};
pub use self::error::{BoxError, Error};
pub use self::failure::{Failure, FailureKind};
pub use self::inbox::{Handler, Inbox, Payload, Received, SeenIds};
pub use self::message::{Codec, IntoEnvelope, Json, Message};
pub use self::outbox::{EnqueueOk, Outbox};
pub use self::relay::Relay;
pub use self::routing::To;
pub use self::settings::{InvalidSetting, Settings, TopicSettings};
pub use self::store::Due;

#[cfg(all(doctest, feature = "sqlite", feature = "postgres", feature = "kafka"))]
#[doc = include_str!("../../docs/guide.md")]
struct Manual;
