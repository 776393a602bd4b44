//! The binary, run as a user would. Only the feature `servers` needs anything but SQLite.

mod dlq;
mod relay;
#[cfg(feature = "servers")]
mod servers;
mod support;
mod tables;
mod usage;
