//! Shows the results.

use std::path::Path;

use anyhow::Result;

use crate::results::Results;

/// Saves the results in `out`. With `json` they are also the last line of standard output.
pub fn write(results: &Results, out: &Path, json: bool) -> Result<()> {
    let text = serde_json::to_string(results)?;
    std::fs::create_dir_all(out)?;
    std::fs::write(out.join("results.json"), &text)?;
    if json {
        println!("{text}");
    }
    Ok(())
}
