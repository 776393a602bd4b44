//! What a process asks of the world that runs it.

use std::time::Duration;

use crate::history::What;
use crate::{Mishap, Visit};

/// A process's line to whoever runs the scenario.
pub trait Stage: Send + Sync + 'static {
    /// The true time since the run began.
    fn now(&self) -> Duration;

    /// Adds to the history, before the process goes on.
    fn record(&self, what: What);

    /// Asks the [`Director`](crate::Director), and begins each fault that fires. If one of them kills
    /// or freezes the process, that takes hold by its next `await` at the latest.
    fn visit(&self, visit: Visit) -> Vec<Mishap>;

    /// Says that this ledger service has no transfer left to make.
    fn transfers_done(&self);
}
