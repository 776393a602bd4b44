//! The `stormbox` binary under test.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::process::Command;

pub(super) async fn build() -> Result<PathBuf> {
    eprintln!("building the `stormbox` binary, which takes some minutes the first time");
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["build", "--release", "--package", "stormbox-cli"]);
    cargo.arg("--message-format=json-render-diagnostics").current_dir(env!("CARGO_MANIFEST_DIR"));
    // Build scripts watch what `cargo run` tells us of our own package, and would run again.
    for (name, _) in env::vars_os() {
        let is_ours = |prefix| name.to_string_lossy().starts_with(prefix);
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].into_iter().any(is_ours) {
            cargo.env_remove(name);
        }
    }
    let advice = "could not build `stormbox`; give a binary with --stormbox";
    let output = cargo.stdout(Stdio::piped()).spawn().context(advice)?.wait_with_output().await?;
    ensure!(output.status.success(), advice);
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let built = messages.flatten().filter_map(|it| it["executable"].as_str().map(PathBuf::from));
    built.last().context(advice)
}

/// The binary with its default settings, whatever our own environment says.
pub fn command(stormbox: &Path, database_url: &str) -> std::process::Command {
    let mut command = std::process::Command::new(stormbox);
    for (name, _) in env::vars_os() {
        if name.to_string_lossy().starts_with("STORMBOX_") {
            command.env_remove(name);
        }
    }
    // Not an argument, which anyone on the machine could read.
    command.env("STORMBOX_DATABASE", database_url);
    command
}

pub(super) async fn migrate(stormbox: &Path, url: &str) -> Result<()> {
    let output = Command::from(command(stormbox, url)).arg("migrate").output().await;
    let output = output.with_context(|| format!("running {}", stormbox.display()))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`stormbox migrate` failed: {}", complaint.trim());
    Ok(())
}
