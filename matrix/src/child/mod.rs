//! One process of a run: a ledger service, a relay or a consumer.

mod broker;
mod line;
pub mod protocol;

use std::sync::Arc;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use stormbox::TokioClock;
use stormbox::broker::Broker;
use stormbox::sql::SqlStore;
use stormbox_matrix::on_database;
use stormbox_matrix::script::Database;
use stormbox_scenarios::process::{self, Surroundings};
use stormbox_scenarios::{Plan, Process};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use self::broker::PrefixedBroker;
use self::line::Line;
use self::protocol::{Briefing, Question, Request};
use crate::tables::{SqlBooks, store_options};

pub fn main() -> Result<()> {
    // Only Stormbox's own lines: a driver's may hold a password.
    let lines = tracing_subscriber::fmt::layer().with_ansi(false).with_writer(std::io::stderr);
    let ours = Targets::new().with_target("stormbox", LevelFilter::DEBUG);
    tracing_subscriber::registry().with(lines).with(ours).init();

    let briefing: Briefing = line::hear()?;
    // One thread, so that nothing else in the process moves while it waits at a seam.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(async { on_database!(briefing.database, play(briefing)) });
    runtime.shutdown_background();
    result
}

async fn play<DB: Database>(briefing: Briefing) -> Result<()> {
    let Briefing { plan, process, since, database, broker, prefix } = briefing;
    let mut terminate = signal(SignalKind::terminate())?;
    let shutdown = async move { terminate.recv().map(drop).await }.boxed();
    let process = Process { role: process.role, index: process.index.context("no instance")? };
    let plan = Arc::new(plan.plan(0));
    let client = || -> Result<Arc<dyn Broker>> {
        let (inner, prefix) = (stormbox::broker::open(&broker)?, prefix.clone());
        Ok(Arc::new(PrefixedBroker { inner, prefix }))
    };
    let surroundings = Surroundings {
        stage: Arc::new(Line),
        clock: TokioClock::shared(),
        store: Arc::new(SqlStore::<DB>::open(&database, &store_options(&prefix))?),
        books: Arc::new(SqlBooks::<DB>::new(&prefix)),
        broker: client()?,
        // A cell has one server, so this is only a second client of it.
        second_broker: plan.features.second_broker.is_some().then(client).transpose()?,
    };
    if since.is_zero() {
        connect(&plan, &surroundings).await;
        line::call(&Request::Ask(Question::Ready));
    }
    Ok(process::run(plan, process, surroundings, since, shutdown).await?)
}

/// An error is left for the engine to meet, and to cope with.
async fn connect<C: Send + 'static>(plan: &Plan, surroundings: &Surroundings<C>) {
    let _ = surroundings.store.verify().await;
    for topic in plan.broker_topics() {
        let _ = surroundings.broker.probe(&topic).await;
    }
}
