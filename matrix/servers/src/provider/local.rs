//! Runs a node from installed programs.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Output, Runner};
use crate::Process;
use crate::describe::Node;

/// The user and group id of `nobody`.
const NOBODY: u32 = 65534;

pub(super) struct Local {
    home: PathBuf,
    folder: PathBuf,
    log: PathBuf,
    process: Option<Process>,
}

impl Local {
    pub fn new(node: &Node, log: &Path) -> Result<Self> {
        let programs = node.programs;
        let home = installation()?.join(programs.to_string());
        ensure!(
            home.join("bin").exists(),
            "{} has no programs: run `ci/install-servers {programs}`",
            home.display()
        );

        let folder = PathBuf::from(&node.folder);
        fs::create_dir(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        fs::write(folder.join("start.sh"), node.start_script())?;
        if is_root() {
            chown(folder.join("start.sh"), Some(NOBODY), Some(NOBODY))?;
            chown(&folder, Some(NOBODY), Some(NOBODY))?;
        }
        Ok(Local { home, folder, log: log.into(), process: None })
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .env_clear()
            .env("SERVER_HOME", &self.home);
        command.env("PATH", format!("{}/bin:/usr/bin:/bin", self.home.display()));
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

#[async_trait]
impl Runner for Local {
    async fn start(&mut self) -> Result<()> {
        let mut command = self.command("sh");
        command.arg("start.sh").stdout(File::options().append(true).open(&self.log)?);
        let process = Process::spawn(command)
            .with_context(|| format!("running sh in {}", self.folder.display()))?;
        self.process = Some(process);
        Ok(())
    }

    async fn kill(&mut self) -> Result<()> {
        if let Some(mut process) = self.process.take() {
            process.kill().await?;
        }
        Ok(())
    }

    async fn is_running(&mut self) -> Result<bool> {
        let Some(process) = &mut self.process else { return Ok(false) };
        if process.try_wait()?.is_some() {
            // Takes along whatever the server had started, which may hold its ports.
            self.process = None;
        }
        Ok(self.process.is_some())
    }

    fn process_id(&self) -> Option<u32> {
        self.process.as_ref()?.id()
    }

    fn execute(&self, line: Vec<String>) -> BoxFuture<'static, Result<Output>> {
        let mut command = self.command(&line[0]);
        command.args(&line[1..]).stdout(Stdio::piped()).stderr(Stdio::piped());
        Box::pin(async {
            let mut process = Process::spawn(command)?;
            let (stdout, stderr) =
                tokio::try_join!(read_all(process.stdout.take()), read_all(process.stderr.take()))?;
            Ok(Output { success: process.wait().await?.success(), stdout, stderr })
        })
    }
}

async fn read_all(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(mut pipe) = pipe {
        pipe.read_to_end(&mut bytes).await?;
    }
    Ok(bytes)
}

/// The folder in which `ci/install-servers` installs programs.
pub fn installation() -> Result<PathBuf> {
    match env::var_os("STORMBOX_SERVERS").filter(|folder| !folder.is_empty()) {
        Some(folder) => Ok(std::path::absolute(folder)?),
        None if is_root() => Ok("/opt/stormbox-servers".into()),
        None => Ok(env::home_dir()
            .context("set STORMBOX_SERVERS or HOME")?
            .join(".local/share/stormbox-servers")),
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
