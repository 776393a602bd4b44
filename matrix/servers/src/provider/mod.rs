//! Where a described node runs.

mod containers;
mod local;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures_util::future::BoxFuture;

pub use self::local::installation;
use crate::Kind;
use crate::describe::Node;

const ENGINE_PING_TIMEOUT: Duration = Duration::from_secs(5);

/// Where servers run. It parses from, and prints as, its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Provider {
    /// In containers, through testcontainers. A server of several nodes uses the host's network.
    Containers,
    /// From the programs that `ci/install-servers` installs, as the user `nobody` if we are root.
    Local,
}

/// The provider's half of a node.
#[async_trait]
pub(crate) trait Runner: Send + Sync {
    /// Runs the node's start script, without waiting for the server.
    async fn start(&mut self) -> Result<()>;
    /// Sends SIGKILL to a running node, and waits until it is gone.
    async fn kill(&mut self) -> Result<()>;
    async fn is_running(&mut self) -> Result<bool>;
    /// The id of the server's first process, if that is a child of ours.
    fn process_id(&self) -> Option<u32> {
        None
    }
    /// Runs a command beside the running node. The future does not borrow the runner, so the node can be killed
    /// meanwhile.
    fn execute(&self, command: Vec<String>) -> BoxFuture<'static, Result<Output>>;
}

pub(crate) struct Output {
    pub success: bool,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Provider {
    /// Containers if a Docker engine answers, else local programs.
    pub async fn detect() -> Provider {
        match tokio::time::timeout(ENGINE_PING_TIMEOUT, containers::ping_engine()).await {
            Ok(Ok(())) => Provider::Containers,
            _ => Provider::Local,
        }
    }

    /// Whether the server gets a network of its own, with its ports mapped to the host's loopback. Nodes that talk to
    /// each other do so over the host's, since an engine without iptables has no name service.
    fn maps_ports(self, kind: Kind) -> bool {
        self == Provider::Containers && !matches!(kind, Kind::Kafka3 | Kind::PgBouncer)
    }

    pub(crate) fn bind_address(self, kind: Kind) -> &'static str {
        if self.maps_ports(kind) { "0.0.0.0" } else { "127.0.0.1" }
    }

    /// The folder for the nodes' data, as they see it, given the server's folder on this machine.
    pub(crate) fn root(self, folder: &str) -> &str {
        match self {
            Provider::Containers => "/tmp",
            Provider::Local => folder,
        }
    }

    pub(crate) fn runner(self, kind: Kind, node: &Node, log: &Path) -> Result<Box<dyn Runner>> {
        Ok(match self {
            Provider::Containers => {
                Box::new(containers::Container::new(node, self.maps_ports(kind), log)?)
            }
            Provider::Local => Box::new(local::Local::new(node, log)?),
        })
    }
}
