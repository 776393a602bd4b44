//! One database with one broker: starts its servers, and runs its scenarios side by side.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};
use futures_util::{StreamExt, stream};
use stormbox_scenarios::{Scenario, Server};
use stormbox_servers::Provider;
use tokio::sync::watch;

use crate::host::Host;
use crate::job::Job;
use crate::report::{CellReport, Outcome, Status};
use crate::run;
use stormbox_matrix::backend::Backend;

#[derive(Clone)]
pub struct Cell {
    pub database: Backend,
    pub broker: Backend,
}

/// What holds for every cell.
pub struct Conditions {
    pub provider: Provider,
    pub secure: bool,
    pub seed: u64,
    pub jobs: usize,
    pub out: PathBuf,
    pub keep: bool,
    pub interrupted: watch::Receiver<bool>,
}

impl Conditions {
    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut interrupted = self.interrupted.clone();
        tokio::select! {
            biased;
            _ = interrupted.wait_for(|&yes| yes) => bail!("interrupted"),
            result = work => result,
        }
    }
}

/// The hosts that jobs share, where any does.
#[derive(Clone)]
struct Shared {
    database: Option<Arc<Host>>,
    broker: Option<Arc<Host>>,
}

impl Cell {
    pub fn backend(&self, server: Server) -> &Backend {
        match server {
            Server::Database => &self.database,
            Server::Broker => &self.broker,
        }
    }

    pub fn name(&self) -> String {
        format!("{}-{}", self.database, self.broker)
    }

    pub async fn run(
        &self,
        scenarios: &[(String, Scenario)],
        conditions: &Arc<Conditions>,
    ) -> CellReport {
        let (mut jobs, mut outcomes) = (Vec::new(), Vec::new());
        for (name, scenario) in scenarios {
            match Job::new(name, scenario, self, conditions.seed) {
                Ok(job) => jobs.push(job),
                Err(reason) => outcomes.push(Outcome::new(name, Status::Skipped, reason)),
            }
        }
        outcomes.extend(self.run_jobs(jobs, conditions).await);
        outcomes.sort_by_key(|one| scenarios.iter().position(|(name, _)| *name == one.name));
        let starts_any = self.database.is_started() || self.broker.is_started();
        let provider = if starts_any { conditions.provider.to_string() } else { "given".into() };
        CellReport::new(self, provider, conditions.seed, outcomes)
    }

    async fn run_jobs(&self, mut jobs: Vec<Job>, conditions: &Arc<Conditions>) -> Vec<Outcome> {
        let started = conditions.unless_interrupted(async {
            eprintln!("{}: starting", self.name());
            let share = |server| self.share(server, &jobs, conditions);
            let (database, broker) =
                tokio::try_join!(share(Server::Database), share(Server::Broker))?;
            Ok(Shared { database, broker })
        });
        let shared = match started.await {
            Ok(shared) => shared,
            Err(error) => return jobs.iter().map(|job| Outcome::not_run(job, &error)).collect(),
        };
        jobs.sort_by_key(|job| Reverse(job.plan.duration + job.plan.linger));
        let runs = stream::iter(jobs).map(async |job| {
            let (name, began) = (job.name.clone(), Instant::now());
            let run = tokio::spawn(run_job(job, shared.clone(), conditions.clone()));
            let mut outcome =
                run.await.unwrap_or_else(|panic| Outcome::new(&name, Status::Failed, panic));
            outcome.seconds = began.elapsed().as_secs_f64();
            eprintln!("{}: {name} {} ({:.0} s)", self.name(), outcome.status, outcome.seconds);
            outcome
        });
        runs.buffer_unordered(conditions.jobs).collect().await
    }

    async fn share(
        &self,
        server: Server,
        jobs: &[Job],
        conditions: &Conditions,
    ) -> Result<Option<Arc<Host>>> {
        let sharers = jobs.iter().filter(|job| !job.needs_own(server));
        let mut routes: Vec<_> = sharers.map(|job| job.routes(server)).collect();
        if routes.is_empty() {
            return Ok(None);
        }
        routes.sort_unstable();
        let at_once = routes.iter().rev().take(conditions.jobs).sum();
        Host::start(self.backend(server), at_once, conditions).await.map(Some)
    }
}

async fn run_job(job: Job, shared: Shared, conditions: Arc<Conditions>) -> Outcome {
    let host = async |server, shared: Option<Arc<Host>>| match shared {
        Some(host) if !job.needs_own(server) => Ok(host),
        _ => Host::start(job.cell.backend(server), job.routes(server), &conditions).await,
    };
    let hosts = async {
        tokio::try_join!(
            host(Server::Database, shared.database),
            host(Server::Broker, shared.broker)
        )
    };
    match conditions.unless_interrupted(hosts).await {
        Ok((database, broker)) => run::run(&job, database, broker, &conditions).await,
        Err(error) => Outcome::not_run(&job, &error),
    }
}
