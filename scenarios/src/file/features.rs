//! The parts of the engine that the bank uses only when a scenario says so.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Operation, Role, Scenario, is_default};
use crate::Name;

/// How the bank sends and consumes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Features {
    /// Announcements are typed messages of two kinds, each with a handler of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub typed: bool,
    /// Each transfer has a trace.
    #[serde(skip_serializing_if = "is_default")]
    pub traced: bool,
    /// How the SMS service consumes.
    pub sms: Consumption,
    /// How the statement service does.
    pub statements: Consumption,
    /// The services that are fed by the ledger's transaction, and not by the broker.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub listeners: Vec<Name>,
    /// The topic that is on a broker of its own.
    pub second_broker: Option<Name>,
}

/// How a service takes its messages.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
pub enum Consumption {
    /// A handler with a transaction for each message.
    #[default]
    Single,
    /// A batch handler.
    Batch,
    /// A handler with no transaction, which calls an outside service.
    Outside,
    /// A loop of its own, which checks one id in each transaction.
    OwnLoop,
    /// The same, with a batch of them.
    OwnBatchLoop,
}

/// Why no typed handler can take a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Flaw {
    /// Its payload does not decode.
    Garbled,
    /// Its kind has no handler.
    UnknownKind,
}

/// A second transaction, which cancels a scheduled transfer's messages and pays the money back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cancel {
    /// How long after the transfer's commit it begins.
    #[serde(with = "humantime_serde")]
    pub after: Duration,
    /// How long it stays open after it cancels.
    #[serde(with = "humantime_serde", skip_serializing_if = "is_default")]
    pub open_for: Duration,
    /// It rolls back.
    #[serde(skip_serializing_if = "is_default")]
    pub rollback: bool,
}

impl Features {
    /// How `role` consumes.
    pub fn consumption(&self, role: Role) -> Consumption {
        match role {
            Role::Sms => self.sms,
            Role::Statements => self.statements,
            _ => Consumption::Single,
        }
    }

    /// Whether `role` consumes with no inbox.
    pub fn has_own_loop(&self, role: Role) -> bool {
        matches!(self.consumption(role), Consumption::OwnLoop | Consumption::OwnBatchLoop)
    }

    /// Whether `role` is a listener.
    pub fn listens(&self, role: Role) -> bool {
        self.listeners.contains(&role.name())
    }

    /// Whether some service consumes in one of these ways.
    pub(crate) fn uses(&self, ways: &[Consumption]) -> bool {
        ways.contains(&self.sms) || ways.contains(&self.statements)
    }

    /// Whether a message with a flaw would be a dead letter for every service.
    pub(crate) fn buries_flaws(&self) -> bool {
        self.typed && !self.uses(&[Consumption::OwnLoop, Consumption::OwnBatchLoop])
    }
}

impl Scenario {
    /// Whether anything is published. If not, there are only listeners.
    pub fn publishes(&self) -> bool {
        self.processes.relay > 0 || self.app_publishes()
    }

    /// Whether a process of this role makes the call.
    pub(crate) fn makes(&self, role: Role, operation: Operation) -> bool {
        use Operation::*;
        let commits_itself = self.features.consumption(role) == Consumption::Outside;
        if self.features.has_own_loop(role) {
            let on_database =
                matches!(operation, Verify | Begin | Check | Enqueue | Commit | Purge);
            return on_database || matches!(operation, Subscribe | Receive | Acknowledge);
        }
        operation.is_made_by(role)
            || operation == Commit && commits_itself
            || role == Role::App && self.app_publishes() && operation.is_made_by(Role::Relay)
    }

    fn app_publishes(&self) -> bool {
        self.processes.embedded_relay || self.design.is_some_and(|it| it.has_no_outbox())
    }
}
