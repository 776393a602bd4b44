//! A child process that can be signalled, and that never outlives its parent.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};

use crate::janitor::Janitor;

const DEATH_POLL: Duration = Duration::from_millis(2);
/// A killed process lingers only while it is stuck in the kernel.
const DEATH_WAIT_MAX: Duration = Duration::from_secs(30);

/// A child process in a process group of its own. The group is killed when this is dropped, and also when this
/// process dies, by whatever signal.
pub struct Process {
    /// The child's standard input, if it was piped.
    pub stdin: Option<ChildStdin>,
    /// The child's standard output, if it was piped.
    pub stdout: Option<ChildStdout>,
    /// The child's standard error, if it was piped.
    pub stderr: Option<ChildStderr>,
    child: Child,
    janitor: Janitor,
}

impl Process {
    /// Starts the command. Call this inside a tokio runtime.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let janitor = Janitor::hire("kill -s KILL 0", &[])?;
        command.process_group(janitor.group());
        let mut child = tokio::process::Command::from(command).spawn()?;
        Ok(Process {
            stdin: child.stdin.take(),
            stdout: child.stdout.take(),
            stderr: child.stderr.take(),
            child,
            janitor,
        })
    }

    /// The process id, until the child has been seen to exit.
    pub fn id(&self) -> Option<u32> {
        self.child.id()
    }

    /// Freezes the child with SIGSTOP. Like every signal here, it does nothing to a child that has exited.
    pub fn pause(&self) -> io::Result<()> {
        self.signal(Signal::STOP)
    }

    /// Lets a paused child go on, with SIGCONT.
    pub fn resume(&self) -> io::Result<()> {
        self.signal(Signal::CONT)
    }

    /// Asks the child to exit, with SIGTERM. A paused child sees it once it is resumed.
    pub fn terminate(&self) -> io::Result<()> {
        self.signal(Signal::TERM)
    }

    /// Sends SIGKILL to the child and to all that it started, and waits until they are gone.
    pub async fn kill(&mut self) -> io::Result<ExitStatus> {
        let killed = self.kill_family();
        tokio::task::spawn_blocking(move || await_death(&killed)).await?;
        self.wait().await
    }

    /// Waits for the child to exit. This is safe to cancel, and to call again.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// The child's exit status, if it has exited.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.child.try_wait()
    }

    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.id()?.cast_signed())
    }

    fn signal(&self, signal: Signal) -> io::Result<()> {
        self.pid().map_or(Ok(()), |pid| Ok(kill_process(pid, signal)?))
    }

    /// Killing the group is not enough: each PostgreSQL backend starts a session of its own, and would go on
    /// committing after the crash.
    fn kill_family(&self) -> Vec<Pid> {
        let mut family = Vec::new();
        let mut unvisited = Vec::from_iter(self.pid());
        while let Some(pid) = unvisited.pop() {
            // Frozen first, so that it neither starts nor reaps a child while we look.
            let _ = kill_process(pid, Signal::STOP);
            unvisited.extend(children(pid));
            family.push(pid);
        }
        for &pid in family.iter().rev() {
            let _ = kill_process(pid, Signal::KILL);
        }
        if let Some(group) = Pid::from_raw(self.janitor.group()) {
            let _ = kill_process_group(group, Signal::KILL);
        }
        family
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        await_death(&self.kill_family());
    }
}

/// The named file of each of a process's threads.
fn thread_files(pid: Pid, name: &str) -> impl Iterator<Item = String> {
    let threads = fs::read_dir(format!("/proc/{}/task", pid.as_raw_nonzero()))
        .into_iter()
        .flatten()
        .flatten();
    threads.filter_map(move |thread| fs::read_to_string(thread.path().join(name)).ok())
}

fn children(pid: Pid) -> Vec<Pid> {
    let lists = thread_files(pid, "children").collect::<Vec<_>>().join(" ");
    lists.split_whitespace().filter_map(|child| Pid::from_raw(child.parse().ok()?)).collect()
}

/// The ids of a process's children.
pub fn children_of(id: u32) -> Vec<u32> {
    let found = Pid::from_raw(id.cast_signed()).map(children).unwrap_or_default();
    found.into_iter().map(|child| child.as_raw_nonzero().get().cast_unsigned()).collect()
}

fn await_death(killed: &[Pid]) {
    let runs = |&pid| thread_files(pid, "status").any(|status| !status.contains("State:\tZ"));
    let deadline = Instant::now() + DEATH_WAIT_MAX;
    while killed.iter().any(runs) && Instant::now() < deadline {
        thread::sleep(DEATH_POLL);
    }
}
