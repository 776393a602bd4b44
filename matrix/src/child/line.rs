//! A child's end of its line to the runner: standard input and output.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use serde::de::DeserializeOwned;
use stormbox_scenarios::history::What;
use stormbox_scenarios::process::Stage;
use stormbox_scenarios::{Mishap, Visit};

use super::protocol::{Question, Reply, Request, encode};

pub struct Line;

pub fn hear<T: DeserializeOwned>() -> Result<T> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// Blocks the whole process until the runner replies, which after a crash it never does.
pub fn call(request: &Request) -> Reply {
    let mut output = io::stdout().lock();
    let sent = output.write_all(&encode(request)).and_then(|()| output.flush());
    sent.map_err(Into::into).and_then(|()| hear()).unwrap_or_else(|error| {
        eprintln!("the runner has gone: {error}");
        std::process::exit(1)
    })
}

impl Stage for Line {
    fn now(&self) -> Duration {
        call(&Request::Now).now
    }

    fn record(&self, what: What) {
        call(&Request::Record(what));
    }

    fn visit(&self, visit: Visit) -> Vec<Mishap> {
        call(&Request::Ask(Question::Visit(visit))).mishaps
    }

    fn transfers_done(&self) {
        call(&Request::Ask(Question::TransfersDone));
    }
}
