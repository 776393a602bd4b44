use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use anyhow::Result;
use stormbox_servers::Process;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{soon, until};

/// The letter by which the kernel shows a process's state, `Z` if it is gone.
fn state(pid: u32) -> char {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status.split_once("State:\t").and_then(|(_, rest)| rest.chars().next()).unwrap_or('Z')
}

/// A shell, and a child of it that has left its process group.
async fn family() -> Result<(Process, [u32; 2])> {
    let mut command = Command::new("sh");
    command.args(["-c", "setsid sh -c 'echo $$; exec sleep 100' & wait"]).stdout(Stdio::piped());
    let mut process = Process::spawn(command)?;
    let child = BufReader::new(process.stdout.take().unwrap())
        .lines()
        .next_line()
        .await?
        .unwrap()
        .parse()?;
    let parent = process.id().unwrap();
    Ok((process, [parent, child]))
}

#[tokio::test]
async fn pauses_resumes_and_terminates() -> Result<()> {
    let mut command = Command::new("sleep");
    command.arg("100");
    let mut process = Process::spawn(command)?;
    let pid = process.id().unwrap();
    process.pause()?;
    until(|| state(pid) == 'T').await;
    process.resume()?;
    until(|| state(pid) == 'S').await;
    process.terminate()?;
    assert_eq!(soon(process.wait()).await?.signal(), Some(15));
    assert_eq!(process.kill().await?.signal(), Some(15));
    Ok(())
}

#[tokio::test]
async fn kill_ends_the_whole_family() -> Result<()> {
    let (mut process, pids) = family().await?;
    process.pause()?;
    assert_eq!(process.kill().await?.signal(), Some(9));
    assert_eq!(pids.map(state), ['Z'; 2]);
    Ok(())
}

#[tokio::test]
async fn a_panic_ends_the_whole_family() -> Result<()> {
    let (process, pids) = family().await?;
    let owner = tokio::spawn(async move {
        let _process = process;
        panic!("on purpose");
    });
    assert!(owner.await.is_err());
    assert_eq!(pids.map(state), ['Z'; 2]);
    Ok(())
}
