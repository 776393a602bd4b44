//! A running server, whichever provider runs it.

use std::fs::{self, Permissions};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::certificates::Certificates;
use crate::describe::{self, Site, describe};
use crate::endpoint::USER;
use crate::janitor::Janitor;
use crate::ports::{Ports, loopback};
use crate::provider::Runner;
use crate::{Endpoint, Kind, Options, Provider, Proxy, probe};

/// Generous, since a start competes with builds and other tests for the CPU.
const READY_TIMEOUT: Duration = Duration::from_secs(180);
const READY_POLL: Duration = Duration::from_millis(200);
const CHECK_TIMEOUT: Duration = Duration::from_secs(15);
const LOG_TAIL_LINES: usize = 50;

/// A real server with fresh data. Dropping it kills it and removes its data and logs.
///
/// Start it and drop it inside a tokio runtime. Its links work for as long as that runtime runs.
pub struct Server {
    endpoint: Endpoint,
    provider: Provider,
    sql_client: Option<String>,
    // The rest is dropped in this order: processes go before their data and their ports.
    links: Vec<Link>,
    nodes: Vec<Node>,
    _janitor: Janitor,
    _ports: Ports,
}

struct Node {
    description: describe::Node,
    runner: Mutex<Box<dyn Runner>>,
    log: PathBuf,
}

/// One client's way to a server, which can be broken without affecting other clients. It dereferences to its [`Proxy`]
/// for `cut`, `stall`, `delay` and `heal`. A link to a Kafka cluster covers all of its nodes.
pub struct Link {
    endpoint: Endpoint,
    proxy: Proxy,
}

impl Link {
    /// The address and credentials for a client that uses this link.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// The URL for a client that uses this link.
    pub fn url(&self) -> String {
        self.endpoint.url()
    }
}

impl Deref for Link {
    type Target = Proxy;

    fn deref(&self) -> &Proxy {
        &self.proxy
    }
}

impl Server {
    /// Starts a server, and waits until it answers. An error includes the end of its log.
    pub async fn start(kind: Kind, options: &Options) -> Result<Server> {
        let provider = match options.provider {
            Some(provider) => provider,
            None => Provider::detect().await,
        };
        let started = async {
            let server = Server::lay_out(kind, provider, options).await?;
            server.restart().await?;
            anyhow::Ok(server)
        };
        started.await.with_context(|| format!("starting {kind} ({provider})"))
    }

    async fn lay_out(kind: Kind, provider: Provider, options: &Options) -> Result<Server> {
        let temporary = tempfile::Builder::new().prefix("stormbox-server-").tempdir()?;
        let folder = temporary.path().to_owned();
        // The server's own user has to pass through it.
        fs::set_permissions(&folder, Permissions::from_mode(0o711))?;

        let certificates = options.secure.then(Certificates::generate).transpose()?;
        let password = (options.secure || kind == Kind::RabbitMq).then(password);
        let mut ports = Ports::default();
        let site = &mut Site {
            options,
            root: provider
                .root(folder.to_str().context("the temporary folder's name is not UTF-8")?),
            bind: provider.bind_address(kind),
            password: password.as_deref(),
            certificates: certificates.as_ref(),
            ports: &mut ports,
        };
        let description = describe(kind, site)?;
        let janitor = hire_janitor(&temporary.keep(), &description.nodes)?;

        let addresses = description.direct.into_iter().map(loopback).collect();
        let mut endpoint = Endpoint { kind, addresses, user: USER, password, ca_file: None };
        if let Some(certificates) = certificates {
            fs::write(endpoint.ca_file.insert(folder.join("ca.pem")), certificates.authority)?;
        }
        let mut links = Vec::new();
        for routes in description.links {
            let routes = routes
                .into_iter()
                .map(|(port, server)| (port, loopback(server)))
                .collect::<Vec<_>>();
            let proxy = Proxy::with_routes(routes).await?;
            links.push(Link {
                endpoint: Endpoint { addresses: proxy.addresses().into(), ..endpoint.clone() },
                proxy,
            });
        }
        let mut nodes = Vec::new();
        for (index, description) in description.nodes.into_iter().enumerate() {
            let log = folder.join(format!("{}-{index}.log", description.programs));
            fs::write(&log, "")?;
            nodes.push(Node {
                runner: Mutex::new(provider.runner(kind, &description, &log)?),
                description,
                log,
            });
        }
        let sql_client = description.sql_client;
        Ok(Server {
            endpoint,
            provider,
            sql_client,
            links,
            nodes,
            _janitor: janitor,
            _ports: ports,
        })
    }

    /// Where it runs.
    pub fn provider(&self) -> Provider {
        self.provider
    }

    /// The address and credentials for a client that uses no link. They stay the same after a restart.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// The URL for a client that uses no link.
    pub fn url(&self) -> String {
        self.endpoint.url()
    }

    /// One of its links. Panics unless `index` is less than [`Options::links`].
    pub fn link(&self, index: usize) -> &Link {
        &self.links[index]
    }

    /// How many processes it has. The methods that take a node panic unless it is less than this.
    pub fn nodes(&self) -> usize {
        self.nodes.len()
    }

