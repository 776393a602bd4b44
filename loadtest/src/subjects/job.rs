//! The subjects that are this same program, in a process of its own.

use std::env;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use stormbox_matrix::on_database;
use stormbox_matrix::signals::watch_for_signals;

use super::publisher::Publisher;
use super::relay::LinkedRelay;
use crate::benchmarks::inbox::consumer::{Consumer, consume};

const SUBCOMMAND: &str = "be-a-subject";
/// Not an argument, which anyone on the machine could read.
const VARIABLE: &str = "STORMBOX_LOADTEST_JOB";

#[derive(Serialize, Deserialize)]
pub enum Job {
    Publish(Publisher),
    Relay(LinkedRelay),
    Consume(Consumer),
}

impl Job {
    /// `program` is the load test's binary.
    pub fn command(&self, program: &Path) -> Result<Command> {
        let mut command = Command::new(program);
        command.arg(SUBCOMMAND).env(VARIABLE, serde_json::to_string(self)?);
        Ok(command)
    }

    async fn run(self) -> Result<()> {
        let mut signalled = watch_for_signals()?;
        let shutdown = signalled.changed();
        match self {
            Self::Publish(publisher) => publisher.run(shutdown).await,
            Self::Relay(relay) => relay.run(shutdown).await,
            Self::Consume(it) => on_database!(it.database, consume(&it, shutdown)),
        }
    }
}

/// If this process was given a job, does it until SIGTERM and returns how that ended.
pub fn run_if_given() -> Option<ExitCode> {
    let job = env::var(VARIABLE).ok().filter(|_| env::args_os().any(|it| it == SUBCOMMAND))?;
    let outcome = run(&job).inspect_err(|error| eprintln!("error: {error:#}"));
    Some(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn run(job: &str) -> Result<()> {
    let job: Job = serde_json::from_str(job).context(VARIABLE)?;
    tokio::runtime::Runtime::new()?.block_on(job.run())
}
