//! Standard output, as text or as JSON.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints a command's result in the form that was asked for.
    pub fn result(self, text: impl Display, object: Value) -> anyhow::Result<()> {
        if self.json { print(format_args!("{object}\n")) } else { print(format_args!("{text}\n")) }
    }

    pub fn error(self, error: &anyhow::Error) {
        let reason = format!("{error:#}");
        eprintln!("error: {reason}");
        if self.json {
            // There is nowhere left to report a second failure.
            let _ = self.result("", json!({ "error": reason }));
        }
    }
}

/// A reader that has seen enough, such as `head`, is no failure.
fn print(text: impl Display) -> anyhow::Result<()> {
    match write!(io::stdout().lock(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Stored text on one line, with nothing in it that a terminal would obey.
pub fn inert(text: &str) -> String {
    let escaped = |character: char| match character {
        '"' | '\'' => character.to_string(),
        _ => character.escape_debug().to_string(),
    };
    text.chars().map(escaped).collect()
}
