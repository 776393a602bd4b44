//! `cargo loadtest`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use stormbox_loadtest::arguments::Arguments;
use stormbox_loadtest::plan::Benchmark;
use stormbox_loadtest::site::{Settings, Site};
use stormbox_loadtest::subjects::job;
use stormbox_loadtest::{benchmarks, plan, report, runner};

fn main() -> ExitCode {
    if let Some(status) = job::run_if_given() {
        return status;
    }
    let arguments = Arguments::parse();
    let (chosen, settings, saved) = match resolve(&arguments) {
        Ok(request) => request,
        Err(error) => {
            eprintln!("error: {error:#}");
            return ExitCode::from(2);
        }
    };
    let outcome = match saved {
        Some(saved) => saved.show(&arguments.out, arguments.json).map(|()| saved.is_complete()),
        None => run(&arguments, &chosen, settings),
    };
    match outcome.inspect_err(|error| eprintln!("error: {error:#}")) {
        Ok(true) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

fn resolve(arguments: &Arguments) -> Result<(Vec<Benchmark>, Settings, Option<report::Report>)> {
    let all = benchmarks::all(arguments.size());
    let saved = (!arguments.report.is_empty()).then(|| report::read(&arguments.report));
    let chosen = plan::select(all, &arguments.names, &arguments.subject)?;
    Ok((chosen, arguments.settings()?, saved.transpose()?))
}

/// Whether every run gave its figures.
fn run(arguments: &Arguments, chosen: &[Benchmark], settings: Settings) -> Result<bool> {
    if arguments.list {
        print!("{}", plan::listing(chosen));
        return Ok(true);
    }
    let runtime = tokio::runtime::Runtime::new()?;
    let results = runtime.block_on(async {
        let site = Site::new(settings);
        runner::run(chosen, arguments.runs(), &site, &arguments.out).await
    })?;
    // Dropping it would wait for any client that still calls a server that is gone.
    runtime.shutdown_background();
    report::write(&results, &arguments.out, arguments.json)?;
    if arguments.size().pick(false, true) {
        eprintln!("With --tiny the figures and the verdicts mean nothing.");
    }
    Ok(results.is_complete())
}
