//! Records what the engine and the bank ask of a store, and what it answers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use stormbox::store::{
    Admission, Arrival, Change, Claimed, Completion, Confirmed, Fence, Lease, Limit, Member,
    Promotion, RelayId, Row, RowId, Scheduled, Sighting, Store, StoreError, StoreErrorKind, Topic,
    Transaction, Transactional, Tries,
};
use stormbox::{Due, Envelope, async_trait};
use uuid::Uuid;

use super::Seams;
use crate::history::{self, Admitted, Parking, What, digest};
use crate::{Name, bank};

type Result<T> = std::result::Result<T, StoreError>;

pub(crate) struct RecordedStore<C> {
    pub inner: Arc<dyn Transactional<Connection = C>>,
    pub seams: Arc<Seams>,
}

/// An open transaction, and its number in the history.
pub(crate) struct Session<C> {
    pub tx: u64,
    /// The messages that it has stored for listeners, and so has told the history of.
    stored_locally: BTreeSet<Uuid>,
    inner: Box<dyn Transaction<C>>,
    seams: Arc<Seams>,
}

impl<C> Session<C> {
    pub fn connection(&mut self) -> &mut C {
        self.inner.connection()
    }
}

impl<C> RecordedStore<C> {
    pub fn record_enqueue(&self, session: &Session<C>, messages: &[Envelope]) {
        for message in messages.iter().filter(|it| !session.stored_locally.contains(&it.id)) {
            self.seams.record(What::Enqueue {
                tx: session.tx,
                id: message.id.into(),
                topic: Name::new(&message.topic),
                key: message.key.as_ref().map(Name::new),
                digest: Some(digest(message)),
                label: bank::label(message),
            });
            if let Some(trace) = history::trace(message) {
                self.seams.record(What::Traced { id: message.id.into(), trace });
            }
        }
    }

    fn watched(&self, topic: &Topic, mut rows: Vec<Row>) -> Vec<Row> {
        for row in rows.iter().filter(|row| row.defect.is_some()) {
            self.seams
                .record(What::Defective { id: row.message.id.into(), consumer: consumer(topic) });
        }
        self.seams.meter.watch(&mut rows);
        rows
    }
}

