//! The command line.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use stormbox_scenarios::{Scenario, Server, catalog};
use stormbox_servers::{Kind, Provider};

use crate::cell::Cell;
use stormbox_matrix::backend::Backend;

const DEFAULT_SCENARIOS: [&str; 10] = [
    "bank-transfer",
    "crash-mid-publish",
    "broker-partition",
    "racing-pollers",
    "paused-owner",
    "late-commit",
    "poison-message",
    "long-outage",
    "redelivery",
    "dual-write",
];
/// What a Kafka cluster runs as well. No model has a cluster, so it is not in the catalog.
const LEADER_LOSS: (&str, &str) = ("leader-loss", include_str!("leader-loss.toml"));

/// Runs failure scenarios on real databases and brokers, and checks every promise.
#[derive(clap::Parser)]
#[command(name = "cargo matrix", bin_name = "cargo matrix", after_help = AFTER_HELP)]
pub struct Arguments {
    /// postgres, mysql, sqlite, postgres15, pgbouncer, mariadb, or the URL of your own server
    #[arg(long, value_name = "NAME|URL", default_value = "postgres,mysql,sqlite")]
    database: Vec<String>,
    /// kafka, rabbitmq, kafka3 (three nodes), or the URL of your own server
    #[arg(long, value_name = "NAME|URL", default_value = "kafka,rabbitmq")]
    broker: Vec<String>,
    /// A shipped scenario, or a scenario file [default: the bank transfer and nine more]
    #[arg(long, value_name = "NAME|FILE", value_delimiter = ',')]
    scenario: Vec<String>,
    /// Run every shipped scenario that real servers can
    #[arg(long, conflicts_with = "scenario")]
    all: bool,
    /// Where servers run [default: containers if an engine answers, else local]
    #[arg(long)]
    pub provider: Option<Provider>,
    /// Start servers that require TLS and a password, or SASL
    #[arg(long)]
    pub secure: bool,
    /// Draws the transfers and faults that a scenario leaves open
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// How many scenarios of a cell run at once
    #[arg(long, value_name = "N", default_value = "5")]
    pub jobs: NonZeroUsize,
    /// Where the history and logs of a failure are kept
    #[arg(long, value_name = "FOLDER", default_value = "target/stormbox/matrix")]
    pub out: PathBuf,
    /// Keep those of a run that passed, too
    #[arg(long)]
    pub keep: bool,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// End with the results as one JSON object
    #[arg(long)]
    pub json: bool,
    /// Be one process of a run, directed through standard input and output
    #[arg(long, hide = true)]
    pub child: bool,
}

const AFTER_HELP: &str = "Repeat --database, --broker and --scenario, or separate names by commas.
Exit status: 0 all held, 1 a promise broke or something did not run, 2 bad usage or input.";

/// What to run: each cell, with its scenarios and their names.
pub struct Request {
    pub cells: Vec<(Cell, Vec<(String, Scenario)>)>,
}

impl Arguments {
    pub fn resolve(&self) -> Result<Request> {
        let databases = backends(Server::Database, &self.database)?;
        let brokers = backends(Server::Broker, &self.broker)?;
        let mut cells = Vec::new();
        for database in &databases {
            for broker in &brokers {
                let cell = Cell { database: database.clone(), broker: broker.clone() };
                cells.push((cell, self.scenarios(broker)?));
            }
        }
        Ok(Request { cells })
    }

    fn scenarios(&self, broker: &Backend) -> Result<Vec<(String, Scenario)>> {
        let mut names: Vec<&str> = self.scenario.iter().map(String::as_str).collect();
        if names.is_empty() {
            match self.all {
                true => names.extend(catalog::texts().into_iter().map(|(name, _)| name)),
                false => names.extend(DEFAULT_SCENARIOS),
            }
            names.extend((*broker == Backend::Started(Kind::Kafka3)).then_some(LEADER_LOSS.0));
        }
        let mut scenarios: Vec<(String, Scenario)> = Vec::new();
        for name in names {
            let scenario = match LEADER_LOSS {
                (own, text) if own == name => Scenario::parse(name, text)?,
                _ => catalog::find(name)?,
            };
            let stem = Path::new(name).file_stem().context("a scenario file needs a name")?;
            let stem = stem.to_string_lossy().into_owned();
            let is_new = scenarios.iter().all(|(other, _)| *other != stem);
            ensure!(is_new, "two scenarios are called {stem:?}");
            scenarios.push((stem, scenario));
        }
        Ok(scenarios)
    }
}

fn backends(side: Server, values: &[String]) -> Result<Vec<Backend>> {
    let mut backends = Vec::new();
    for value in values {
        // A URL may have commas of its own.
        let parts = if value.contains(':') { 1 } else { usize::MAX };
        for part in value.splitn(parts, ',') {
            let backend = Backend::parse(side, part).with_context(|| format!("--{side}"))?;
            if !backends.contains(&backend) {
                backends.push(backend);
            }
        }
    }
    Ok(backends)
}
