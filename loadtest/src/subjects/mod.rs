//! The processes that are measured.

pub mod debezium;
pub mod job;
pub mod publisher;
pub mod relay;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use stormbox_servers::Process;

use self::job::Job;
use crate::site::{Database, Site, Topics, stormbox_command};
use crate::usage;

const STOP_TIMEOUT: Duration = Duration::from_secs(60);

/// A subject at work. Dropping it kills its processes.
#[derive(Default)]
pub struct Running {
    /// Each with its log.
    processes: Vec<(Process, PathBuf)>,
    /// The database whose outbox it empties, if it deletes what it has delivered.
    pub outbox: Option<Database>,
}

impl Running {
    /// Starts `stormbox relay` with its default settings, `relays` times.
    pub async fn stormbox(
        site: &Site,
        database: &Database,
        topics: &Topics,
        relays: usize,
    ) -> Result<Self> {
        let mut running = Self { outbox: Some(database.clone()), ..Self::default() };
        for index in 0..relays {
            let mut command = stormbox_command(site.stormbox().await?, &database.url);
            command.arg("relay").env("STORMBOX_BROKER", &topics.url);
            running = running.and(site, &format!("relay-{index}"), command)?;
        }
        Ok(running)
    }

    fn job(site: &Site, name: &str, job: &Job) -> Result<Self> {
        Self::default().and(site, name, job.command(&std::env::current_exe()?)?)
    }

    fn and(mut self, site: &Site, name: &str, mut command: Command) -> Result<Self> {
        let (log, path) = site.log(name)?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let process = Process::spawn(command).with_context(|| format!("starting {name}"))?;
        self.processes.push((process, path));
        Ok(self)
    }

    fn ids(&self) -> impl Iterator<Item = Option<u32>> {
        self.processes.iter().map(|(process, _)| process.id())
    }

    /// Of all its processes together.
    pub fn cpu_seconds(&self) -> Option<f64> {
        self.ids().map(|id| usage::cpu_seconds(id?)).sum()
    }

    /// Of its largest process.
    pub fn peak_megabytes(&self) -> Option<f64> {
        self.ids().filter_map(|id| usage::peak_megabytes(id?)).reduce(f64::max)
    }

    /// Where to look when it does not do its work.
    pub fn see_log(&self) -> String {
        let logs = self.processes.iter().map(|(_, log)| log.display().to_string());
        format!("see {}", Vec::from_iter(logs).join(", "))
    }

    pub fn ensure_alive(&mut self) -> Result<()> {
        for (process, log) in &mut self.processes {
            if let Some(status) = process.try_wait()? {
                bail!("the subject ended early ({status}); see {}", log.display());
            }
        }
        Ok(())
    }

    /// Sends SIGTERM and waits, so that whatever it still had in flight is judged too.
    pub async fn stop(mut self) -> Result<()> {
        self.ensure_alive()?;
        self.processes.iter().try_for_each(|(process, _)| process.terminate())?;
        for (process, log) in &mut self.processes {
            let ended = tokio::time::timeout(STOP_TIMEOUT, process.wait()).await;
            ended.with_context(|| format!("the subject did not stop; see {}", log.display()))??;
        }
        Ok(())
    }
}
