//! `stormbox relay`.

use std::collections::btree_map::{BTreeMap, Entry};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use serde_json::json;
use stormbox::Settings;
use stormbox::broker::{self, Broker};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Notify;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::BadInput;
use crate::database::{Database, close};
use crate::output::Output;

#[derive(clap::Args)]
pub struct Relay {
    #[command(flatten)]
    database: Database,
    /// kafka://HOST:PORT, amqp://... or amqps://..., with any client settings in the query
    #[arg(long, value_name = "URL", env = "STORMBOX_BROKER", hide_env_values = true)]
    broker: String,
    /// Send this topic to another broker. Give every relay of a database the same routes
    #[arg(long, value_name = "TOPIC=URL")]
    route: Vec<String>,
    /// A TOML file with the library's settings. Give every relay of a database the same ones
    #[arg(long, value_name = "FILE", env = "STORMBOX_SETTINGS")]
    settings: Option<PathBuf>,
    /// What to log on standard error: off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", env = "STORMBOX_LOG", default_value = "info")]
    log: LevelFilter,
}

impl Relay {
    pub async fn run(self, output: Output) -> anyhow::Result<()> {
        let mut signals = StopSignals::listen()?;
        start_logging(self.log);
        let broker = self.brokers().map_err(BadInput::new)?;
        let settings =
            self.settings.as_deref().map(read_settings).transpose().map_err(BadInput::new)?;
        let store = self.database.open()?;
        let relay =
            stormbox::Relay::new(store.clone(), broker).with_settings(settings.unwrap_or_default());

        let stop = Notify::new();
        let second_signal = async {
            signals.next().await;
            tracing::info!("stopping; a second signal exits at once");
            stop.notify_one();
            signals.next().await;
        };
        tokio::select! {
            stopped = relay.run(stop.notified()) => stopped?,
            () = second_signal => bail!("interrupted; its lanes move when its lease ends"),
        }
        close(&*store).await;
        output.result("stopped", json!({ "stopped": true }))
    }

    /// Topics with the same URL share its connections.
    fn brokers(&self) -> anyhow::Result<Arc<dyn Broker>> {
        let default = broker::open(&self.broker)?;
        let (mut opened, mut topics) =
            (BTreeMap::from([(&*self.broker, default.clone())]), Vec::new());
        for route in &self.route {
            // Not through clap, whose error would quote a password.
            let pair = route.split_once('=').filter(|(topic, _)| !topic.contains("://"));
            let (topic, url) = pair.context("a route is TOPIC=URL")?;
            let broker = match opened.entry(url) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(broker::open(url).map_err(|error| {
                    stormbox::Error::Route { topic: topic.into(), reason: error.to_string() }
                })?),
            };
            topics.push((topic, broker.clone()));
        }
        Ok(broker::by_topic(default, topics)?)
    }
}

fn read_settings(file: &Path) -> anyhow::Result<Settings> {
    let read = || {
        let settings: Settings = toml::from_str(&std::fs::read_to_string(file)?)?;
        settings.check()?;
        anyhow::Ok(settings)
    };
    read().map_err(|error| anyhow!("cannot use {}: {error}", file.display()))
}

/// Only Stormbox's own lines: a driver's may hold a password or a payload.
fn start_logging(level: LevelFilter) {
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(io::stderr);
    let lines = lines.with_ansi(io::stderr().is_terminal()).log_internal_errors(false);
    let ours = Targets::new().with_target("stormbox", level);
    tracing_subscriber::registry().with(lines).with(ours).init();
}

struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    fn listen() -> io::Result<Self> {
        let terminate = signal(SignalKind::terminate())?;
        Ok(Self { terminate, interrupt: signal(SignalKind::interrupt())? })
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
