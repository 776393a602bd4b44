//! Shows the results: as tables, as JSON and as plots.
//!
//! The out folder gets `results.json`, `results.md` and the plots. All are drawn from a [`Report`],
//! which is what the JSON holds, so saved files can be joined and drawn again.

mod plot;
mod setup;
mod summary;
mod table;
#[cfg(test)]
mod tests;
mod words;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use self::setup::Setup;
pub use self::setup::server_version;
use self::summary::Benchmark;
use self::table::Format;
use crate::results::Results;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// More than one only if it joins invocations that differed in them.
    setups: Vec<Setup>,
    benchmarks: Vec<Benchmark>,
}

/// [Shows](Report::show) what this invocation measured.
pub fn write(results: &Results, out: &Path, json: bool) -> Result<()> {
    Report::of(results).show(out, json)
}

/// Saves only `results.json`, of an invocation that is still going.
pub fn save_so_far(results: &Results, out: &Path) -> Result<()> {
    Report::of(results).save_json(out).with_context(|| format!("saving in {}", out.display()))
}

/// Joins saved reports. Of a case that is in several, the last counts.
pub fn read(files: &[PathBuf]) -> Result<Report> {
    let mut joined = Report::default();
    for file in files {
        let text = fs::read(file).with_context(|| format!("reading {}", file.display()))?;
        let complaint = || format!("{} is not the results.json of a load test", file.display());
        joined.update(serde_json::from_slice(&text).with_context(complaint)?);
    }
    Ok(joined)
}

impl Report {
    fn of(results: &Results) -> Self {
        let benchmarks = summary::summarize(results);
        Self { setups: vec![Setup::here(results.servers.clone(), &benchmarks)], benchmarks }
    }

    /// Saves the files in `out`, and prints the tables. With `json` the report is also the last line
    /// of standard output.
    pub fn show(&self, out: &Path, json: bool) -> Result<()> {
        // Printed even if nothing can be saved, since the figures may have taken an hour.
        let saved = self.save(out).with_context(|| format!("saving in {}", out.display()));
        let mut stdout = std::io::stdout().lock();
        write!(stdout, "{}", table::render(self, Format::Terminal))?;
        if json {
            writeln!(stdout, "{}", serde_json::to_string(self)?)?;
        }
        saved.inspect(|()| eprintln!("The tables, the JSON and the plots are in {}", out.display()))
    }

    /// Whether every run gave its figures.
    pub fn is_complete(&self) -> bool {
        let mut rows = self.benchmarks.iter().flat_map(Benchmark::rows);
        rows.all(|(_, subject)| subject.no_figure.is_empty())
    }

    /// A kill leaves either the file as it was, or the new one.
    fn save_json(&self, out: &Path) -> Result<()> {
        fs::create_dir_all(out)?;
        let new = out.join("results.json.new");
        fs::write(&new, serde_json::to_string(self)? + "\n")?;
        Ok(fs::rename(new, out.join("results.json"))?)
    }

    fn save(&self, out: &Path) -> Result<()> {
        self.save_json(out)?;
        fs::write(out.join("results.md"), table::render(self, Format::Markdown))?;
        for benchmark in &self.benchmarks {
            for (name, svg) in plot::all(benchmark)? {
                fs::write(out.join(name), svg)?;
            }
        }
        Ok(())
    }

    fn update(&mut self, later: Self) {
        for setup in later.setups {
            match self.setups.iter_mut().find(|earlier| earlier.agrees_with(&setup)) {
                Some(earlier) => earlier.versions.extend(setup.versions),
                None => self.setups.push(setup),
            }
        }
        for benchmark in later.benchmarks {
            match self.benchmarks.iter_mut().find(|earlier| earlier.name == benchmark.name) {
                Some(earlier) => earlier.update(benchmark.cases),
                None => self.benchmarks.push(benchmark),
            }
        }
    }
}
