//! Runs Stormbox's failure scenarios on real databases and brokers, with real processes.
//!
//! A [`cell`] is a database and a broker. Each scenario becomes a [`job`] for it, and each job a
//! [`run`], whose processes are [children](child) of this same program.

mod arguments;
mod cell;
mod child;
mod host;
mod job;
mod report;
mod run;
mod shop;
mod tables;
mod topics;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::Parser;
use stormbox_matrix::signals::watch_for_signals;
use stormbox_servers::Provider;

use self::arguments::{Arguments, Request};
use self::cell::Conditions;

/// More than the cores need, since ending a process or a server blocks a thread.
const WORKER_THREADS: usize = 4;

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let held = if arguments.child {
        child::main().map(|()| true)
    } else {
        match arguments.resolve() {
            Ok(request) => run_matrix(&arguments, &request),
            Err(error) => {
                eprintln!("error: {error:#}");
                return ExitCode::from(2);
            }
        }
    };
    match held.inspect_err(|error| eprintln!("error: {error:#}")) {
        Ok(true) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

fn run_matrix(arguments: &Arguments, request: &Request) -> Result<bool> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(WORKER_THREADS).enable_all().build()?;
    let cells = runtime.block_on(async {
        let conditions = Arc::new(Conditions {
            interrupted: watch_for_signals()?,
            provider: match arguments.provider {
                Some(provider) => provider,
                None => Provider::detect().await,
            },
            secure: arguments.secure,
            seed: arguments.seed,
            jobs: arguments.jobs.get(),
            out: arguments.out.clone(),
            keep: arguments.keep,
        });
        let mut reports = Vec::new();
        for (cell, scenarios) in &request.cells {
            reports.push(cell.run(scenarios, &conditions).await);
        }
        anyhow::Ok(reports)
    })?;
    // Dropping it would wait for any client that still calls a server that is gone.
    runtime.shutdown_background();

    report::print(&cells, arguments.json)?;
    if let Some(path) = &arguments.junit {
        report::write_junit(&cells, path)?;
    }
    Ok(report::all_held(&cells))
}
