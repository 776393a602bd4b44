//! The verbs that the cases are written in. A test message's payload is its label, by which it is
//! named in assertions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use stormbox::store::{
    Arrival, Change, Confirmed, Counts, Fence, LANES, Lease, Limit, Member, RelayId, Row, Sighting,
    StoreError, StoreErrorKind, Topic, Transaction, Tries,
};
use stormbox::{Envelope, Timestamp};

use super::{Fixture, Subject};

/// Longer than any case, so that what lasts this long never ends.
pub const LONG: Duration = Duration::from_secs(3600);
/// Short enough to wait for.
pub const BRIEF: Duration = Duration::from_millis(50);
/// Only a failing case waits this long.
pub const GIVE_UP: Duration = Duration::from_secs(60);
/// A database's clock may count in whole milliseconds.
pub const TICK: Duration = Duration::from_millis(2);
/// How often a race is run.
pub const ROUNDS: usize = 25;
pub const ROOMY: Limit = Limit { rows: 10_000, bytes: 1 << 28 };
pub const ONCE: Tries = Tries { attempts: 1, crashes: 0 };
pub const NONE: [&str; 0] = [];

pub fn orders() -> Topic {
    Topic::outgoing("orders")
}

pub fn billing() -> Topic {
    Topic::local("billing", "orders")
}

pub fn shipping() -> Topic {
    Topic::local("shipping", "orders")
}

/// Where a handler's effects go.
pub fn effects() -> Topic {
    Topic::outgoing("effects")
}

pub fn labels<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<String> {
    rows.into_iter().map(|row| String::from_utf8_lossy(&row.message.payload).into()).collect()
}

/// The messages of sound rows, without the time that the database gave each.
pub fn unstamped(rows: Vec<Row>) -> Vec<Envelope> {
    assert!(rows.iter().all(|row| row.message.enqueued_at.is_some() && row.defect.is_none()));
    rows.into_iter().map(|row| Envelope { enqueued_at: None, ..row.message }).collect()
}

pub fn retry(row: &Row, delay: Duration) -> Change {
    Change::Retry { row: row.id(), tries: ONCE, delay, reason: "it failed".into() }
}

pub fn dead(row: &Row) -> Change {
    Change::Dead { row: row.id(), tries: ONCE, reason: "it is hopeless".into(), holds_key: true }
}

pub fn delivered(row: &Row) -> Change {
    Change::Delivered(row.id())
}

pub fn waiting(row: &Row) -> Change {
    Change::Waiting(row.id())
}

pub fn sound(message: &Envelope) -> Arrival {
    Arrival { message: message.clone(), defect: None }
}

impl<S: Subject> Fixture<S> {
    /// A message to `orders` with no key.
    pub(super) fn message(&self, label: impl ToString) -> Envelope {
        Envelope::new("orders", label.to_string()).with_id(self.clock.new_id())
    }

    pub(super) fn keyed(&self, key: &str, labels: &[&str]) -> Vec<Envelope> {
        labels.iter().map(|label| self.message(label).with_key(key)).collect()
    }

    /// A transaction that has enqueued `messages`, and is still open.
    pub(super) async fn open(&self, messages: &[Envelope]) -> Box<dyn Transaction<S::Connection>> {
        let mut transaction = self.store.begin(GIVE_UP).await.expect("begin");
        self.store.enqueue(transaction.connection(), messages).await.expect("enqueue");
        transaction
    }

    /// A handler's transaction that has had its effect.
    pub(super) async fn handler(&self, label: &str) -> Box<dyn Transaction<S::Connection>> {
        self.open(&[Envelope { topic: effects().name, ..self.message(label) }]).await
    }

    pub(super) async fn enqueue(&self, messages: &[Envelope]) {
        self.open(messages).await.commit().await.expect("commit");
    }

    /// Enqueues messages of the key `a` to `orders`, which has no others, and leases their lane.
    pub(super) async fn line<const N: usize>(&self, labels: [&str; N]) -> (Lease, [Row; N]) {
        let (lease, rows) = self.line_of(&labels).await;
        (lease, rows.try_into().expect("the rows enqueued"))
    }

    pub(super) async fn long_line(&self, count: usize) -> (Lease, Vec<Row>) {
        self.line_of(&vec![""; count]).await
    }

    async fn line_of(&self, labels: &[&str]) -> (Lease, Vec<Row>) {
        self.enqueue(&self.keyed("a", labels)).await;
        let rows = self.pending(&orders()).await;
        (self.lease(&orders(), rows[0].lane).await, rows)
    }

    /// Leases the fullest lane of `orders` after enqueueing `count` messages with distinct keys.
    pub(super) async fn crowded_lane(&self, count: usize) -> (Lease, Vec<Row>) {
        let message = |number| self.message(number).with_key(format!("key-{number}"));
        self.enqueue(&(0..count).map(message).collect::<Vec<_>>()).await;
        let mut rows = self.pending(&orders()).await;
        let size = |lane: &u8| rows.iter().filter(|row| row.lane == *lane).count();
        let lane = (0..LANES).max_by_key(size).expect("a lane");
        rows.retain(|row| row.lane == lane);
        (self.lease(&orders(), lane).await, rows)
    }

