//! Reads a scenario, and says where a mistake is.

use std::io::Read;
use std::path::Path;

use toml::de::{DeTable, DeValue};

use super::Scenario;
use super::validate::Step;

const FILE_BYTES_MAX: u64 = 16 << 20;

/// A scenario that cannot be run.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}{}: {cause}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct FileError {
    /// The file's name.
    pub file: String,
    /// The line, from 1, if the mistake is on one.
    pub line: Option<usize>,
    /// What is wrong.
    pub cause: String,
}

impl Scenario {
    /// Reads the file at `path`.
    pub fn read(path: &Path) -> Result<Self, FileError> {
        let file = path.display().to_string();
        let error = |cause: String| FileError { file: file.clone(), line: None, cause };
        let mut text = String::new();
        let size = std::fs::File::open(path)
            .and_then(|opened| opened.take(FILE_BYTES_MAX + 1).read_to_string(&mut text))
            .map_err(|cause| error(cause.to_string()))?;
        if size as u64 > FILE_BYTES_MAX {
            return Err(error("a scenario file is at most 16 MiB".into()));
        }
        Self::parse(&file, &text)
    }

    /// Reads `text`, which errors call `file`.
    pub fn parse(file: &str, text: &str) -> Result<Self, FileError> {
        let error = |offset: Option<usize>, cause: String| {
            let newlines = |offset| text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            FileError { file: file.into(), line: offset.map(|at| newlines(at) + 1), cause }
        };
        let scenario: Self = toml::from_str(text).map_err(|cause| {
            error(cause.span().map(|span| span.start), with_hint(cause.message()))
        })?;
        scenario.validate().map_err(|mistake| error(locate(text, &mistake.path), mistake.cause))?;
        Ok(scenario)
    }

    /// The text of a file that reads back as this scenario.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("every part of a scenario has a TOML form")
    }
}

/// Adds what to write instead, for the two commonest slips.
fn with_hint(cause: &str) -> String {
    let hint = match cause.rsplit_once("expected ") {
        Some((_, "a duration")) => r#", in quotes and with a unit, such as "10s""#,
        Some(("invalid type: map, ", "a sequence")) => {
            "; begin each item with double brackets, as in [[faults]]"
        }
        _ => "",
    };
    format!("{cause}{hint}")
}

/// The offset of the deepest part of `path` that the text has.
fn locate(text: &str, path: &[Step]) -> Option<usize> {
    let root = DeValue::Table(DeTable::parse(text).ok()?.into_inner());
    let (mut value, mut offset) = (&root, None);
    for step in path {
        let child = match *step {
            Step::Key(key) => value.get(key),
            Step::Index(index) => value.get(index),
        };
        let Some(child) = child else { break };
        (value, offset) = (child.get_ref(), Some(child.span().start));
    }
    offset
}
