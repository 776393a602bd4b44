//! Fires faults around each call of a store.

use std::sync::Arc;
use std::time::Duration;

use stormbox::store::{
    Admission, Arrival, Change, Claimed, Completion, Confirmed, Fence, Lease, Limit, Member,
    Promotion, RelayId, Row, RowId, Scheduled, Sighting, Store, StoreError, Topic, Transaction,
    Transactional,
};
use stormbox::{Envelope, async_trait};
use uuid::Uuid;

use super::Seams;
use crate::Operation::*;

type Result<T> = std::result::Result<T, StoreError>;

pub(crate) struct FaultyStore<C> {
    pub inner: Arc<dyn Transactional<Connection = C>>,
    pub seams: Arc<Seams>,
}

#[async_trait]
impl<C: Send + 'static> Store for FaultyStore<C> {
    async fn verify(&self) -> Result<()> {
        self.seams.around(Verify, self.inner.verify()).await
    }

    async fn heartbeat(&self, member: &Member, lease: Duration) -> Result<Vec<Member>> {
        let (store, member) = (self.inner.clone(), member.clone());
        self.seams
            .around_write(Heartbeat, async move { store.heartbeat(&member, lease).await })
            .await
    }

    async fn leave(&self, relay: RelayId) -> Result<()> {
        let store = self.inner.clone();
        self.seams.around_write(Leave, async move { store.leave(relay).await }).await
    }

    async fn survey(
        &self,
        relay: RelayId,
        consumers: &[Option<Arc<str>>],
    ) -> Result<Vec<Sighting>> {
        self.seams.around(Poll, self.inner.survey(relay, consumers)).await
    }

    async fn claim(&self, relay: RelayId, topic: &Topic, seen: &[Lease]) -> Result<Vec<Claimed>> {
        let (store, topic, seen) = (self.inner.clone(), topic.clone(), seen.to_vec());
        self.seams.around_write(Claim, async move { store.claim(relay, &topic, &seen).await }).await
    }

    async fn release(&self, topic: &Topic, leases: &[Lease]) -> Result<()> {
        let (store, topic, leases) = (self.inner.clone(), topic.clone(), leases.to_vec());
        self.seams.around_write(Release, async move { store.release(&topic, &leases).await }).await
    }

    async fn read_pending(
        &self,
        topic: &Topic,
        lanes: &[u8],
        leaving: &[RowId],
        limit: Limit,
    ) -> Result<Vec<Row>> {
        self.seams.around(Read, self.inner.read_pending(topic, lanes, leaving, limit)).await
    }

    async fn read_due(&self, topic: &Topic, lane: u8, limit: Limit) -> Result<Vec<Row>> {
        self.seams.around(Read, self.inner.read_due(topic, lane, limit)).await
    }

    async fn remove_if_leased(&self, topic: &Topic, confirmed: &[Confirmed]) -> Result<Vec<Fence>> {
        let (store, topic, confirmed) = (self.inner.clone(), topic.clone(), confirmed.to_vec());
        let call = async move { store.remove_if_leased(&topic, &confirmed).await };
        self.seams.around_write(Delete, call).await
    }

    async fn revise_if_leased(
        &self,
        topic: &Topic,
        lease: Lease,
        changes: &[Change],
    ) -> Result<Fence> {
        let (store, topic, changes) = (self.inner.clone(), topic.clone(), changes.to_vec());
        let call = async move { store.revise_if_leased(&topic, lease, &changes).await };
        self.seams.around_write(Park, call).await
    }

    async fn admit(&self, topic: &Topic, arrivals: &[Arrival]) -> Result<Vec<Admission>> {
        let (store, topic, arrivals) = (self.inner.clone(), topic.clone(), arrivals.to_vec());
        self.seams.around_write(Admit, async move { store.admit(&topic, &arrivals).await }).await
    }

    async fn backlog(&self, topic: &Topic, at_most: usize) -> Result<usize> {
        self.seams.around(Count, self.inner.backlog(topic, at_most)).await
    }

    async fn purge_ids(
        &self,
        consumer: &str,
        retention: Duration,
        at_most: usize,
    ) -> Result<usize> {
        self.seams.around(Purge, self.inner.purge_ids(consumer, retention, at_most)).await
    }

    async fn promote_due(&self, limit: Limit) -> Result<Promotion> {
        let store = self.inner.clone();
        self.seams.around_write(Promote, async move { store.promote_due(limit).await }).await
    }

    async fn purge_archive(&self, at_most: usize) -> Result<usize> {
        self.seams.around(PurgeArchive, self.inner.purge_archive(at_most)).await
    }
}

#[async_trait]
impl<C: Send + 'static> Transactional for FaultyStore<C> {
    type Connection = C;

    async fn enqueue(&self, connection: &mut C, messages: &[Envelope]) -> Result<()> {
        self.seams.around(Enqueue, self.inner.enqueue(connection, messages)).await
    }

    async fn enqueue_local(
        &self,
        connection: &mut C,
        messages: &[(&str, &Envelope)],
    ) -> Result<()> {
        self.seams.around(Enqueue, self.inner.enqueue_local(connection, messages)).await
    }

    async fn record_ids(
        &self,
        connection: &mut C,
        consumer: &str,
        ids: &[Uuid],
    ) -> Result<Vec<bool>> {
        self.seams.around(Check, self.inner.record_ids(connection, consumer, ids)).await
    }

    async fn schedule(&self, connection: &mut C, scheduled: &Scheduled) -> Result<()> {
        self.seams.around(Enqueue, self.inner.schedule(connection, scheduled)).await
    }

    async fn cancel(&self, connection: &mut C, id: Uuid) -> Result<bool> {
        self.seams.around(Cancel, self.inner.cancel(connection, id)).await
    }

    async fn begin(&self, idle_max: Duration) -> Result<Box<dyn Transaction<C>>> {
        let inner = self.seams.around(Begin, self.inner.begin(idle_max)).await?;
        Ok(Box::new(FaultyTransaction { inner, seams: self.seams.clone() }))
    }
}

struct FaultyTransaction<C> {
    inner: Box<dyn Transaction<C>>,
    seams: Arc<Seams>,
}

#[async_trait]
impl<C: Send + 'static> Transaction<C> for FaultyTransaction<C> {
    fn connection(&mut self) -> &mut C {
        self.inner.connection()
    }

    async fn commit_if_leased(
        self: Box<Self>,
        topic: &Topic,
        lease: Lease,
        deliveries: &[Change],
    ) -> Result<Completion> {
        let (Self { inner, seams }, topic, changes) = (*self, topic.clone(), deliveries.to_vec());
        let call = async move { inner.commit_if_leased(&topic, lease, &changes).await };
        seams.around_write(Complete, call).await
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.seams.around_write(Commit, self.inner.commit()).await
    }

    async fn rollback(self: Box<Self>) -> Result<()> {
        self.seams.around(Rollback, self.inner.rollback()).await
    }
}
