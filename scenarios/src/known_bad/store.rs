//! The mistakes that live around a database.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use stormbox::store::{
    Admission, Arrival, Change, Claimed, Completion, Confirmed, Fence, Lease, Limit, Member,
    Promotion, RelayId, Row, RowId, Scheduled, Sighting, Store, StoreError, StoreErrorKind, Table,
    Topic, Transaction, Transactional,
};
use stormbox::{Clock, Due, Envelope, async_trait};
use uuid::Uuid;

use super::Design::{self, *};
use crate::Role;
use crate::history::time_of;

type Result<T> = std::result::Result<T, StoreError>;

const EVERYTHING: Limit = Limit { rows: 1 << 30, bytes: 1 << 30 };
/// How many later epochs a write with no fence tries in place of its own.
const EPOCHS_TRIED: u64 = 8;

pub(crate) struct FlawedStore<C> {
    design: Design,
    inner: Arc<dyn Transactional<Connection = C>>,
    role: Role,
    clock: Arc<dyn Clock>,
    /// The age at which a cleanup takes a row for finished.
    retention: Duration,
    lanes: Mutex<BTreeMap<(Topic, u8), Lane>>,
}

#[derive(Clone, Copy, Default)]
struct Lane {
    epoch: u64,
    taken_over: bool,
    highest_sent: i64,
}

