//! What a child and the runner say to each other, one JSON value a line.
//!
//! The child waits for the reply to each request. So SIGKILL loses no event that anything depended
//! on, and the history's order is one in which things really happened.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stormbox_scenarios::history::What;
use stormbox_scenarios::{Mishap, Name, Scenario, Target, Visit};

/// The runner's first line. URLs travel here because anyone can read a command line.
#[derive(Serialize, Deserialize)]
pub struct Briefing {
    /// With nothing left to draw.
    pub plan: Scenario,
    pub process: Target,
    pub since: Duration,
    pub database: String,
    pub broker: String,
    /// What the run's tables, topics and consumers start with.
    pub prefix: String,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Now,
    Record(What),
    Ask(Question),
}

/// A request that takes more than the history to answer.
#[derive(Serialize, Deserialize)]
pub enum Question {
    /// It has connected, and waits for the run to begin.
    Ready,
    Visit(Visit),
    MissingTopics,
    TransfersDone,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Reply {
    pub now: Duration,
    pub mishaps: Vec<Mishap>,
    pub missing_topics: Vec<Name>,
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(value).expect("all that is sent has a JSON form");
    line.push(b'\n');
    line
}
