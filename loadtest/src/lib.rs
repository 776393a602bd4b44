//! Measures Stormbox beside its peers, on real databases and brokers.
//!
//! Each of the [`benchmarks`] is a [`plan`] of cases and subjects. The [`runner`] alternates a
//! case's subjects on a [`site`], and hands their [`results`] to the [`report`].
//! Where the [`subjects`] are relays, a [`watch`] follows each run and a [`witness`] judges it.

pub mod arguments;
pub mod benchmarks;
pub mod linked;
pub mod messages;
pub mod plan;
pub mod report;
pub mod results;
pub mod runner;
pub mod site;
pub mod subjects;
pub mod usage;
pub mod watch;
pub mod witness;
