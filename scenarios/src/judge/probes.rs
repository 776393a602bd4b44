//! Counts the rare things that a run must reach for its verdict to mean much.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::facts::Facts;
use crate::Name;
use crate::history::{Admitted, Event, How, Parking, What};

/// Something that is worth reaching.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Probe {
    /// A lane was taken from an owner that never released it.
    Takeover,
    /// A message was sent while another process still waited to hear about it.
    TakeoverMidPublish,
    /// A lane was released.
    Handover,
    /// A process stopped in good order.
    GracefulStop,
    /// A write was refused, because its lease was lost.
    FencedWrite,
    /// The broker got a message again.
    RepeatPublished,
    /// An inbox dropped a repeat.
    RepeatDropped,
    /// A commit happened without its sender learning that.
    UnknownCommit,
    /// A transaction committed after a message that was enqueued later had been published.
    LateCommit,
    /// A transaction that had enqueued was rolled back.
    Rollback,
    /// A send got no answer.
    UnknownSend,
    /// A message reached the broker after its sender had given up on it.
    LateArrival,
    /// A send met an outage.
    Outage,
    /// A message could not be taken yet, by no fault of its own.
    Blocked,
    /// A handler ran out of time.
    HandlerTimeout,
    /// A message was parked for a retry.
    Parked,
    /// A failure was counted against a message.
    AttemptSpent,
    /// A crash was counted against a message.
    CrashCounted,
    /// A message was parked behind an earlier one of its key.
    KeyHeld,
    /// A message was dead.
    DeadLetter,
    /// The operator replayed one.
    Replayed,
    /// The operator discarded one.
    Discarded,
    /// An inbox forgot old ids.
    IdsPurged,
    /// A message came after ids of its age were forgotten.
    TooOld,
    /// A message came with no usable id.
    Defective,
    /// An order of the saga got its goods and was paid for.
    OrderCompleted,
    /// One found too few of its item.
    OrderOutOfStock,
    /// One's payment was declined.
    OrderDeclined,
    /// One ran out of time.
    OrderTimedOut,
    /// One was paid for after that, and refunded.
    LatePaymentRefunded,
    /// One's cancellation reached the stock service ahead of its request.
    CancellationOvertook,
    /// One was completed when its timeout was already on its way.
    TimeoutLostRace,
    /// A scheduled message came due.
    Promoted,
    /// One was cancelled.
    Cancelled,
    /// A cancel found its message gone.
    CancelTooLate,
    /// A message made its batch fail.
    BatchFailed,
    /// An outside service was called again for a message.
    CallRepeated,
    /// A topic ran as many handlers at once as it may.
    HandlersAtLimit,
    /// A handler enqueued a message in a trace.
    TraceContinued,
    /// The archive had a message with its position.
    PositionArchived,
    /// Old messages were deleted from the archive.
    ArchivePurged,
}

impl Probe {
    /// Only a scenario with a saga can reach it.
    pub fn is_of_saga(self) -> bool {
        (Self::OrderCompleted..=Self::TimeoutLostRace).contains(&self)
    }
}

/// What was tried and reached, in one run or many.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// The messages that were enqueued.
    pub messages: u64,
    /// How often each kind of fault fired.
    pub faults: BTreeMap<Name, u64>,
    /// The places, in their plan, of the faults that fired.
    pub fired: BTreeSet<usize>,
    /// How often each probe was reached.
    pub probes: BTreeMap<Probe, u64>,
}

impl Tally {
    /// Adds another run's.
    pub fn add(&mut self, other: &Self) {
        self.messages += other.messages;
        self.fired.extend(&other.fired);
        for (kind, count) in &other.faults {
            *self.faults.entry(kind.clone()).or_default() += count;
        }
        for (&probe, count) in &other.probes {
            *self.probes.entry(probe).or_default() += count;
        }
    }
}

#[derive(Default)]
pub(super) struct Probes {
    pub tally: Tally,
    /// Who waits to hear about each message that is being sent.
    senders: FxHashMap<usize, Name>,
    /// The last to be enqueued, of those that have reached the broker.
    newest_published: usize,
    /// Who sent each commit that has no known outcome.
    committers: FxHashMap<u64, Name>,
}

