//! A transactional outbox and inbox.

#![warn(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod broker;
mod clock;
mod envelope;
mod failure;
pub mod store;

pub use async_trait::async_trait;

pub use self::clock::{Clock, TokioClock};
pub use self::envelope::{Envelope, InvalidMessage, Timestamp};
pub use self::failure::{Failure, FailureKind};
