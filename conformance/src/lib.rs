//! The suites that every Stormbox store and broker must pass, the simulator's models included.

#![warn(missing_docs)]

pub mod broker;
pub mod store;

use futures_util::future::BoxFuture;

/// One check of a back end. It panics if the back end breaks its contract.
pub struct Case<Fixture> {
    /// The behaviour that it checks.
    pub name: &'static str,
    /// Runs it, on a fixture that no other case has used.
    pub run: fn(Fixture) -> BoxFuture<'static, ()>,
}
