//! The matrix itself, on real servers: its faults bite, its verdicts can fail, and it cleans up.

mod cleanup;
mod faults;
#[path = "../support/mod.rs"]
mod support;
mod verdicts;
