//! The places in a process where a fault can fire.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use super::{Role, Server};

/// A call that a process makes.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Operation {
    /// Opens a transfer's or a handler's transaction.
    Begin,
    /// Writes messages to the outbox.
    Enqueue,
    /// Commits a transfer.
    Commit,
    /// Rolls a transaction back.
    Rollback,
    /// Checks the tables, at start.
    Verify,
    /// Renews a relay's lease.
    Heartbeat,
    /// Looks for lanes with work.
    Poll,
    /// Takes lanes.
    Claim,
    /// Reads a batch.
    Read,
    /// Deletes rows that the broker confirmed.
    Delete,
    /// Writes to the parked table.
    Park,
    /// Gives lanes up.
    Release,
    /// Hands everything over, at a stop.
    Leave,
    /// Records received ids, and stores the new messages.
    Admit,
    /// Counts an inbox's backlog.
    Count,
    /// Deletes old ids.
    Purge,
    /// Deletes what the archive has kept for long enough.
    PurgeArchive,
    /// Deletes a scheduled message.
    Cancel,
    /// Enqueues the scheduled messages that are due.
    Promote,
    /// Asks whether ids are new, in the caller's transaction.
    Check,
    /// Runs a handler's own statements.
    Handle,
    /// Deletes a handled row and commits the effect.
    Complete,
    /// Asks the broker about a topic.
    Probe,
    /// Sends a batch to the broker.
    Publish,
    /// Joins a topic's readers.
    Subscribe,
    /// Takes a batch from the broker.
    Receive,
    /// Acknowledges that batch.
    Acknowledge,
}

impl Operation {
    /// Whom it calls.
    pub fn server(self) -> Server {
        use Operation::*;
        match self {
            Probe | Publish | Subscribe | Receive | Acknowledge => Server::Broker,
            _ => Server::Database,
        }
    }

    /// Whether a process of this role makes the call, not counting a relay embedded in it.
    pub fn is_made_by(self, role: Role) -> bool {
        use Operation::*;
        let consumes = Role::CONSUMERS.contains(&role);
        match self {
            Commit => role == Role::App,
            Cancel => matches!(role, Role::App | Role::Orders),
            Begin | Rollback => role != Role::Relay,
            Enqueue => !matches!(role, Role::Relay | Role::Sms),
            Verify | Heartbeat | Poll | Claim | Read | Park | Release | Leave | Promote
            | PurgeArchive => role != Role::App,
            Delete | Probe | Publish => role == Role::Relay,
            Admit | Check | Count | Purge | Handle | Complete | Subscribe | Receive
            | Acknowledge => consumes,
        }
    }
}

/// When, in a call.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, VariantArray,
)]
#[strum(serialize_all = "lowercase")]
pub enum Moment {
    /// Nothing has been sent.
    Before,
    /// The request is on its way.
    During,
    /// It succeeded, and the caller is about to learn that.
    After,
}

/// One moment of one kind of call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seam(pub Moment, pub Operation);

impl fmt::Display for Seam {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.0, self.1)
    }
}
