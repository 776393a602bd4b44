//! The public API, used as an application would, on SQLite.

#![allow(clippy::disallowed_methods, reason = "an application has no need to be deterministic")]

mod attribute;
mod derive;
mod enqueueing;
mod failures;
mod first_message;
mod handlers;
#[cfg(feature = "opentelemetry")]
mod opentelemetry;
mod refusals;
mod support;
mod testing;
