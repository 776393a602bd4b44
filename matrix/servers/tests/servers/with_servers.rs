use std::path::Path;
use std::process::Stdio;

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use stormbox_servers::Provider;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::support::{Footprint, containers, my_turn, soon, until};

fn with_servers(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_with-servers"));
    command.args(arguments);
    command
}

#[tokio::test]
async fn gives_the_url_and_returns_the_status() -> Result<()> {
    let _turn = my_turn().await;
    let output =
        with_servers(&["postgres15", "--", "sh", "-c", "echo $STORMBOX_POSTGRES_URL; exit 7"])
            .output()
            .await?;
    assert_eq!(output.status.code(), Some(7), "{output:?}");
    assert!(output.stdout.starts_with(b"postgres://stormbox@127.0.0.1:"), "{output:?}");
    Ok(())
}

#[tokio::test]
async fn names_what_is_wrong() -> Result<()> {
    let clash = with_servers(&["mysql", "mariadb", "--", "true"]).output().await?;
    assert_eq!(clash.status.code(), Some(2));
    assert!(String::from_utf8(clash.stderr)?.contains("both set STORMBOX_MYSQL_URL"));

    let empty = tempfile::tempdir()?;
    let mut command = with_servers(&["--provider", "local", "kafka3", "--", "true"]);
    let missing = command.env("STORMBOX_SERVERS", empty.path()).output().await?;
    assert_eq!(missing.status.code(), Some(1));
    assert!(String::from_utf8(missing.stderr)?.contains("ci/install-servers kafka`"));
    Ok(())
}

#[tokio::test]
async fn leaves_nothing_behind_whatever_the_signal() -> Result<()> {
    let _turn = my_turn().await;
    let cases = [
        ("postgres", Signal::INT),
        ("postgres", Signal::TERM),
        ("postgres", Signal::KILL),
        ("rabbitmq", Signal::KILL),
    ];
    for (server, signal) in cases {
        let earlier = containers();
        let script = format!("echo $STORMBOX_{}_CA_FILE; exec cat", server.to_uppercase());
        let mut command = with_servers(&["--secure", server, "--", "sh", "-c", &script]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let _keeps_cat_running = child.stdin.take();
        let ca_file = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .next_line()
            .await?
            .expect("no output");
        let footprint = Footprint::of(Path::new(&ca_file).parent().unwrap().into(), &earlier);
        footprint.assert_running_on(Provider::detect().await);

        kill_process(Pid::from_raw(child.id().unwrap().cast_signed()).unwrap(), signal)?;
        assert!(!soon(child.wait()).await?.success());
        until(|| footprint.leftovers().is_empty()).await;
    }
    Ok(())
}
