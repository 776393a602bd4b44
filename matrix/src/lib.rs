//! What the matrix shares with the load tests.

pub mod backend;
pub mod script;
pub mod signals;
