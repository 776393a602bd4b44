//! Runs a scenario on simulated time, network, database and broker, and replays it from its seed.
//!
//! ```
//! use stormbox_scenarios::catalog;
//! use stormbox_sim::{RuntimeKind, run};
//!
//! let plan = catalog::find("crash-mid-publish")?.plan(7);
//! let outcome = run(&plan, 7, RuntimeKind::Turmoil);
//! assert_eq!(outcome.failure, None);
//! assert_eq!(outcome.trace_hash, run(&plan, 7, RuntimeKind::Turmoil).trace_hash);
//! # Ok::<(), stormbox_scenarios::FileError>(())
//! ```

#![warn(missing_docs)]

pub mod cli;
mod explore;
mod model;
mod parallel;
mod report;
mod run;
mod runtime;
mod shrink;
mod sweep;
mod world;

pub use self::model::{DatabaseClient, Models, with_models};
pub use self::report::Report;
pub use self::run::{Broken, Failure, Outcome, run};
pub use self::runtime::RuntimeKind;
pub use self::shrink::{Shrunk, shrink};
pub use self::sweep::{Case, Summary, Sweep};
