//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use stormbox_matrix::backend::Backend;
use stormbox_scenarios::Server;

use crate::plan::Size;
use crate::site::Settings;

/// Measures Stormbox beside its peers, on real databases and brokers.
#[derive(clap::Parser)]
#[command(name = "cargo loadtest", bin_name = "cargo loadtest", after_help = AFTER_HELP)]
pub struct Arguments {
    /// What to run, with whatever its targets compare it to [default: everything]
    #[arg(value_name = "NAME[/CASE]")]
    pub names: Vec<String>,
    /// Run only these subjects, such as stormbox
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub subject: Vec<String>,
    /// How often to run each subject [default: 3]
    #[arg(long, value_name = "N")]
    runs: Option<NonZeroUsize>,
    /// The usual backlog, with which all other counts scale [default: 3000000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1_000..=1_000_000_000))]
    rows: Option<u64>,
    /// How long the soak lasts [default: 10m]
    #[arg(long = "for", value_name = "TIME", value_parser = soak_duration)]
    soak: Option<Duration>,
    /// Run everything once on a tiny input, which shows only that it works
    #[arg(long)]
    tiny: bool,
    /// List the benchmarks, their cases and their subjects
    #[arg(long)]
    pub list: bool,
    /// Run nothing, and draw the tables and plots again from these results.json files
    #[arg(long, value_name = "FILE", num_args = 1.., conflicts_with_all = ["names", "subject", "list"])]
    pub report: Vec<PathBuf>,
    /// The binary to measure [default: a release build of this checkout]
    #[arg(long, value_name = "PATH")]
    stormbox: Option<PathBuf>,
    /// Use your own PostgreSQL or MySQL, on which each run creates and drops a database
    #[arg(long, value_name = "URL")]
    database: Vec<String>,
    /// Use your own Kafka or RabbitMQ, on which each run creates and deletes topics
    #[arg(long, value_name = "URL")]
    broker: Vec<String>,
    /// Where the results, the plots and the subjects' logs go
    #[arg(long, value_name = "FOLDER", default_value = "target/stormbox/loadtest")]
    pub out: PathBuf,
    /// End with the results as one JSON object
    #[arg(long)]
    pub json: bool,
}

const AFTER_HELP: &str =
    "Exit status: 0 every run gave its figures, whether or not they met their targets;
1 a message was lost, repeated or reordered, or something did not run; 2 bad usage or input.";

fn soak_duration(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!((1..=86_400).contains(&duration.as_secs()), "expected 1s to 24h");
    Ok(duration)
}

impl Arguments {
    pub fn size(&self) -> Size {
        Size { rows: self.rows, soak: self.soak, tiny: self.tiny }
    }

    pub fn runs(&self) -> usize {
        self.runs.map_or(if self.tiny { 1 } else { 3 }, NonZeroUsize::get)
    }

    pub fn settings(&self) -> Result<Settings> {
        let mut given: Vec<Backend> = Vec::new();
        for (side, urls) in [(Server::Database, &self.database), (Server::Broker, &self.broker)] {
            for url in urls {
                ensure!(url.contains("://"), "--{side} takes the URL of your own server");
                let backend = Backend::parse(side, url).with_context(|| format!("--{side}"))?;
                let is_new = given.iter().all(|other| other.family() != backend.family());
                ensure!(is_new, "--{side} names two {backend} servers");
                given.push(backend);
            }
        }
        if let Some(path) = &self.stormbox {
            ensure!(path.is_file(), "--stormbox: there is no file {}", path.display());
        }
        let stormbox = self.stormbox.as_ref().map(std::path::absolute).transpose()?;
        let warm_up = self.size().pick(Duration::from_secs(20), Duration::from_millis(100));
        Ok(Settings { given, stormbox, logs: self.out.join("logs"), warm_up })
    }
}
