//! One job on real servers, from making its tables and topics to removing them.

mod crashes;
mod drain;
mod evidence;
mod history;
mod links;
mod troupe;
mod verdict;
mod world;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use stormbox::sql::AnyStore;
use stormbox::{Timestamp, TokioClock};
use stormbox_scenarios::Server;
use stormbox_scenarios::bank::Closing;
use stormbox_scenarios::history::{Event, Id, Limits, What};
use stormbox_scenarios::process::operate;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use self::history::History;
use self::links::Links;
use self::world::World;
use crate::cell::Conditions;
use crate::host::Host;
use crate::job::Job;
use crate::report::{Outcome, Status};
use crate::tables::Tables;
use crate::topics::Topics;

/// How long a broker may take to give up on a frozen consumer: three of RabbitMQ's heartbeats.
const SERVER_PATIENCE: Duration = Duration::from_secs(15);
/// For the runner's own calls, outside the faults.
const CHORE_TIMEOUT: Duration = Duration::from_secs(45);

/// All that a run has to itself, or shares.
struct Site<'a> {
    job: &'a Job,
    prefix: String,
    database: Arc<Host>,
    broker: Arc<Host>,
    tables: Tables,
    topics: Topics,
}

pub async fn run(
    job: &Job,
    database: Arc<Host>,
    broker: Arc<Host>,
    conditions: &Conditions,
) -> Outcome {
    let prefix = format!("stormbox_matrix_{:012x}_", fastrand::u64(..1 << 48));
    let tables = Tables::new(&database.url, &prefix);
    let topics = Topics::new(&broker.url, &prefix, job.plan.clone());
    let site = Site { job, prefix, database, broker, tables, topics };
    if *conditions.interrupted.borrow() {
        return Outcome::new(&job.name, Status::NotRun, "interrupted");
    }
    // Not interrupted: a table that was still being made could outlast its removal.
    let prepared = chore("preparing the run", site.prepare()).await;
    let mut outcome = match prepared {
        Ok((store, links, logs)) => site.perform(&*store, links, &logs, conditions).await,
        Err(error) => Outcome::not_run(job, &error),
    };
    if let Err(error) = site.clean_up().await {
        outcome.problems.push(format!("{error:#}"));
        outcome.status = outcome.status.max(Status::Failed);
    }
    outcome
}

impl Site<'_> {
    fn host(&self, server: Server) -> &Arc<Host> {
        match server {
            Server::Database => &self.database,
            Server::Broker => &self.broker,
        }
    }

    async fn prepare(&self) -> Result<(Arc<dyn AnyStore>, Links, TempDir)> {
        let store = self.tables.create(&self.job.plan).await.context("making its tables")?;
        self.topics.create().await.context("making its topics")?;
        let logs = tempfile::Builder::new().prefix("stormbox-logs-").tempdir()?;
        Ok((store, Links::open(self).await?, logs))
    }

    async fn perform(
        &self,
        store: &dyn AnyStore,
        links: Links,
        logs: &TempDir,
        conditions: &Conditions,
    ) -> Outcome {
        let (job, history) = (self.job, History::default());
        let limits = job.plan.limits(SERVER_PATIENCE);
        job.plan.preamble(limits).into_iter().for_each(|what| history.record("", what));
        let world = World::new(self, links, history.clone(), logs.path());
        let played = conditions.unless_interrupted(self.play(world, store, &history, limits)).await;
        let _ = timeout(CHORE_TIMEOUT, store.close()).await;

        let events = history.events();
        let mut outcome = match played {
            Ok(closing) => verdict::judge(job, &events, &closing),
            Err(error) if *conditions.interrupted.borrow() => return Outcome::not_run(job, &error),
            Err(error) => Outcome::new(&job.name, Status::Failed, format!("{error:#}")),
        };
        if outcome.status == Status::Failed || conditions.keep {
            match evidence::keep(self, &events, logs.path(), conditions) {
                Ok(folder) => outcome.kept = Some(folder),
                Err(error) => outcome.problems.push(format!("keeping its history: {error:#}")),
            }
        }
        outcome
    }

    /// Runs the plan to its end, and completes the history from the database.
    async fn play(
        &self,
        mut world: World<'_>,
        store: &dyn AnyStore,
        history: &History,
        limits: Limits,
    ) -> Result<Closing> {
        let plan = &self.job.plan;
        let arrivals = history.clone();
        let reader = self.topics.follow(move |what| arrivals.record("broker", what))?;
        let (operator, clock) = (history.stage("operator"), TokioClock::shared());
        let progress = world.progress();
        let ending = async {
            drain::wait(self, history, progress, limits).await;
            sleep(plan.linger).await;
        };
        tokio::select! {
            Err(error) = world.run() => return Err(error),
            () = operate(plan, &operator, &clock, store) => {}
            () = ending => {}
        }
        drop((world, reader));

        let snapshot = chore("reading the books", self.tables.snapshot()).await?;
        let mut closing_events = snapshot.closing.settle(&history.events());
        closing_events.extend(snapshot.remaining);
        closing_events.extend(chore("reading the archive", archived(store, history)).await?);
        closing_events.extend(snapshot.closing.findings(plan));
        if let Some(age) = plan.id_age_max() {
            let rows = chore("counting old ids", self.tables.ids_older_than(age)).await?;
            closing_events.push(What::Leftover { rows });
        }
        closing_events.into_iter().for_each(|what| history.record("database", what));
        Ok(snapshot.closing)
    }

    /// A server that was the run's own goes whole, and may be down.
    async fn clean_up(&self) -> Result<()> {
        let (mut tables, mut topics) = (Ok(()), Ok(()));
        let removing = |what| format!("removing the {what} {}*", self.prefix);
        if !self.job.needs_own(Server::Database) {
            tables = chore(&removing("tables"), self.tables.remove()).await;
        }
        if !self.job.needs_own(Server::Broker) {
            topics = chore(&removing("topics"), self.topics.remove()).await;
        }
        tables.and(topics)
    }
}

/// An event for each copy that the archive has of the history's messages, if any topic keeps one.
async fn archived(store: &dyn AnyStore, history: &History) -> Result<Vec<What>> {
    let (events, mut copies) = (history.events(), Vec::new());
    let archives = |it: &Event| matches!(&it.what, What::Rules(it) if it.archive_min.is_some());
    if events.iter().any(archives) {
        let now = Timestamp(SystemTime::UNIX_EPOCH.elapsed()?.as_micros().try_into()?);
        for event in &events {
            if let What::Enqueue { id: Id::Uuid(id), .. } = event.what {
                copies.extend(store.archived(id).await?.iter().map(|it| What::archived(it, now)));
            }
        }
    }
    Ok(copies)
}

async fn chore<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let done = timeout(CHORE_TIMEOUT, work).await.context("the server did not answer");
    done.flatten().with_context(|| what.to_owned())
}
