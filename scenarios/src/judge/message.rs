//! What is known of one message, and of its way to each destination.

use crate::Name;
use crate::history::{How, Id, Time};

/// A place in the history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Point {
    pub position: u64,
    pub time: Time,
}

/// Where a message must get to: the broker, or the consumer of that place in its topic's list.
pub(super) type Destination = usize;
pub(super) const BROKER: Destination = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Open,
    Committing,
    Committed(Point),
    RolledBack,
}

pub(super) struct Message {
    pub id: Id,
    pub label: Option<Name>,
    pub trace: Option<Name>,
    pub topic: usize,
    /// Its topic and key, if it has a key.
    pub line: Option<usize>,
    /// How many of its line had committed when it was enqueued.
    pub predecessors: usize,
    pub digest: Option<u64>,
    pub tx: u64,
    pub fate: Fate,
    /// When its commit was sent.
    pub offered: Time,
    /// If it is scheduled: its earliest time, and the most by which that follows its commit.
    pub schedule: Option<(Time, Time)>,
    /// A transaction that cancelled it has committed.
    pub cancelled: bool,
    /// One for each destination.
    pub deliveries: Box<[Delivery]>,
}

impl Message {
    /// Whether the operator has let it off getting to `destination`.
    pub fn is_discarded(&self, destination: Destination) -> bool {
        // A verdict on an id also hits a copy that died after the operator looked.
        let has_verdict = self.deliveries.iter().any(|delivery| delivery.discarded);
        let is_hit = |it: &Delivery| it.discarded || has_verdict && it.troubled && it.count == 0;
        self.way_to(destination).any(is_hit)
    }

    /// Its delivery to `destination`, and the one to the broker if that comes first.
    pub fn way_to(&self, destination: Destination) -> impl Iterator<Item = &Delivery> {
        let own = &self.deliveries[destination];
        std::iter::once(own).chain((!own.is_direct).then_some(&self.deliveries[BROKER]))
    }

    /// How long after its commit it may still be waiting for its time.
    pub fn delay(&self) -> Time {
        self.schedule.map_or(Time(0), |(_, delay)| delay)
    }
}

#[derive(Clone, Default)]
pub(super) struct Delivery {
    /// It goes there from the enqueuing transaction: to the broker, or to a listener.
    pub is_direct: bool,
    /// The earliest and the latest point at which it can have been first delivered.
    pub first: Option<(Point, Point)>,
    pub latest: Time,
    pub count: u32,
    pub own_failures: u32,
    pub last_own_failure: Option<Time>,
    pub rejected: bool,
    pub crashed: bool,
    /// It failed for a reason that concerns it alone, so it may hold its key.
    pub troubled: bool,
    pub remaining: bool,
    pub discarded: bool,
    pub archived: bool,
    /// Where the broker has its copies.
    pub positions: Vec<(i32, i64)>,
    /// The position at which it first deserved to be dead.
    pub doomed_at: Option<u64>,
    /// When it was first seen to be.
    pub died_at: Option<Time>,
    /// Where its latest handler began, which orders the effects of one transaction.
    pub handled_at: u64,
}

impl Delivery {
    pub fn deliver(&mut self, earliest: Point, latest: Point) {
        let (before, by) = self.first.unwrap_or((earliest, latest));
        self.first = Some((before.min(earliest), by));
        (self.latest, self.count) = (latest.time, self.count.saturating_add(1));
    }

    pub fn fail(&mut self, how: How, time: Time) {
        if matches!(how, How::Refused | How::Rejected | How::TimedOut) {
            self.own_failures = self.own_failures.saturating_add(1);
            self.last_own_failure = Some(time);
        }
        self.rejected |= how == How::Rejected;
        self.crashed |= how == How::Crashed;
        self.troubled |= how != How::Unavailable;
    }
}