impl<C: Send + 'static> FlawedStore<C> {
    pub fn new(
        design: Design,
        inner: Arc<dyn Transactional<Connection = C>>,
        role: Role,
        clock: Arc<dyn Clock>,
        retention: Duration,
    ) -> Self {
        Self { design, inner, role, clock, retention, lanes: Mutex::default() }
    }

    fn lanes(&self) -> MutexGuard<'_, BTreeMap<(Topic, u8), Lane>> {
        self.lanes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lane(&self, topic: &Topic, lane: u8) -> Lane {
        self.lanes().get(&(topic.clone(), lane)).copied().unwrap_or_default()
    }

    async fn delete(&self, topic: &Topic, rows: &[Row]) -> Result<()> {
        let alone = |row: &Row| Confirmed {
            lease: Lease { lane: row.lane, epoch: self.lane(topic, row.lane).epoch },
            rows: vec![row.id()],
        };
        if !rows.is_empty() {
            self.inner.remove_if_leased(topic, &rows.iter().map(alone).collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    async fn widen_to_range(&self, topic: &Topic, confirmed: &mut Confirmed) -> Result<()> {
        let highest = confirmed.rows.iter().map(|row| row.sequence).max();
        let rows = self.inner.read_pending(topic, &[confirmed.lease.lane], &[], EVERYTHING).await?;
        confirmed.rows =
            rows.iter().map(Row::id).filter(|row| Some(row.sequence) <= highest).collect();
        Ok(())
    }

    /// Makes a write that was fenced after all.
    async fn force(&self, topic: &Topic, lease: Lease, changes: &[Change]) -> Result<Fence> {
        for epoch in lease.epoch + 1..=lease.epoch + EPOCHS_TRIED {
            if self.inner.revise_if_leased(topic, Lease { epoch, ..lease }, changes).await?
                == Fence::Held
            {
                return Ok(Fence::Held);
            }
        }
        Ok(Fence::Lost)
    }
}

#[async_trait]
impl<C: Send + 'static> Store for FlawedStore<C> {
    async fn verify(&self) -> Result<()> {
        self.inner.verify().await
    }

    async fn heartbeat(&self, member: &Member, lease: Duration) -> Result<Vec<Member>> {
        let lease = if self.design == EternalLease { Duration::from_hours(240) } else { lease };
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
        for &Claimed { lease: Lease { lane, epoch }, taken_over } in &won {
            self.lanes().insert((topic.clone(), lane), Lane { epoch, taken_over, highest_sent: 0 });
        }
        Ok(won)
    }

    async fn release(&self, topic: &Topic, leases: &[Lease]) -> Result<()> {
        self.inner.release(topic, leases).await
    }

    async fn read_pending(
        &self,
        topic: &Topic,
        lanes: &[u8],
        leaving: &[RowId],
        limit: Limit,
    ) -> Result<Vec<Row>> {
        let limit = if self.design == ReadsEverything { EVERYTHING } else { limit };
        if let (SkipsToLastSent, Some(last)) = (self.design, leaving.last()) {
            let below = self.inner.read_pending(topic, lanes, &[], EVERYTHING).await?;
            let below = below.iter().map(Row::id).filter(|row| row.sequence <= last.sequence);
            return self.inner.read_pending(topic, lanes, &Vec::from_iter(below), limit).await;
        }
        let mut rows = self.inner.read_pending(topic, lanes, leaving, limit).await?;
        match self.design {
            IdCursor => rows.retain(|row| row.sequence > self.lane(topic, row.lane).highest_sent),
            OrdersByClock => rows.sort_by_key(|row| row.message.id),
            PassesParkedHead => rows.iter_mut().for_each(|row| row.held = false),
            DeletesBeforeSending if topic.consumer.is_none() => self.delete(topic, &rows).await?,
            CleansUpPending => {
                let horizon = time_of(self.clock.new_id()) - self.retention;
                let old: Vec<_> =
                    rows.extract_if(.., |row| time_of(row.message.id) < horizon).collect();
                self.delete(topic, &old).await?;
            }
            TakeoverSpendsAttempt => {
                for row in &mut rows {
                    row.tries.attempts += u32::from(self.lane(topic, row.lane).taken_over);
                }
            }
            _ => {}
        }
        Ok(rows)
    }

    async fn read_due(&self, topic: &Topic, lane: u8, limit: Limit) -> Result<Vec<Row>> {
        self.inner.read_due(topic, lane, limit).await
    }

    async fn remove_if_leased(&self, topic: &Topic, confirmed: &[Confirmed]) -> Result<Vec<Fence>> {
        let mut confirmed = confirmed.to_vec();
        for one in &mut confirmed {
            if self.design == RangeDelete {
                self.widen_to_range(topic, one).await?;
            }
            if let Some(lane) = self.lanes().get_mut(&(topic.clone(), one.lease.lane)) {
                lane.highest_sent =
                    one.rows.iter().map(|row| row.sequence).fold(lane.highest_sent, i64::max);
            }
        }
        let mut fences = match self.inner.remove_if_leased(topic, &confirmed).await {
            Err(error)
                if self.design == ResendsAfterDeadlock
                    && error.kind() == StoreErrorKind::Conflict =>
            {
                vec![Fence::Lost; confirmed.len()]
            }
            fences => fences?,
        };
        for (one, fence) in confirmed.iter().zip(&mut fences) {
            if self.design == NoFence && *fence == Fence::Lost {
                let changes: Vec<_> = one.rows.iter().copied().map(Change::Delivered).collect();
                *fence = self.force(topic, one.lease, &changes).await?;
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
        let flawed = |change: &Change| match (self.design, change.clone()) {
            (DropsDeadLetters, Change::Dead { row, .. }) => Some(Change::Discarded(row)),
            (ArchiveLosesRetried, Change::Archived { row, .. }) if row.table == Table::Parked => {
                Some(Change::Delivered(row))
            }
            (PassesDeadLetters, Change::Dead { row, tries, reason, .. }) => {
                Some(Change::Dead { row, tries, reason, holds_key: false })
            }
            (BlockedRowsFillBatch, Change::Waiting(_)) => None,
            (RetriesAtOnce, Change::Retry { row, tries, reason, .. }) => {
                Some(Change::Retry { row, tries, reason, delay: Duration::ZERO })
            }
            (_, change) => Some(change),
        };
        let changes: Vec<_> = changes.iter().filter_map(flawed).collect();
        match self.inner.revise_if_leased(topic, lease, &changes).await? {
            Fence::Lost if self.design == NoFence => self.force(topic, lease, &changes).await,
            fence => Ok(fence),
        }
    }

    async fn admit(&self, topic: &Topic, arrivals: &[Arrival]) -> Result<Vec<Admission>> {
        let mut arrivals = arrivals.to_vec();
        if self.design == NoDeduplication {
            let consumer = topic.consumer.as_deref().unwrap_or_default();
            self.inner.purge_ids(consumer, Duration::ZERO, EVERYTHING.rows).await?;
            arrivals.iter_mut().for_each(|arrival| arrival.message.enqueued_at = None);
        }
        self.inner.admit(topic, &arrivals).await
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
        match self.design {
            NeverPurges => Ok(0),
            _ => self.inner.purge_ids(consumer, retention, at_most).await,
        }
    }

    async fn promote_due(&self, limit: Limit) -> Result<Promotion> {
        self.inner.promote_due(limit).await
    }

    async fn purge_archive(&self, at_most: usize) -> Result<usize> {
        self.inner.purge_archive(at_most).await
    }
}

#[async_trait]
impl<C: Send + 'static> Transactional for FlawedStore<C> {
    type Connection = C;

    async fn enqueue(&self, connection: &mut C, messages: &[Envelope]) -> Result<()> {
        if !matches!(
            (self.design, self.role),
            (EnqueuesApart, Role::App) | (HandlerEnqueuesApart, Role::Statements)
        ) {
            return self.inner.enqueue(connection, messages).await;
        }
        let mut apart = self.inner.begin(self.retention).await?;
        self.inner.enqueue(apart.connection(), messages).await?;
        apart.commit().await
    }

    async fn enqueue_local(
        &self,
        connection: &mut C,
        messages: &[(&str, &Envelope)],
    ) -> Result<()> {
        let mut messages = messages.to_vec();
        if self.design == OneCopyForAllListeners {
            messages.dedup_by_key(|(_, message)| message.id);
        }
        self.inner.enqueue_local(connection, &messages).await
    }

    async fn record_ids(
        &self,
        connection: &mut C,
        consumer: &str,
        ids: &[Uuid],
    ) -> Result<Vec<bool>> {
        if self.design != ChecksIdsApart {
            return self.inner.record_ids(connection, consumer, ids).await;
        }
        let mut apart = self.inner.begin(self.retention).await?;
        let are_new = self.inner.record_ids(apart.connection(), consumer, ids).await?;
        apart.commit().await.map(|()| are_new)
    }

    async fn schedule(&self, connection: &mut C, scheduled: &Scheduled) -> Result<()> {
        let due = match (self.design, scheduled.due) {
            (PromotesEarly, Due::After(delay)) => Duration::from_secs(delay.as_secs()).into(),
            (_, due) => due,
        };
        self.inner.schedule(connection, &Scheduled { due, ..scheduled.clone() }).await
    }

    async fn cancel(&self, connection: &mut C, id: Uuid) -> Result<bool> {
        Ok(self.inner.cancel(connection, id).await? || self.design == CancelAlwaysSucceeds)
    }

    async fn begin(&self, idle_max: Duration) -> Result<Box<dyn Transaction<C>>> {
        let inner = self.inner.begin(idle_max).await?;
        Ok(match self.role {
            Role::App => inner,
            _ => Box::new(HandlerTransaction {
                design: self.design,
                inner,
                store: self.inner.clone(),
            }),
        })
    }
}

struct HandlerTransaction<C> {
    design: Design,
    inner: Box<dyn Transaction<C>>,
    store: Arc<dyn Transactional<Connection = C>>,
}

#[async_trait]
impl<C: Send + 'static> Transaction<C> for HandlerTransaction<C> {
    fn connection(&mut self) -> &mut C {
        self.inner.connection()
    }

    async fn commit_if_leased(
        self: Box<Self>,
        topic: &Topic,
        lease: Lease,
        deliveries: &[Change],
    ) -> Result<Completion> {
        if self.design != SplitCommit {
            return self.inner.commit_if_leased(topic, lease, deliveries).await;
        }
        self.inner.commit().await?;
        Ok(match self.store.revise_if_leased(topic, lease, deliveries).await? {
            Fence::Held => Completion::Committed,
            Fence::Lost => Completion::Lost,
        })
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.inner.commit().await
    }

    async fn rollback(self: Box<Self>) -> Result<()> {
        match self.design {
            CommitsFailedAttempt => self.inner.commit().await,
            _ => self.inner.rollback().await,
        }
    }
}
