//! One batch of one lane, and the rules for what becomes of each row.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::lanes::Turn;
use super::{Destination, Shared};
use crate::broker::Position;
use crate::environment::Environment;
use crate::store::{
    Change, Fence, Lease, Row, RowId, StoreErrorKind, Table, Topic, Tries, Verdict,
};
use crate::{Failure, FailureKind};

/// What a round leaves for its worker to act on.
#[derive(Default)]
pub(super) struct Outcome {
    /// Outbox rows that the broker has, still to be deleted.
    pub confirmed: Vec<RowId>,
    /// A message got through.
    pub delivered: bool,
    /// A row was delivered or changed, so that reading again would find something new.
    pub progressed: bool,
    pub lease_lost: bool,
    /// No message was reached that the lane's last owner may have crashed over.
    pub after_crash: bool,
    pub outage: Option<Failure>,
}

pub(crate) struct Round {
    shared: Arc<Shared>,
    /// With the topic's own settings.
    environment: Environment,
    topic: Topic,
    turn: Turn,
    /// Decided, and not yet written.
    changes: Vec<Change>,
    has_parked: bool,
    outcome: Outcome,
}

impl Round {
    pub(super) fn new(
        shared: Arc<Shared>,
        environment: Environment,
        topic: Topic,
        turn: Turn,
    ) -> Self {
        let outcome = Outcome { after_crash: turn.after_crash, ..Outcome::default() };
        Self { shared, environment, topic, turn, changes: Vec::new(), has_parked: false, outcome }
    }

    pub(super) async fn run(
        mut self,
        destination: &dyn Destination,
        mut rows: Vec<Row>,
    ) -> Outcome {
        for row in rows.iter_mut().filter(|row| row.verdict == Some(Verdict::Replay)) {
            row.tries = Tries::default();
        }
        let ready = self.set_aside_undeliverable(&rows);
        if !ready.is_empty() && self.may_deliver() {
            destination.deliver(&mut self, ready).await;
        }
        self.write_changes().await;
        // The order that stores want, and the rows were published key by key.
        self.outcome.confirmed.sort_unstable_by_key(|row| row.sequence);
        self.outcome
    }

