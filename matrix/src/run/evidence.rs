//! Keeps what is needed to understand a run.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use stormbox_scenarios::history::{Event, Narrator};

use super::Site;
use crate::cell::Conditions;
use crate::child::protocol::encode;

/// Returns the new folder. An earlier run's is never overwritten, since a race may not recur.
pub(super) fn keep(
    site: &Site,
    history: &[Event],
    logs: &Path,
    conditions: &Conditions,
) -> Result<PathBuf> {
    let job = site.job;
    fs::create_dir_all(&conditions.out).with_context(|| conditions.out.display().to_string())?;
    let name = format!("{}-{}-{}-", job.cell.name(), job.name, conditions.seed);
    let folder = tempfile::Builder::new().prefix(&name).tempdir_in(&conditions.out)?.keep();

    let mut narrator = Narrator::default();
    let story: String = history.iter().map(|event| narrator.line(event) + "\n").collect();
    fs::write(folder.join("history.txt"), story)?;
    fs::write(folder.join("history.jsonl"), Vec::from_iter(history.iter().flat_map(encode)))?;
    fs::write(folder.join("plan.toml"), job.plan.to_toml())?;

    let mut files = [site.database.logs(), site.broker.logs()].concat();
    for entry in fs::read_dir(logs)? {
        files.push(entry?.path());
    }
    for file in files {
        fs::copy(&file, folder.join(file.file_name().unwrap_or_default()))?;
    }
    Ok(folder)
}