#[async_trait]
impl<C: Send + 'static> Store for RecordedStore<C> {
    async fn verify(&self) -> Result<()> {
        self.inner.verify().await
    }

    async fn heartbeat(&self, member: &Member, lease: Duration) -> Result<Vec<Member>> {
        self.inner.heartbeat(member, lease).await
    }

    async fn leave(&self, relay: RelayId) -> Result<()> {
        self.inner.leave(relay).await
    }

    async fn survey(
        &self,
        relay: RelayId,
        consumers: &[Option<Arc<str>>],
    ) -> Result<Vec<Sighting>> {
        self.inner.survey(relay, consumers).await
    }

    async fn claim(&self, relay: RelayId, topic: &Topic, seen: &[Lease]) -> Result<Vec<Claimed>> {
        let won = self.inner.claim(relay, topic, seen).await?;
        for &Claimed { lease, taken_over } in &won {
            self.seams.record(What::Claimed { lease: named(topic, lease), taken_over });
        }
        Ok(won)
    }

    async fn release(&self, topic: &Topic, leases: &[Lease]) -> Result<()> {
        for &lease in leases {
            self.seams.record(What::Releasing { lease: named(topic, lease) });
        }
        self.inner.release(topic, leases).await
    }

    async fn read_pending(
        &self,
        topic: &Topic,
        lanes: &[u8],
        leaving: &[RowId],
        limit: Limit,
    ) -> Result<Vec<Row>> {
        Ok(self.watched(topic, self.inner.read_pending(topic, lanes, leaving, limit).await?))
    }

    async fn read_due(&self, topic: &Topic, lane: u8, limit: Limit) -> Result<Vec<Row>> {
        Ok(self.watched(topic, self.inner.read_due(topic, lane, limit).await?))
    }

    async fn remove_if_leased(&self, topic: &Topic, confirmed: &[Confirmed]) -> Result<Vec<Fence>> {
        let began = self.seams.stage.now();
        let fences = self.inner.remove_if_leased(topic, confirmed).await?;
        for (Confirmed { lease, rows }, &fence) in confirmed.iter().zip(&fences) {
            self.seams.record(write(topic, *lease, began, fence));
            for row in rows.iter().filter(|_| fence == Fence::Held) {
                self.seams.record(What::Deleted { id: row.message.into() });
            }
        }
        Ok(fences)
    }

    async fn revise_if_leased(
        &self,
        topic: &Topic,
        lease: Lease,
        changes: &[Change],
    ) -> Result<Fence> {
        let began = self.seams.stage.now();
        let fence = self.inner.revise_if_leased(topic, lease, changes).await?;
        self.seams.record(write(topic, lease, began, fence));
        for change in changes.iter().filter(|_| fence == Fence::Held) {
            self.seams.record(revision(topic, change));
        }
        Ok(fence)
    }

    async fn admit(&self, topic: &Topic, arrivals: &[Arrival]) -> Result<Vec<Admission>> {
        let admissions = self.inner.admit(topic, arrivals).await?;
        for (arrival, admission) in arrivals.iter().zip(&admissions) {
            let outcome = match admission {
                Admission::New if arrival.defect.is_some() => Admitted::Defective,
                Admission::New => Admitted::New,
                Admission::Repeat => Admitted::Repeat,
                Admission::TooOld => Admitted::TooOld,
            };
            let consumer = consumer(topic).unwrap_or_default();
            self.seams.record(What::Admitted { id: arrival.message.id.into(), consumer, outcome });
        }
        Ok(admissions)
    }

    async fn backlog(&self, topic: &Topic, at_most: usize) -> Result<usize> {
        self.inner.backlog(topic, at_most).await
    }

    async fn purge_ids(
        &self,
        consumer: &str,
        retention: Duration,
        at_most: usize,
    ) -> Result<usize> {
        let ids = self.inner.purge_ids(consumer, retention, at_most).await?;
        if ids > 0 {
            self.seams.record(What::Purged { consumer: consumer.into(), ids: ids as u64 });
        }
        Ok(ids)
    }

    async fn promote_due(&self, limit: Limit) -> Result<Promotion> {
        let promotion = self.inner.promote_due(limit).await?;
        if promotion.messages > 0 {
            self.seams.record(What::Promoted { messages: promotion.messages as u64 });
        }
        Ok(promotion)
    }

    async fn purge_archive(&self, at_most: usize) -> Result<usize> {
        let rows = self.inner.purge_archive(at_most).await?;
        if rows > 0 {
            self.seams.record(What::ArchivePurged { rows: rows as u64 });
        }
        Ok(rows)
    }
}

#[async_trait]
impl<C: Send + 'static> Transactional for RecordedStore<C> {
    type Connection = Session<C>;

    async fn enqueue(&self, session: &mut Session<C>, messages: &[Envelope]) -> Result<()> {
        self.record_enqueue(session, messages);
        self.inner.enqueue(session.connection(), messages).await
    }

    async fn enqueue_local(
        &self,
        session: &mut Session<C>,
        messages: &[(&str, &Envelope)],
    ) -> Result<()> {
        for &(_, message) in messages {
            self.record_enqueue(session, std::slice::from_ref(message));
            session.stored_locally.insert(message.id);
        }
        self.inner.enqueue_local(session.connection(), messages).await
    }

    async fn record_ids(
        &self,
        session: &mut Session<C>,
        consumer: &str,
        ids: &[Uuid],
    ) -> Result<Vec<bool>> {
        self.inner.record_ids(session.connection(), consumer, ids).await
    }

    async fn schedule(&self, session: &mut Session<C>, scheduled: &Scheduled) -> Result<()> {
        let Scheduled { message, due, .. } = scheduled;
        self.record_enqueue(session, std::slice::from_ref(message));
        let now = self.seams.stage.now();
        let delay = match *due {
            Due::After(delay) => delay,
            Due::At(time) => Duration::from_micros(time.0.max(0).cast_unsigned())
                .saturating_sub(history::time_of(self.seams.clock.new_id())),
        };
        let (due, delay) = (now.saturating_add(delay).into(), delay.into());
        self.seams.record(What::Scheduled { id: message.id.into(), due, delay });
        self.inner.schedule(session.connection(), scheduled).await
    }

    async fn cancel(&self, session: &mut Session<C>, id: Uuid) -> Result<bool> {
        let found = self.inner.cancel(session.connection(), id).await?;
        self.seams.record(What::Cancel { tx: session.tx, id: id.into(), found });
        Ok(found)
    }

    async fn begin(&self, idle_max: Duration) -> Result<Box<dyn Transaction<Session<C>>>> {
        let inner = self.inner.begin(idle_max).await?;
        let (tx, seams) = (self.seams.new_transaction(), self.seams.clone());
        Ok(Box::new(Session { tx, stored_locally: BTreeSet::new(), inner, seams }))
    }
}

