//! `stormbox relay`.

use std::io::{self, IsTerminal};

use anyhow::bail;
use serde_json::json;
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
    /// What to log on standard error: off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", env = "STORMBOX_LOG", default_value = "info")]
    log: LevelFilter,
}

impl Relay {
    pub async fn run(self, output: Output) -> anyhow::Result<()> {
        let mut signals = StopSignals::listen()?;
        start_logging(self.log);
        let broker = stormbox::broker::open(&self.broker).map_err(BadInput::new)?;
        let store = self.database.open()?;
        let relay = stormbox::Relay::new(store.clone(), broker);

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
