//! The scenario file.

pub mod catalog;
mod fault;
mod features;
mod parse;
mod processes;
mod seam;
mod validate;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stormbox::Settings;

pub use self::fault::{Direction, Fault, FaultFamily, FaultKind, Server};
pub use self::features::{Cancel, Consumption, Features, Flaw};
pub use self::parse::FileError;
pub use self::processes::{Process, Processes, Role, Target};
pub use self::seam::{Moment, Operation, Seam};
use crate::judge::Probe;
use crate::shop::Saga;
use crate::{Design, Name, Promise};

/// One story: what runs, what it is asked to do, and what goes wrong.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    /// What it shows, in a sentence.
    pub about: String,
    /// When the last transfer has begun and every fault ends. The run goes on until it has drained.
    #[serde(with = "humantime_serde")]
    pub duration: Duration,
    /// How long the run goes on after it has drained, so that old ids must have been purged.
    #[serde(default, with = "humantime_serde", skip_serializing_if = "is_default")]
    pub linger: Duration,
    /// The broker model. If none is named, seeds take each in turn.
    pub broker: Option<BrokerKind>,
    /// A known-bad design to run in place of the right one.
    pub design: Option<Design>,
    /// The topics on which transfers are announced.
    #[serde(default = "one_topic")]
    pub topics: Vec<Name>,
    /// The statement service enqueues a receipt from its handler.
    #[serde(default, skip_serializing_if = "is_default")]
    pub receipts: bool,
    /// The order saga runs in place of the bank.
    pub saga: Option<Saga>,
    /// What the operator does with dead letters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub operator: OperatorPolicy,
    /// How many of each process run.
    #[serde(default)]
    pub processes: Processes,
    /// How they send and consume.
    #[serde(default, skip_serializing_if = "is_default")]
    pub features: Features,
    /// The engine's settings, in every process.
    #[serde(default, skip_serializing_if = "is_default")]
    pub settings: Settings,
    /// What the seed adds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub draw: Draw,
    /// What must be seen, beyond the promises.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expect: Expect,
    /// The transfers that every run has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transfers: Vec<Transfer>,
    /// The faults that every run has. A sweep fails if one of them never fired.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Fault>,
}

/// Which broker the simulator models.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum BrokerKind {
    /// Partitions, consumer groups and pipelined runs.
    Kafka,
    /// One queue for each consumer, and one unconfirmed message for each key.
    RabbitMq,
}

/// What the operator does with each dead letter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OperatorPolicy {
    /// Has it tried again.
    #[default]
    Replay,
    /// Deletes it.
    Discard,
    /// Leaves it until every fault has ended, and then has it tried again.
    Away,
}

/// What the seed adds to a scenario.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Draw {
    /// How many transfers.
    pub transfers: u32,
    /// They begin within this time, if not within the whole duration.
    #[serde(with = "humantime_serde")]
    pub within: Option<Duration>,
    /// Among how many accounts. Each account is a key.
    pub accounts: u16,
    /// The bytes that each of their messages carries beyond its own.
    pub padding: u32,
    /// Some roll back, stay open for a while, have no key, or come in parts, and one account is busy.
    pub variety: bool,
    /// The percentage that are scheduled, of which half have a cancel.
    pub scheduled: u8,
    /// The most faults.
    pub faults: u32,
    /// Their kinds. If none is listed, the seed switches some on.
    pub kinds: Vec<FaultKind>,
    /// The seed also draws the settings, the processes, the topics and the size of all the above.
    pub everything: bool,
}

impl Default for Draw {
    fn default() -> Self {
        Self {
            transfers: 0,
            within: None,
            accounts: 8,
            padding: 0,
            variety: false,
            scheduled: 0,
            faults: 0,
            kinds: Vec::new(),
            everything: false,
        }
    }
}

/// What a scenario demands beyond the promises.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    /// The scenario is meant to break this promise, and runs only when it is named.
    pub broken: Option<Promise>,
    /// Delivery takes no longer than this once faults allow it, in place of the general limit.
    #[serde(with = "humantime_serde")]
    pub within: Option<Duration>,
    /// Each of these happens in some run of a sweep.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sometimes: Vec<Probe>,
    /// None of these happens in any run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub never: Vec<Probe>,
}

/// One transaction of the ledger service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Transfer {
    /// What faults and reports call it. By default, its place in the list, from 1.
    pub number: Option<u32>,
    /// When it begins.
    #[serde(with = "humantime_serde")]
    pub at: Duration,
    /// The account that pays, which is the key of its messages.
    pub from: u16,
    /// The account that is paid.
    pub to: u16,
    /// How much, in each part.
    pub cents: u32,
    /// Where it is announced. By default, on the first topic.
    pub topic: Option<Name>,
    /// It is paid in this many parts, each with a message of its own.
    #[serde(skip_serializing_if = "is_one")]
    pub parts: u8,
    /// Its messages have no key.
    #[serde(skip_serializing_if = "is_default")]
    pub keyless: bool,
    /// The bytes that each message carries beyond its own.
    #[serde(skip_serializing_if = "is_default")]
    pub padding: u32,
    /// How long its transaction stays open after it enqueues.
    #[serde(with = "humantime_serde", skip_serializing_if = "is_default")]
    pub open_for: Duration,
    /// How it ends.
    #[serde(skip_serializing_if = "is_default")]
    pub end: Ending,
    /// Its messages are scheduled for this much later.
    #[serde(with = "humantime_serde")]
    pub delay: Option<Duration>,
    /// They are then cancelled.
    pub cancel: Option<Cancel>,
    /// What keeps them from every typed handler.
    pub flaw: Option<Flaw>,
}

impl Default for Transfer {
    fn default() -> Self {
        Self {
            number: None,
            at: Duration::ZERO,
            from: 0,
            to: 1,
            cents: 100,
            topic: None,
            parts: 1,
            keyless: false,
            padding: 0,
            open_for: Duration::ZERO,
            end: Ending::Commit,
            delay: None,
            cancel: None,
            flaw: None,
        }
    }
}

/// How a transfer's transaction ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// It commits.
    #[default]
    Commit,
    /// It rolls back.
    Rollback,
    /// It enqueues, rolls back to a savepoint, and then does its work again and commits.
    Savepoint,
}

fn one_topic() -> Vec<Name> {
    vec!["transfers".into()]
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn is_one(value: &u8) -> bool {
    *value == 1
}
