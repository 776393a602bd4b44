//! The `stormbox` binary.

mod database;
mod dlq;
mod migrate;
mod output;
mod relay;
mod status;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use self::output::Output;

/// A transactional outbox: its tables, its relay and its dead letters.
#[derive(Parser)]
#[command(name = "stormbox", version, after_help = EXIT_STATUS)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print the result, or the error, as one JSON object
    #[arg(long, global = true)]
    json: bool,
}

const EXIT_STATUS: &str = "Exit status: 0 done, 1 the work failed, 2 bad usage or input.";

#[derive(Subcommand)]
enum Command {
    /// Create Stormbox's tables, or bring them up to date
    Migrate(migrate::Migrate),
    /// Publish the outbox to a broker, until SIGTERM or SIGINT
    Relay(relay::Relay),
    /// Count the undelivered messages
    Status(status::Status),
    /// List, show, replay or discard dead letters
    Dlq(dlq::Dlq),
}

/// An error in what the user typed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadInput(String);

impl BadInput {
    fn new(reason: impl ToString) -> Self {
        Self(reason.to_string())
    }
}

fn main() -> ExitCode {
    let Arguments { command, json } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            eprint!("{}", without_urls(error.to_string()));
            return ExitCode::from(2);
        }
    };
    let output = Output { json };
    let Err(error) = run(command, output) else { return ExitCode::SUCCESS };
    output.error(&error);
    ExitCode::from(if error.is::<BadInput>() { 2 } else { 1 })
}

fn run(command: Command, output: Output) -> anyhow::Result<()> {
    // The brokers' clients have threads of their own. More here would only pass work around.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Migrate(migrate) => migrate.run(output).await,
            Command::Relay(relay) => relay.run(output).await,
            Command::Status(status) => status.run(output).await,
            Command::Dlq(dlq) => dlq.run(output).await,
        }
    });
    // Dropping it would wait for any lookup that an outage has blocked.
    runtime.shutdown_background();
    result
}

/// clap quotes an argument that it cannot place, and a URL may hold a password.
fn without_urls(mut text: String) -> String {
    for argument in std::env::args_os() {
        if let Some((_, rest)) = argument.to_string_lossy().split_once("://") {
            text = text.replace(&format!("://{rest}"), "://...");
        }
    }
    text
}