impl Probes {
    pub fn observe(&mut self, facts: &Facts, event: &Event) {
        let probes = match &event.what {
            What::Enqueue { .. } => {
                self.tally.messages += 1;
                return;
            }
            What::Fault(fault) => {
                *self.tally.faults.entry(fault.kind.clone()).or_default() += 1;
                self.tally.fired.extend(fault.index);
                return;
            }
            What::Committing { .. } | What::Committed { .. } | What::RolledBack { .. } => {
                self.of_transaction(facts, event)
            }
            What::Sending { .. } | What::Arrived { .. } | What::Confirmed { .. } => {
                self.of_send(facts, event)
            }
            What::Failed { how, consumer, .. } => {
                if let (Some((index, _)), None) = (facts.subject(), consumer) {
                    self.senders.remove(&index);
                }
                [of_failure(*how), None]
            }
            What::Parked { state, attempts, crashes, .. } => [
                Some(match state {
                    Parking::Waiting => Probe::KeyHeld,
                    Parking::Retry => Probe::Parked,
                    Parking::Dead => Probe::DeadLetter,
                }),
                (*attempts > 0)
                    .then_some(Probe::AttemptSpent)
                    .or((*crashes > 0).then_some(Probe::CrashCounted)),
            ],
            What::Running { topic, handlers } => {
                let is_at_limit =
                    facts.rules_of(topic).is_some_and(|it| it.handlers == Some(*handlers));
                [is_at_limit.then_some(Probe::HandlersAtLimit), None]
            }
            What::Traced { .. } => {
                let by_handler =
                    facts.subject().filter(|(_, it)| !facts.handled_in(it.tx).is_empty());
                [by_handler.map(|_| Probe::TraceContinued), None]
            }
            what => [of_plain_event(what), None],
        };
        for probe in probes.into_iter().flatten() {
            *self.tally.probes.entry(probe).or_default() += 1;
        }
    }

    fn of_transaction(&mut self, facts: &Facts, event: &Event) -> [Option<Probe>; 2] {
        match event.what {
            What::Committing { tx } => {
                self.committers.insert(tx, event.by.clone());
                let first = facts.enqueued_in(tx).first();
                [
                    first
                        .filter(|&&index| index < self.newest_published)
                        .map(|_| Probe::LateCommit),
                    None,
                ]
            }
            What::Committed { tx } => {
                let committer = self.committers.remove(&tx);
                [committer.filter(|by| *by != event.by).map(|_| Probe::UnknownCommit), None]
            }
            What::RolledBack { tx } => {
                self.committers.remove(&tx);
                [facts.enqueued_in(tx).first().map(|_| Probe::Rollback), None]
            }
            _ => [None, None],
        }
    }

    fn of_send(&mut self, facts: &Facts, event: &Event) -> [Option<Probe>; 2] {
        let Some((index, message)) = facts.subject() else { return [None, None] };
        match event.what {
            What::Sending { .. } => {
                let waiting = self.senders.insert(index, event.by.clone());
                [waiting.filter(|by| *by != event.by).map(|_| Probe::TakeoverMidPublish), None]
            }
            What::Arrived { .. } => {
                self.newest_published = self.newest_published.max(index);
                let delivery = &message.deliveries[super::message::BROKER];
                let is_late = delivery.troubled && !self.senders.contains_key(&index);
                [
                    (delivery.count > 0).then_some(Probe::RepeatPublished),
                    is_late.then_some(Probe::LateArrival),
                ]
            }
            _ => {
                self.senders.remove(&index);
                [None, None]
            }
        }
    }
}

fn of_failure(how: How) -> Option<Probe> {
    match how {
        How::Unknown => Some(Probe::UnknownSend),
        How::Unavailable => Some(Probe::Outage),
        How::Blocked => Some(Probe::Blocked),
        How::TimedOut => Some(Probe::HandlerTimeout),
        How::InBatch => Some(Probe::BatchFailed),
        How::Refused | How::Rejected | How::Crashed => None,
    }
}

fn of_plain_event(what: &What) -> Option<Probe> {
    Some(match what {
        What::Claimed { taken_over: true, .. } => Probe::Takeover,
        What::Releasing { .. } => Probe::Handover,
        What::Stopped => Probe::GracefulStop,
        What::Fenced { .. } => Probe::FencedWrite,
        What::Admitted { outcome: Admitted::Repeat, .. } => Probe::RepeatDropped,
        What::Admitted { outcome: Admitted::TooOld, .. } => Probe::TooOld,
        What::Admitted { outcome: Admitted::Defective, .. } => Probe::Defective,
        What::Replay { .. } => Probe::Replayed,
        What::Discard { .. } => Probe::Discarded,
        What::Purged { .. } => Probe::IdsPurged,
        What::Found { probe, .. } => *probe,
        What::Promoted { .. } => Probe::Promoted,
        What::Cancel { found: true, .. } => Probe::Cancelled,
        What::Cancel { found: false, .. } => Probe::CancelTooLate,
        What::Admitted { outcome: Admitted::RepeatedCall, .. } => Probe::CallRepeated,
        What::Archived { position: Some(_), .. } => Probe::PositionArchived,
        What::ArchivePurged { .. } => Probe::ArchivePurged,
        _ => return None,
    })
}
