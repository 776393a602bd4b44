//! What a test of Stormbox is, in any world.
//!
//! A [`Scenario`] and a seed give a [`Plan`]. A world, simulated or real, runs the plan's
//! [processes](process) and does to them what the [`Director`] says. That leaves a [`history`],
//! from which alone the [`Judge`] tells whether the promises held.

#![warn(missing_docs)]

pub mod bank;
mod director;
mod draw;
mod file;
pub mod history;
pub mod judge;
mod known_bad;
mod plan;
pub mod process;
mod rules;
pub mod saga;
mod seams;
pub mod shop;
mod stage;
mod typed;

pub use self::director::{Cue, Director, Mishap, Strike, Visit};
pub use self::file::{
    BrokerKind, Cancel, Consumption, Direction, Draw, Ending, Expect, Fault, FaultFamily,
    FaultKind, Features, FileError, Flaw, Moment, Operation, OperatorPolicy, Process, Processes,
    Role, Scenario, Seam, Server, Target, Transfer, catalog,
};
pub use self::judge::{Judge, Promise};
pub use self::known_bad::Design;
pub use self::plan::Plan;

/// A short text that is cheap to copy.
pub type Name = smol_str::SmolStr;
