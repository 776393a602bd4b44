//! A transactional outbox and inbox.

#![warn(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod broker;
mod clock;
mod envelope;
mod environment;
mod error;
mod failure;
mod inbox;
mod outbox;
mod quota;
mod relay;
mod settings;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub mod sql;
pub mod store;

pub use async_trait::async_trait;

pub use self::clock::{Clock, TokioClock};
pub use self::envelope::{Envelope, InvalidMessage, Timestamp};
pub use self::error::Error;
pub use self::failure::{Failure, FailureKind};
pub use self::inbox::{Handler, Inbox};
pub use self::outbox::Outbox;
pub use self::relay::Relay;
pub use self::settings::{InvalidSetting, Settings};

#[cfg(all(doctest, feature = "postgres", feature = "kafka"))]
#[doc = include_str!("../../docs/library.md")]
struct Manual;
