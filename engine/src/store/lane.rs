//! Topics, their lanes, and who owns them.

use std::fmt;
use std::sync::Arc;

use uuid::Uuid;

/// How many lanes each topic has. The store gives a row its lane: by a hash of its key, or evenly
/// if it has none.
pub const LANES: u8 = 16;

/// A line of messages with one destination.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topic {
    /// The consumer whose handler gets the messages of this local topic, or `None` for the broker.
    pub consumer: Option<Arc<str>>,
    /// The messages' own topic.
    pub name: Arc<str>,
}

impl Topic {
    /// A topic that is published to the broker.
    pub fn outgoing(name: impl Into<Arc<str>>) -> Self {
        Self { consumer: None, name: name.into() }
    }

    /// A topic that is delivered to a handler of `consumer`.
    pub fn local(consumer: impl Into<Arc<str>>, name: impl Into<Arc<str>>) -> Self {
        Self { consumer: Some(consumer.into()), name: name.into() }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.consumer {
            Some(consumer) => write!(f, "{}@{}", self.name.escape_debug(), consumer.escape_debug()),
            None => self.name.escape_debug().fmt(f),
        }
    }
}

/// One run of one relay. A restart gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RelayId(pub Uuid);

/// A relay, as its heartbeat describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Which relay.
    pub relay: RelayId,
    /// The topics that it can deliver now, and so wants a share of.
    pub topics: Vec<Topic>,
}

/// A lane at one epoch. The epoch starts at 0 and rises at each claim and release, so that it names
/// one owner's one tenure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    /// Below [`LANES`].
    pub lane: u8,
    /// The lane's epoch.
    pub epoch: u64,
}

/// A lane with work to do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    /// Its topic.
    pub topic: Topic,
    /// The lane, and its epoch now.
    pub lease: Lease,
    /// Who has it.
    pub owner: Owner,
    /// It has outbox rows.
    pub pending: bool,
    /// [`read_due`](super::Store::read_due) would return rows.
    pub due: bool,
}

/// Who has a lane, as one relay sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// No one, or another relay that has expired or been forgotten.
    Nobody,
    /// The relay that asks, whether or not it has expired.
    Me,
    /// Another live relay.
    Other,
}

/// A lane that was won.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claimed {
    /// The new lease.
    pub lease: Lease,
    /// It was taken from another relay, which never released it and so may have crashed.
    pub taken_over: bool,
}

/// Whether a write's lease held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Fence {
    /// It did, and the write was made.
    Held,
    /// It did not, and nothing changed.
    Lost,
}
