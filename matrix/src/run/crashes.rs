//! Kills servers, and starts them again without holding up the run.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use stormbox_conformance::broker::plain::kafka::PlainKafka;
use stormbox_scenarios::Strike;
use stormbox_servers::Kind;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::host::Host;
use stormbox_matrix::backend::Backend;

const LEADER_LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// The crashes of one server.
pub struct Crashes {
    host: Arc<Host>,
    lasting: u32,
    /// Their time is up, but a crash lasts until the server answers again.
    ending: Vec<Strike>,
    restart: JoinSet<Result<()>>,
}

impl Crashes {
    pub fn new(host: Arc<Host>) -> Self {
        Self { host, lasting: 0, ending: Vec::new(), restart: JoinSet::new() }
    }

    /// Kills the server. Of a Kafka cluster it kills the leader of `topic`'s first partition.
    pub async fn begin(&mut self, topic: &str) -> Result<()> {
        self.lasting += 1;
        self.restart.shutdown().await;
        let server = self.host.server();
        if self.host.backend != Backend::Started(Kind::Kafka3) {
            return server.kill().await;
        }
        let client = PlainKafka::new(&self.host.url)?;
        let partitions = timeout(LEADER_LOOKUP_TIMEOUT, client.partitions(topic)).await;
        let leader = || usize::try_from(partitions.ok()?.ok()?.first()?.leader).ok();
        match leader() {
            Some(node) => server.kill_node(node).await,
            // An earlier crash has left no leader to single out.
            None => server.kill().await,
        }
    }

    pub fn end(&mut self, strike: Strike) {
        self.lasting -= 1;
        self.ending.push(strike);
        if self.lasting == 0 {
            let host = self.host.clone();
            self.restart.spawn(async move { host.server().restart().await });
        }
    }

    pub fn is_up(&self) -> bool {
        self.lasting == 0 && self.ending.is_empty()
    }

    /// Waits until the server is back, and returns the strikes that this ends. Safe to cancel.
    pub async fn recovery(&mut self) -> Option<Result<Vec<Strike>>> {
        let restarted = self.restart.join_next().await?.map_err(Into::into).flatten();
        let restarted = restarted.with_context(|| format!("restarting {}", self.host.backend));
        Some(restarted.map(|()| std::mem::take(&mut self.ending)))
    }
}
