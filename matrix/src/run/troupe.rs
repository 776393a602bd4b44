//! A run's processes: starts them, listens to them, and signals them.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use stormbox_scenarios::{FaultKind, Process, Role, Scenario, Server, Strike};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::Site;
use super::history::History;
use super::links::Links;
use crate::child::protocol::{Briefing, Question, Reply, Request, encode};

const SIGTERM: i32 = 15;

/// What a process needs of the world. `reply` is closed if the process has been killed since.
pub struct Call {
    pub process: Process,
    /// `None` when the process has ended.
    pub question: Option<Question>,
    pub reply: oneshot::Sender<Reply>,
}

pub struct Troupe {
    members: BTreeMap<Process, Member>,
}

struct Member {
    process: Process,
    briefing: Briefing,
    log: PathBuf,
    history: History,
    calls: mpsc::UnboundedSender<Call>,
    life: Option<Life>,
    has_lived: bool,
}

/// One start of a process. Dropping it kills the process.
struct Life {
    child: stormbox_servers::Process,
    _line: JoinSet<()>,
    is_stopping: bool,
    is_paused: bool,
    transfers_done: bool,
}

impl Troupe {
    pub(super) fn new(
        site: &Site,
        links: &Links,
        history: &History,
        logs: &Path,
        calls: mpsc::UnboundedSender<Call>,
    ) -> Self {
        let plan = &site.job.plan;
        let member = |process: Process| {
            let url = |to| links.url(process, to).unwrap_or_else(|| site.host(to).url.clone());
            let briefing = Briefing {
                plan: Scenario::clone(plan),
                process: process.into(),
                since: Default::default(),
                database: url(Server::Database),
                broker: url(Server::Broker),
                prefix: site.prefix.clone(),
            };
            let (history, calls) = (history.clone(), calls.clone());
            let log = logs.join(format!("{process}.log"));
            let member =
                Member { process, briefing, log, history, calls, life: None, has_lived: false };
            (process, member)
        };
        Self { members: plan.processes.all().map(member).collect() }
    }

    /// Brings each process to the state that the strikes which now last demand.
    pub async fn suffer(&mut self, active: &[Strike]) -> Result<()> {
        for member in self.members.values_mut() {
            member.suffer(active).await.with_context(|| format!("directing {}", member.process))?;
        }
        Ok(())
    }

    /// Sees to a process that has ended, which is an error unless it was asked to.
    pub async fn bury(&mut self, process: Process) -> Result<()> {
        let Some(member) = self.members.get_mut(&process) else { return Ok(()) };
        let Some(mut life) = member.life.take() else { return Ok(()) };
        let status = life.child.wait().await?;
        // SIGTERM kills a process that is too young to have a handler.
        let is_orderly = status.success() || status.signal() == Some(SIGTERM);
        let log = std::fs::read_to_string(&member.log).unwrap_or_default();
        let last_words = log.lines().last().unwrap_or_default();
        ensure!(
            life.is_stopping && is_orderly,
            "{process} ended by itself ({status}): {last_words}"
        );
        Ok(())
    }

    pub fn note_transfers_done(&mut self, process: Process) {
        if let Some(life) = self.members.get_mut(&process).and_then(|one| one.life.as_mut()) {
            life.transfers_done = true;
        }
    }

    /// Once the run has healed, a ledger service that is not running will make no more.
    pub fn are_transfers_done(&self) -> bool {
        let apps = self.members.values().filter(|member| member.process.role == Role::App);
        apps.flat_map(|app| &app.life).all(|life| life.transfers_done || life.is_paused)
    }
}

impl Member {
    async fn suffer(&mut self, active: &[Strike]) -> Result<()> {
        let process = Some(self.process);
        let has = |kind| active.iter().any(|it| it.process == process && it.fault.kind == kind);
        let (is_stopped, is_paused) = (has(FaultKind::Stop), has(FaultKind::Pause));
        if has(FaultKind::Crash) || has(FaultKind::HandlerCrash) {
            if let Some(Life { mut child, _line, .. }) = self.life.take() {
                child.kill().await?;
            }
        } else if self.life.is_none() && !is_stopped {
            self.life = Some(self.start()?);
        }
        let Some(life) = &mut self.life else { return Ok(()) };
        if is_stopped && !std::mem::replace(&mut life.is_stopping, true) {
            life.child.terminate()?;
        }
        match (std::mem::replace(&mut life.is_paused, is_paused), is_paused) {
            (false, true) => life.child.pause()?,
            (true, false) => life.child.resume()?,
            _ => {}
        }
        Ok(())
    }

    fn start(&mut self) -> Result<Life> {
        if std::mem::replace(&mut self.has_lived, true) {
            self.briefing.since = self.history.now();
        }
        let mut command = Command::new(this_program()?);
        // What `ps` shows.
        command.arg0(format!("stormbox-{}", self.process));
        command.arg("--child").stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(File::options().create(true).append(true).open(&self.log)?);
        let mut child = stormbox_servers::Process::spawn(command)?;
        let line = Line {
            process: self.process,
            history: self.history.clone(),
            calls: self.calls.clone(),
        };
        let pipes = child.stdin.take().zip(child.stdout.take()).context("it has no pipes")?;
        let briefing = encode(&self.briefing);
        let mut _line = JoinSet::new();
        _line.spawn(async move {
            // However the talk ends, the process's exit status says why.
            let _ = line.serve(&briefing, pipes).await;
            line.call(None).await;
        });
        Ok(Life { child, _line, is_stopping: false, is_paused: false, transfers_done: false })
    }
}

/// Where it can, by a name that still works after a build has replaced the file.
fn this_program() -> std::io::Result<PathBuf> {
    let own = Path::new("/proc/self/exe");
    if own.exists() { Ok(own.into()) } else { std::env::current_exe() }
}

/// The runner's end of a child's line.
struct Line {
    process: Process,
    history: History,
    calls: mpsc::UnboundedSender<Call>,
}

impl Line {
    async fn serve(&self, briefing: &[u8], pipes: (ChildStdin, ChildStdout)) -> Result<()> {
        let (mut replies, mut requests) = (pipes.0, BufReader::new(pipes.1).lines());
        let name = self.process.to_string();
        replies.write_all(briefing).await?;
        while let Some(request) = requests.next_line().await? {
            let mut reply = Reply::default();
            match serde_json::from_str(&request)? {
                Request::Now => {}
                Request::Record(what) => self.history.record(&name, what),
                Request::Ask(question) => reply = self.call(Some(question)).await,
            }
            replies.write_all(&encode(&Reply { now: self.history.now(), ..reply })).await?;
        }
        Ok(())
    }

    async fn call(&self, question: Option<Question>) -> Reply {
        let (reply, replied) = oneshot::channel();
        let _ = self.calls.send(Call { process: self.process, question, reply });
        replied.await.unwrap_or_default()
    }
}
