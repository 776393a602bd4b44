//! Runs a node in a container, through testcontainers. The image supplies the programs; its entry point is not used.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use testcontainers::bollard::container::LogOutput;
use testcontainers::bollard::exec::StartExecResults;
use testcontainers::bollard::models::{ExecConfig, HostConfig};
use testcontainers::core::client::docker_client_instance;
use testcontainers::core::{ImageReference, IntoContainerPort};
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, GenericImage, ImageExt};
use tokio::task::JoinSet;

use super::{Output, Runner};
use crate::Kind;
use crate::describe::Node;
use crate::janitor::Janitor;

const START_SCRIPT: &str = "/stormbox-start.sh";

pub(super) struct Container {
    image: ImageReference,
    /// The variable that names the image.
    setting: String,
    name: String,
    script: String,
    /// `None` on the host's network.
    mapped_ports: Option<Vec<u16>>,
    log: PathBuf,
    log_copier: JoinSet<std::io::Result<u64>>,
    container: Option<ContainerAsync<GenericImage>>,
    _janitor: Janitor,
}

pub(super) async fn ping_engine() -> Result<()> {
    docker_client_instance().await?.ping().await?;
    Ok(())
}

fn official_image(programs: Kind) -> Option<&'static str> {
    match programs {
        Kind::Postgres => Some("postgres:18"),
        Kind::Postgres15 => Some("postgres:15"),
        Kind::MySql => Some("mysql:9.6"),
        Kind::MariaDb => Some("mariadb:10.11"),
        Kind::Kafka | Kind::Kafka3 => Some("apache/kafka:4.4.0"),
        Kind::RabbitMq => Some("rabbitmq:4.2"),
        Kind::PgBouncer => None,
    }
}

impl Container {
    pub fn new(node: &Node, map_ports: bool, log: &Path) -> Result<Self> {
        let setting = node.programs.variable("IMAGE");
        let image =
            env::var(&setting).ok().or_else(|| official_image(node.programs).map(String::from));
        let image = image.with_context(|| {
            format!("there is no official image: set {setting}, or use local programs")
        })?;
        let name = format!("stormbox-{}-{:016x}", node.programs, fastrand::u64(..));
        Ok(Container {
            image: image
                .parse()
                .with_context(|| format!("{setting} is not the name of an image"))?,
            setting,
            // testcontainers removes a container only when it is dropped.
            _janitor: Janitor::hire(r#"docker rm --force --volumes "$1""#, &[name.as_ref()])?,
            name,
            script: node.start_script(),
            mapped_ports: map_ports.then(|| node.ports.clone()),
            log: log.into(),
            log_copier: JoinSet::new(),
            container: None,
        })
    }

    async fn create(&self) -> Result<ContainerAsync<GenericImage>> {
        let request =
            GenericImage::new_with_selection(self.image.name(), self.image.selection().clone())
                .with_entrypoint("sh")
                .with_cmd([START_SCRIPT])
                .with_copy_to(START_SCRIPT, self.script.clone().into_bytes())
                .with_container_name(&self.name)
                .with_user("nobody");
        let request = match &self.mapped_ports {
            None => request.with_network("host"),
            // The same number on both sides, and after a restart.
            Some(ports) => ports
                .iter()
                .fold(request, |request, &port| request.with_mapped_port(port, port.tcp())),
        };
        let started = request.with_host_config_modifier(publish_on_loopback_only).start().await;
        started.with_context(|| {
            format!("running the image {} ({} names another)", self.image.name(), self.setting)
        })
    }
}

fn publish_on_loopback_only(config: &mut HostConfig) {
    config.publish_all_ports = Some(false);
    for binding in
        config.port_bindings.iter_mut().flat_map(|ports| ports.values_mut()).flatten().flatten()
    {
        binding.host_ip = Some("127.0.0.1".into());
    }
}

#[async_trait]
impl Runner for Container {
    async fn start(&mut self) -> Result<()> {
        let container = match &self.container {
            Some(container) => container.start().await.map(|()| container)?,
            None => self.container.insert(self.create().await?),
        };
        // The engine's stream ends when the container stops, and a new one repeats it from the start.
        self.log_copier.shutdown().await;
        let (mut output, mut log) =
            (container.stdout(true), tokio::fs::File::create(&self.log).await?);
        self.log_copier.spawn(async move { tokio::io::copy_buf(&mut output, &mut log).await });
        Ok(())
    }

    async fn kill(&mut self) -> Result<()> {
        // testcontainers can only stop a container, which begins with SIGTERM.
        let engine = docker_client_instance().await?;
        engine.kill_container(&self.name, None).await?;
        // This yields the exit status as an error.
        engine.wait_container(&self.name, None).next().await;
        Ok(())
    }

    async fn is_running(&mut self) -> Result<bool> {
        let Some(container) = &self.container else { return Ok(false) };
        let running = container.is_running().await?;
        if !running {
            // The last lines say why it stopped.
            self.log_copier.join_next().await;
        }
        Ok(running)
    }

    fn execute(&self, command: Vec<String>) -> BoxFuture<'static, Result<Output>> {
        Box::pin(execute(self.name.clone(), command))
    }
}

/// Asks the engine directly, since the future that gives testcontainers' exit code is not `Send`.
async fn execute(container: String, command: Vec<String>) -> Result<Output> {
    let engine = docker_client_instance().await?;
    let config = ExecConfig {
        cmd: Some(command),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        ..Default::default()
    };
    let id = engine.create_exec(&container, config).await?.id;
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    if let StartExecResults::Attached { mut output, .. } = engine.start_exec(&id, None).await? {
        while let Some(chunk) = output.next().await {
            match chunk? {
                LogOutput::StdErr { message } => stderr.extend(message),
                other => stdout.extend(other.into_bytes()),
            }
        }
    }
    Ok(Output { success: engine.inspect_exec(&id).await?.exit_code == Some(0), stdout, stderr })
}