    /// A relay that is alive for `lease` from now.
    pub(super) async fn relay(&self, lease: Duration) -> RelayId {
        let member = Member { relay: RelayId(self.clock.new_id()), topics: vec![orders()] };
        self.store.heartbeat(&member, lease).await.expect("heartbeat");
        member.relay
    }

    /// Claims a new lane for a relay that has sent no heartbeat, so that any other can take it.
    pub(super) async fn lease(&self, topic: &Topic, lane: u8) -> Lease {
        self.take_over(topic, Lease { lane, epoch: 0 }).await
    }

    /// The lease on a lane of `orders`, which is claimed unless it is among `leases`.
    pub(super) async fn lease_once(&self, leases: &mut BTreeMap<u8, Lease>, lane: u8) -> Lease {
        if let Some(&lease) = leases.get(&lane) {
            return lease;
        }
        *leases.entry(lane).or_insert(self.lease(&orders(), lane).await)
    }

    pub(super) async fn take_over(&self, topic: &Topic, seen: Lease) -> Lease {
        let relay = RelayId(self.clock.new_id());
        let claim = async || self.store.claim(relay, topic, &[seen]).await.expect("claim");
        let deadline = self.clock.now() + GIVE_UP;
        loop {
            // A claim may pass over a lane that a write has locked.
            if let Some(claimed) = claim().await.first() {
                return claimed.lease;
            }
            self.pause_before(deadline, "the claim of a free lane").await;
        }
    }

    /// All of a topic's outbox rows, by sequence.
    pub(super) async fn pending(&self, topic: &Topic) -> Vec<Row> {
        let lanes: Vec<_> = (0..LANES).collect();
        let mut rows =
            self.store.read_pending(topic, &lanes, &[], ROOMY).await.expect("read_pending");
        rows.sort_by_key(|row| row.sequence);
        rows
    }

    pub(super) async fn due(&self, lease: Lease) -> Vec<Row> {
        self.store.read_due(&orders(), lease.lane, ROOMY).await.expect("read_due")
    }

    pub(super) async fn survey_as(
        &self,
        relay: RelayId,
        consumers: &[Option<Arc<str>>],
    ) -> Vec<Sighting> {
        let mut sightings = self.store.survey(relay, consumers).await.expect("survey");
        sightings.sort_by_key(|sighting| (sighting.topic.clone(), sighting.lease.lane));
        sightings
    }

    /// Whether the broker's lanes with work are pending, and due.
    pub(super) async fn work(&self) -> Vec<(bool, bool)> {
        let sightings = self.survey_as(RelayId(self.clock.new_id()), &[None]).await;
        sightings.iter().map(|sighting| (sighting.pending, sighting.due)).collect()
    }

    pub(super) async fn revise(&self, lease: Lease, changes: &[Change]) {
        let topic = orders();
        let revise = || self.store.revise_if_leased(&topic, lease, changes);
        assert_eq!(self.despite_conflicts(revise).await, Fence::Held);
    }

    pub(super) async fn remove(&self, lease: Lease, rows: &[Row]) -> Fence {
        let confirmed = [Confirmed { lease, rows: rows.iter().map(Row::id).collect() }];
        let topic = orders();
        self.despite_conflicts(|| self.store.remove_if_leased(&topic, &confirmed)).await[0]
    }

    /// Pending, parked and dead.
    pub(super) async fn counts(&self) -> (u64, u64, u64) {
        let Counts { pending, parked, dead, .. } = self.store.counts().await.expect("counts");
        (pending, parked, dead)
    }

    /// Learns it from a message to a topic of its own, which stays pending.
    pub(super) async fn database_time(&self) -> Timestamp {
        let topic = Topic::outgoing("time");
        self.enqueue(&[Envelope { topic: topic.name.clone(), ..self.message("") }]).await;
        let last = self.pending(&topic).await.pop();
        last.and_then(|row| row.message.enqueued_at).expect("a stamp")
    }

    /// Runs `call` for a while, during which it must not end.
    pub(super) async fn assert_waits(&self, call: impl Future) {
        assert!(self.clock.timeout(BRIEF * 6, call).await.is_none(), "it did not wait");
    }

    /// Repeats a call, as the engine does, for as long as it loses to another transaction.
    pub(super) async fn despite_conflicts<T, F>(&self, call: impl Fn() -> F) -> T
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let deadline = self.clock.now() + GIVE_UP;
        loop {
            match call().await {
                Err(error) if error.kind() == StoreErrorKind::Conflict => {
                    self.pause_before(deadline, "an end to the conflicts").await;
                }
                result => return result.expect("a store call"),
            }
        }
    }

    /// Waits a moment before looking again.
    pub(super) async fn pause_before(&self, deadline: Duration, awaited: &str) {
        assert!(self.clock.now() < deadline, "{awaited} never came");
        self.clock.sleep(Duration::from_millis(10)).await;
    }

    /// Lets a [`BRIEF`] time that has already begun run out.
    pub(super) async fn outlast_brief(&self) {
        self.clock.sleep(BRIEF * 2).await;
    }
}
