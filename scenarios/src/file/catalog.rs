//! The scenarios that ship with Stormbox.

use std::path::Path;

use include_dir::{Dir, include_dir};

use super::{FileError, Scenario};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/files");

/// Each one's name and text, in the order of their names.
pub fn texts() -> Vec<(&'static str, &'static str)> {
    let named = |file: &'static include_dir::File| {
        Some((file.path().file_stem()?.to_str()?, file.contents_utf8()?))
    };
    let mut texts: Vec<_> = FILES.files().filter_map(named).collect();
    texts.sort_unstable();
    texts
}

/// Each one, with its name.
pub fn all() -> Result<Vec<(&'static str, Scenario)>, FileError> {
    texts().into_iter().map(|(name, text)| Ok((name, Scenario::parse(name, text)?))).collect()
}

/// The shipped scenario with this name, or else the file with this path.
pub fn find(name: &str) -> Result<Scenario, FileError> {
    match texts().into_iter().find(|&(shipped, _)| shipped == name) {
        Some((_, text)) => Scenario::parse(name, text),
        None if Path::new(name).exists() => Scenario::read(Path::new(name)),
        None => Err(FileError {
            file: name.into(),
            line: None,
            cause: "no scenario has this name, and no file has this path".into(),
        }),
    }
}
