//! Runs a command beside fresh servers.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use futures_util::future::try_join_all;
use rustix::process::{Pid, Signal, kill_process};
use stormbox_servers::{Endpoint, Kind, Options, Provider, Server};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

/// Starts servers, runs a command, removes the servers, and exits with the command's status.
///
/// The command finds them in STORMBOX_POSTGRES_URL, STORMBOX_MYSQL_URL, STORMBOX_KAFKA_URL and STORMBOX_RABBITMQ_URL.
/// With --secure, each also has variables that end in _CA_FILE, _USER and _PASSWORD.
#[derive(Parser)]
#[command(name = "with-servers")]
struct Arguments {
    /// Where the servers run [default: containers if an engine answers, else local]
    #[arg(long)]
    provider: Option<Provider>,
    /// Require TLS and a password
    #[arg(long)]
    secure: bool,
    /// The servers to start
    #[arg(required = true)]
    servers: Vec<Kind>,
    /// The command and its arguments
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let Arguments { provider, secure, servers: kinds, command } = Arguments::parse();
    for (index, kind) in kinds.iter().enumerate() {
        if let Some(other) = kinds[..index].iter().find(|other| other.family() == kind.family()) {
            let clash =
                format!("{other} and {kind} would both set {}", kind.family().variable("URL"));
            Arguments::command().error(ErrorKind::ArgumentConflict, clash).exit();
        }
    }

    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut next_signal = async || {
        tokio::select! {
            _ = interrupt.recv() => Signal::INT,
            _ = terminate.recv() => Signal::TERM,
        }
    };

    let options = Options { provider, secure, links: 0, ..Options::default() };
    let servers = tokio::select! {
        servers = try_join_all(kinds.iter().map(|&kind| Server::start(kind, &options))) => servers?,
        signal = next_signal() => return Ok(killed_by(signal.as_raw())),
    };

    // It stays in our process group, so that it can use the terminal.
    let mut child = Command::new(&command[0])
        .args(&command[1..])
        .envs(servers.iter().flat_map(|server| variables(server.endpoint())))
        .spawn()
        .with_context(|| format!("running {}", command[0].display()))?;
    loop {
        tokio::select! {
            status = child.wait() => {
                let status = status?;
                return Ok(status.signal().map_or(ExitCode::from(status.code().unwrap_or(1) as u8), killed_by));
            }
            signal = next_signal() => {
                if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
                    kill_process(pid, signal)?;
                }
            }
        }
    }
}

/// The status that a shell would report.
fn killed_by(signal: i32) -> ExitCode {
    ExitCode::from(128 + signal as u8)
}

fn variables(endpoint: &Endpoint) -> impl Iterator<Item = (String, OsString)> {
    let mut values = vec![("URL", endpoint.url().into())];
    if let (Some(ca_file), Some(password)) = (&endpoint.ca_file, &endpoint.password) {
        values.extend([
            ("CA_FILE", ca_file.into()),
            ("USER", endpoint.user.into()),
            ("PASSWORD", password.into()),
        ]);
    }
    values.into_iter().map(|(suffix, value)| (endpoint.kind.family().variable(suffix), value))
}
