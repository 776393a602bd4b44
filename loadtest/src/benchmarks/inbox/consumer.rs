//! The consumer's process: the load test's own binary, with a hidden subcommand.

use std::env;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use stormbox::sql::{Dialect, Options, SqlStore};
use stormbox::{Envelope, Failure, Handler, Inbox, async_trait};
use stormbox_matrix::on_database;
use stormbox_matrix::signals::watch_for_signals;

use super::effects::Apply;
use super::hand_written::{self, Remember};

const SUBCOMMAND: &str = "inbox-consumer";
/// Not an argument, which anyone on the machine could read.
const JOB_VARIABLE: &str = "STORMBOX_LOADTEST_CONSUMER";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Consumer {
    Stormbox,
    HandWritten,
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub consumer: Consumer,
    pub database: String,
    pub broker: String,
    /// It names the consumer's group too.
    pub topic: String,
}

impl Job {
    pub fn command(&self, program: &Path) -> Result<Command> {
        let mut command = Command::new(program);
        command.arg(SUBCOMMAND).env(JOB_VARIABLE, serde_json::to_string(self)?);
        Ok(command)
    }
}

/// If this process was started as a consumer, consumes until SIGTERM and returns how that ended.
pub fn run_if_consumer() -> Option<ExitCode> {
    let job = env::var(JOB_VARIABLE).ok().filter(|_| env::args_os().any(|it| it == SUBCOMMAND))?;
    let outcome = run(&job).inspect_err(|error| eprintln!("error: {error:#}"));
    Some(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn run(job: &str) -> Result<()> {
    let job: Job = serde_json::from_str(job).context(JOB_VARIABLE)?;
    tokio::runtime::Runtime::new()?.block_on(async { on_database!(job.database, consume(&job)) })
}

async fn consume<DB: Dialect<Connection: Apply + Remember>>(job: &Job) -> Result<()> {
    let mut signalled = watch_for_signals()?;
    let shutdown = signalled.changed();
    match job.consumer {
        Consumer::HandWritten => hand_written::consume::<DB>(job, shutdown).await,
        Consumer::Stormbox => {
            let store = SqlStore::<DB>::open(&job.database, &Options::default())?;
            let inbox = Inbox::<SqlStore<DB>>::new(store, stormbox::broker::open(&job.broker)?);
            Ok(inbox.handle(&job.topic, &job.topic, Effect).run(shutdown).await?)
        }
    }
}

struct Effect;

#[async_trait]
impl<C: Apply> Handler<C> for Effect {
    async fn handle(&self, connection: &mut C, message: &Envelope) -> Result<(), Failure> {
        Ok(connection.apply(&message.payload).await?)
    }
}
