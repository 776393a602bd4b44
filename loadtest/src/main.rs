//! `cargo loadtest`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use stormbox_loadtest::arguments::Arguments;
use stormbox_loadtest::plan::Benchmark;
use stormbox_loadtest::site::{Settings, Site};
use stormbox_loadtest::subjects::publisher;
use stormbox_loadtest::{benchmarks, plan, report, runner};

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let (chosen, settings) = match resolve(&arguments) {
        Ok(request) => request,
        Err(error) => {
            eprintln!("error: {error:#}");
            return ExitCode::from(2);
        }
    };
    match run(&arguments, &chosen, settings).inspect_err(|error| eprintln!("error: {error:#}")) {
        Ok(true) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

fn resolve(arguments: &Arguments) -> Result<(Vec<Benchmark>, Settings)> {
    let all = benchmarks::all(arguments.size());
    Ok((plan::select(all, &arguments.names, &arguments.subject)?, arguments.settings()?))
}

/// Whether every run gave its figures.
fn run(arguments: &Arguments, chosen: &[Benchmark], settings: Settings) -> Result<bool> {
    if arguments.list {
        print!("{}", plan::listing(chosen));
        return Ok(true);
    }
    let runtime = tokio::runtime::Runtime::new()?;
    if arguments.publisher {
        return runtime.block_on(publisher::main()).map(|()| true);
    }
    let results = runtime.block_on(async {
        let site = Site::new(settings);
        runner::run(chosen, arguments.runs(), &site).await
    })?;
    // Dropping it would wait for any client that still calls a server that is gone.
    runtime.shutdown_background();
    report::write(&results, &arguments.out, arguments.json)?;
    Ok(results.is_complete())
}