    /// Decides the rows that must not be delivered, and returns those that may be.
    fn set_aside_undeliverable<'r>(&mut self, rows: &'r [Row]) -> Vec<&'r Row> {
        let mut ready = Vec::with_capacity(rows.len());
        let mut stopped = StoppedKeys::default();
        for row in rows {
            if row.verdict == Some(Verdict::Discard) {
                self.changes.push(Change::Discarded(row.id()));
            } else if let Some(defect) = self.defect(row) {
                // Even behind another of its key, so that an operator can decide on them all at once.
                self.bury(row, row.tries, defect);
                stopped.add(row);
            } else if row.held {
                self.changes.push(Change::Waiting(row.id()));
            } else if !stopped.includes(row) {
                ready.push(row);
            }
        }
        ready
    }

    /// Plain SQL can write what enqueue would have refused.
    fn defect(&self, row: &Row) -> Option<String> {
        let uncarriable = || row.message.check().err().map(|error| error.to_string());
        row.defect.clone().or_else(|| self.topic.consumer.is_none().then(uncarriable)?)
    }

    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    pub fn lease(&self) -> Lease {
        self.turn.tenure.lease
    }

    /// Whether the lane's last owner may have crashed over the next message. It is true once.
    pub fn take_suspicion(&mut self) -> bool {
        std::mem::take(&mut self.outcome.after_crash)
    }

    /// Whether to start on another message. A relay that may have been replaced stops at once: its
    /// writes would be fenced, and its sends would be repeats.
    pub fn may_deliver(&self) -> bool {
        let ended = self.outcome.lease_lost || self.outcome.outage.is_some();
        !ended && !self.shared.stop.is_requested() && self.is_in_term()
    }

    /// A value that stays the same for as long as this process runs and reaches the database.
    pub fn steadiness(&self) -> impl PartialEq + use<> {
        (self.shared.membership.missed_beats(), self.is_in_term())
    }

    fn is_in_term(&self) -> bool {
        self.shared.membership.term(self.environment().clock.now()) == Some(self.turn.tenure.term)
    }

    /// The broker has `row`.
    pub fn confirmed(&mut self, row: &Row, position: Option<Position>) {
        self.committed();
        match self.completion(row, position) {
            Change::Delivered(row @ RowId { table: Table::Outbox, .. }) => {
                self.outcome.confirmed.push(row)
            }
            change => self.changes.push(change),
        }
    }

    /// Deals with a delivered row now.
    pub async fn complete(&mut self, row: &Row) {
        self.changes.push(self.completion(row, None));
        self.write_changes().await;
    }

    /// What becomes of `row` once it is delivered.
    pub fn completion(&self, row: &Row, position: Option<Position>) -> Change {
        match self.environment.settings.archive_for {
            Duration::ZERO => Change::Delivered(row.id()),
            retention => Change::Archived { row: row.id(), position, retention },
        }
    }

    /// Ends the round, and has the topic back off.
    pub fn stop_for(&mut self, outage: Failure) {
        self.outcome.outage = Some(outage);
    }

    /// A message was delivered, and its row is dealt with.
    pub fn committed(&mut self) {
        (self.outcome.delivered, self.outcome.progressed) = (true, true);
    }

    /// A write was fenced, or its outcome is unknown.
    pub fn lose_lease(&mut self) {
        self.outcome.lease_lost = true;
    }

    /// Decides what `failure` means for `row`. The later rows of its key stay where they are: once
    /// this one is parked, the next read finds them held.
    pub fn failed(&mut self, row: &Row, failure: Failure) {
        // Its reason may have been changed since it was made fit to store.
        let failure = Failure::new(failure.kind, failure.reason);
        let environment = self.environment();
        let settings = &environment.settings;
        let spared = Tries { attempts: row.tries.attempts, crashes: 0 };
        let blamed = Tries { attempts: spared.attempts.saturating_add(1), ..spared };
        let (tries, delay) = match failure.kind {
            FailureKind::Unavailable => return self.stop_for(failure),
            FailureKind::Retry if blamed.attempts < settings.attempts_max => {
                (blamed, environment.retry_delay(blamed.attempts))
            }
            FailureKind::Retry | FailureKind::Reject => {
                return self.bury(row, blamed, failure.reason);
            }
            // One quick retry, since most of these are a passing hiccup, and then slow ones.
            FailureKind::Blocked | FailureKind::Unknown => match row.table {
                Table::Outbox => (spared, environment.outage_delay(1)),
                Table::Parked => (spared, environment.jitter(settings.outage_delay_max)),
            },
        };
        // A batch can fail whole, so only its first is logged.
        if row.table == Table::Outbox && !std::mem::replace(&mut self.has_parked, true) {
            let reason = loggable_reason(&self.topic, &failure.reason);
            tracing::warn!(topic = %self.topic, id = %row.message.id, kind = ?failure.kind, reason, "message parked");
        }
        self.changes.push(Change::Retry { row: row.id(), tries, delay, reason: failure.reason });
    }

    /// Parks `row` with these counts, due at once.
    pub fn mark(&mut self, row: &Row, tries: Tries, reason: &str) {
        let (delay, reason) = (Duration::ZERO, reason.to_owned());
        self.changes.push(Change::Retry { row: row.id(), tries, delay, reason });
    }

    /// Makes `row` a dead letter.
    pub fn bury(&mut self, row: &Row, tries: Tries, reason: String) {
        // It may quote a stored message, so it is made fit to store.
        let reason = Failure::reject(reason).reason;
        let holds_key = self.environment.settings.dead_holds_key;
        let logged = loggable_reason(&self.topic, &reason);
        tracing::error!(topic = %self.topic, id = %row.message.id, reason = logged, holds_key, "message is dead");
        self.changes.push(Change::Dead { row: row.id(), tries, reason, holds_key });
    }

    /// Writes what has been decided so far.
    pub async fn write_changes(&mut self) {
        let changes = std::mem::take(&mut self.changes);
        if changes.is_empty() || self.outcome.lease_lost {
            return;
        }
        // A write with no answer may land at any later time. That is harmless for a delete. Any
        // other could undo newer work, so the lane needs a new epoch first
        // (scenarios/files/late-write.toml).
        let only_deletes = changes.iter().all(Change::is_delivery);
        let gives_up = |kind| kind == StoreErrorKind::Unavailable && !only_deletes;
        let environment = self.environment();
        let revise = || environment.store.revise_if_leased(&self.topic, self.lease(), &changes);
        match environment.store_call_until("park messages", gives_up, revise).await {
            Ok(Fence::Held) => self.outcome.progressed = true,
            Ok(Fence::Lost) => self.lose_lease(),
            Err(error) => {
                tracing::warn!(topic = %self.topic, %error, "could not park messages");
                self.lose_lease();
            }
        }
    }
}

/// A handler may have quoted the payload in its reason, so only a broker's is logged.
pub(super) fn loggable_reason<'r>(topic: &Topic, reason: &'r str) -> Option<&'r str> {
    topic.consumer.is_none().then_some(reason)
}

/// Keys whose next message must wait for another round.
#[derive(Default)]
pub(crate) struct StoppedKeys<'r>(BTreeSet<&'r str>);

impl<'r> StoppedKeys<'r> {
    pub fn add(&mut self, row: &'r Row) {
        self.0.extend(row.message.key.as_deref());
    }

    pub fn includes(&self, row: &Row) -> bool {
        row.message.key.as_deref().is_some_and(|key| self.0.contains(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handlers_reason_is_never_logged() {
        assert_eq!(loggable_reason(&Topic::outgoing("t"), "nacked"), Some("nacked"));
        assert_eq!(loggable_reason(&Topic::local("c", "t"), "bad card 4111"), None);
    }
}