    /// The file with a node's output, across restarts. Copy it before dropping the server to keep it.
    pub fn log(&self, node: usize) -> &Path {
        &self.nodes[node].log
    }

    /// The id of a node's first process, while it runs from local programs.
    pub async fn process_id(&self, node: usize) -> Option<u32> {
        self.nodes[node].runner.lock().await.process_id()
    }

    /// Sends SIGKILL to every running node, and waits until they are gone.
    pub async fn kill(&self) -> Result<()> {
        for node in 0..self.nodes() {
            self.kill_node(node).await?;
        }
        Ok(())
    }

    /// Sends SIGKILL to a node, if it is running, and waits until it is gone.
    pub async fn kill_node(&self, node: usize) -> Result<()> {
        let mut runner = self.nodes[node].runner.lock().await;
        if runner.is_running().await? { runner.kill().await } else { Ok(()) }
    }

    /// Starts every node that is down, on its old data and ports, and waits until all answer.
    pub async fn restart(&self) -> Result<()> {
        // All before any wait, since a Kafka node cannot answer without a majority.
        for node in &self.nodes {
            node.start_if_down().await?;
        }
        for node in 0..self.nodes() {
            self.await_ready(node).await?;
        }
        Ok(())
    }

    /// Starts a node if it is down, and waits until it answers, which in a Kafka cluster takes one more running node.
    pub async fn restart_node(&self, node: usize) -> Result<()> {
        self.nodes[node].start_if_down().await?;
        self.await_ready(node).await
    }

    /// Runs SQL with a database's own client, and returns the rows: one a line, with tabs between columns.
    pub async fn sql(&self, statements: &str) -> Result<String> {
        let client = self
            .sql_client
            .as_ref()
            .with_context(|| format!("{} is not a database", self.endpoint.kind))?;
        self.nodes[0].execute(client, statements).await
    }

    /// Runs a shell script beside a running node, with the server's tools set up for it, and returns what it prints.
    /// For example `rabbitmqctl list_queues`, or `java org.apache.kafka.tools.TopicCommand ...`.
    pub async fn shell(&self, node: usize, script: &str) -> Result<String> {
        self.nodes[node].execute(script, "").await
    }

    async fn check(&self, node: usize) -> Result<()> {
        match self.sql_client {
            Some(_) => self.sql("SELECT 1").await.map(drop),
            None => probe::check(&self.endpoint, node).await,
        }
    }

    async fn await_ready(&self, index: usize) -> Result<()> {
        let deadline = Instant::now() + READY_TIMEOUT;
        // A database is checked through all of its nodes at once, so any of them can be the cause.
        let suspects =
            if self.sql_client.is_some() { &self.nodes[..] } else { &self.nodes[index..=index] };
        loop {
            let checked = timeout(CHECK_TIMEOUT, self.check(index))
                .await
                .unwrap_or_else(|_| Err(anyhow!("no reply")));
            let Err(error) = checked else { return Ok(()) };
            for node in suspects {
                let running = node.runner.lock().await.is_running().await?;
                ensure!(
                    running,
                    "{} is not running. Its log ends:\n{}",
                    node.description.programs,
                    node.log_tail()
                );
            }
            if Instant::now() > deadline {
                let log = self.nodes[index].log_tail();
                bail!(
                    "node {index} is not ready after {READY_TIMEOUT:?}: {error:#}. Its log ends:\n{log}"
                );
            }
            sleep(READY_POLL).await;
        }
    }
}

impl Node {
    async fn start_if_down(&self) -> Result<()> {
        let mut runner = self.runner.lock().await;
        if runner.is_running().await? { Ok(()) } else { runner.start().await }
    }

    async fn execute(&self, script: &str, argument: &str) -> Result<String> {
        let command = self.description.shell_command(script, argument);
        // The lock is not held while the command runs, or a slow query would hold up a kill.
        let running = self.runner.lock().await.execute(command);
        let output = running.await?;
        let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
        ensure!(
            output.success,
            "{}",
            [text(&output.stderr), text(&output.stdout)].join("\n").trim()
        );
        Ok(text(&output.stdout))
    }

    fn log_tail(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines = log.lines().collect::<Vec<_>>();
        lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n")
    }
}

/// It guards a throwaway server on loopback, so it need not be strong.
fn password() -> String {
    // RabbitMQ's configuration parser would read leading digits as a number.
    std::iter::once('p').chain(std::iter::repeat_with(fastrand::alphanumeric).take(20)).collect()
}

fn hire_janitor(folder: &Path, nodes: &[describe::Node]) -> std::io::Result<Janitor> {
    let sweeps = nodes.iter().filter(|node| !node.sweep.is_empty());
    let sweeps = sweeps
        .map(|node| format!("(cd \"$1\"/{}-*/ && {})\n", node.programs, node.sweep))
        .collect::<String>();
    // If we were killed, the server is only now dying, and may write a last file.
    let remove = r#"for _ in 1 2 3 4 5; do rm -rf "$1" && break; sleep 1; done"#;
    Janitor::hire(&(sweeps + remove), &[folder.as_os_str()])
}