#[async_trait]
impl<C: Send + 'static> Transaction<Session<C>> for Session<C> {
    fn connection(&mut self) -> &mut Self {
        self
    }

    async fn commit_if_leased(
        self: Box<Self>,
        topic: &Topic,
        lease: Lease,
        deliveries: &[Change],
    ) -> Result<Completion> {
        let Self { tx, inner, seams, .. } = *self;
        let began = seams.stage.now();
        seams.record(What::Committing { tx });
        let completion = inner.commit_if_leased(topic, lease, deliveries).await;
        match completion.inspect_err(|error| record_failed_commit(&seams, tx, error))? {
            Completion::Committed => {
                seams.record(write(topic, lease, began, Fence::Held));
                seams.record(What::Committed { tx });
                Ok(Completion::Committed)
            }
            Completion::Lost => {
                seams.record(write(topic, lease, began, Fence::Lost));
                seams.record(What::RolledBack { tx });
                Ok(Completion::Lost)
            }
        }
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        let Self { tx, inner, seams, .. } = *self;
        seams.record(What::Committing { tx });
        inner.commit().await.inspect_err(|error| record_failed_commit(&seams, tx, error))?;
        seams.record(What::Committed { tx });
        Ok(())
    }

    async fn rollback(self: Box<Self>) -> Result<()> {
        self.seams.record(What::RolledBack { tx: self.tx });
        self.inner.rollback().await
    }
}

/// With no answer the outcome is unknown, and the database settles it at the end.
fn record_failed_commit(seams: &Seams, tx: u64, error: &StoreError) {
    if error.kind() != StoreErrorKind::Unavailable {
        seams.record(What::RolledBack { tx });
    }
}

fn consumer(topic: &Topic) -> Option<Name> {
    topic.consumer.as_ref().map(Name::new)
}

fn named(topic: &Topic, Lease { lane, epoch }: Lease) -> history::Lease {
    history::Lease { topic: Name::new(&topic.name), consumer: consumer(topic), lane, epoch }
}

fn write(topic: &Topic, lease: Lease, began: Duration, fence: Fence) -> What {
    match fence {
        Fence::Held => What::Wrote { lease: named(topic, lease), began: began.into() },
        Fence::Lost => What::Fenced { lease: named(topic, lease) },
    }
}

fn revision(topic: &Topic, change: &Change) -> What {
    let id = change.row().message.into();
    let (state, Tries { attempts, crashes }) = match *change {
        Change::Delivered(_) | Change::Archived { .. } | Change::Discarded(_) => {
            return What::Deleted { id };
        }
        Change::Waiting(_) => (Parking::Waiting, Tries::default()),
        Change::Retry { tries, .. } => (Parking::Retry, tries),
        Change::Dead { tries, .. } => (Parking::Dead, tries),
    };
    What::Parked { id, consumer: consumer(topic), state, attempts, crashes }
}
