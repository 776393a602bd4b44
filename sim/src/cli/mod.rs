//! The command line.

mod check;
mod explore;
mod known_bad;
mod output;
mod replay;
mod run;

use std::io::{ErrorKind, Write};
use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Args, Parser, Subcommand};
use stormbox_scenarios::catalog;

use crate::{Case, RuntimeKind};

/// Crashes, partitions and races the Stormbox engine, and replays any failure from its seed.
///
/// The exit status is 0 if all held, 1 if a promise broke, and 2 for bad usage or input.
#[derive(Parser)]
#[command(bin_name = "cargo sim", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the shipped scenarios
    List,
    /// Print a shipped scenario's file, to copy and edit
    Show {
        /// The scenario's name
        name: String,
    },
    /// Run scenarios over many seeds
    Run(run::Run),
    /// Run one seed again
    Replay(replay::Replay),
    /// Check that each known-bad design is caught
    KnownBad(known_bad::KnownBad),
    /// Try every fault at every seam of a small scenario, singly and in pairs
    Explore(explore::Explore),
    /// Judge a history from any system
    Check(check::Check),
}

#[derive(Args)]
struct Simulation {
    /// The runtime to simulate on
    #[arg(long, value_enum, default_value_t = RuntimeKind::FASTEST)]
    runtime: RuntimeKind,
    /// End with one line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
struct Parallel {
    /// How many runs at once [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

/// Whether all held.
type Held = bool;

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let out = &mut std::io::stdout().lock();
    let result = match Arguments::parse().command {
        Command::List => list(out),
        Command::Show { name } => show(out, &name),
        Command::Run(command) => command.execute(out),
        Command::Replay(command) => command.execute(out),
        Command::KnownBad(command) => command.execute(out),
        Command::Explore(command) => command.execute(out),
        Command::Check(command) => command.execute(out),
    };
    match result {
        Ok(held) => ExitCode::from(u8::from(!held)),
        Err(error) => {
            if error
                .downcast_ref::<std::io::Error>()
                .is_none_or(|it| it.kind() != ErrorKind::BrokenPipe)
            {
                eprintln!("error: {error:#}");
            }
            ExitCode::from(2)
        }
    }
}

fn list(out: &mut dyn Write) -> Result<Held> {
    let all = catalog::all()?;
    let width = all.iter().map(|(name, _)| name.len()).max().unwrap_or_default();
    for (name, scenario) in all {
        let breaks = scenario.expect.broken.map(|promise| format!(" It breaks {promise}."));
        writeln!(out, "{name:width$}  {}{}", scenario.about, breaks.unwrap_or_default())?;
    }
    Ok(true)
}

fn show(out: &mut dyn Write, name: &str) -> Result<Held> {
    let text = catalog::texts().into_iter().find(|&(shipped, _)| shipped == name);
    let (_, text) = text
        .ok_or_else(|| anyhow::anyhow!("no scenario is called {name:?}; see `cargo sim list`"))?;
    write!(out, "{text}")?;
    Ok(true)
}

fn find(name: &str) -> Result<Case> {
    Ok(Case { name: name.into(), scenario: catalog::find(name)? })
}

impl Simulation {
    fn runtime(&self) -> Result<RuntimeKind> {
        ensure!(
            self.runtime.is_built(),
            "this build has no madsim, which needs `--cfg madsim`. `cargo sim` sets that flag, \
             unless RUSTFLAGS is set and so overrides it"
        );
        Ok(self.runtime)
    }
}

impl Parallel {
    fn jobs(&self) -> Result<NonZeroUsize> {
        Ok(self.jobs.map_or_else(std::thread::available_parallelism, Ok)?)
    }
}
