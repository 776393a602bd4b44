//! The public API, used as an application would, on SQLite.

#![allow(clippy::disallowed_methods, reason = "an application has no need to be deterministic")]

mod attribute;
mod derive;
mod enqueueing;
mod failures;
mod first_message;
mod handlers;
mod refusals;
mod support;
mod testing;
