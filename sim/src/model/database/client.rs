//! A process's side of the database: each statement is a round trip.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stormbox::store::{
    Admission, Arrival, Change, Claimed, Completion, Confirmed, Fence, Lease, Limit, Member,
    Promotion, RelayId, Row, RowId, Scheduled, Sighting, Store, StoreError, StoreErrorKind, Topic,
    Transaction, Transactional,
};
use stormbox::{Envelope, async_trait};
use stormbox_scenarios::Server;
use stormbox_scenarios::bank::{Books, Entry};
use uuid::Uuid;

use super::{Database, Halt, Step, TransactionId};
use crate::world::network::{Port, Reply};

type Result<T> = std::result::Result<T, StoreError>;

/// How often a statement that waits for a lock looks again.
const LOCK_POLL: Duration = Duration::from_millis(5);
/// Longer than a caller waits, so that a statement can run after its sender gave up.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// A store on the simulated database.
#[derive(Clone)]
pub struct DatabaseClient {
    database: Arc<Mutex<Database>>,
    port: Port,
}

/// An open transaction. Dropping it closes its connection.
pub struct Connection {
    client: DatabaseClient,
    id: TransactionId,
    has_ended: bool,
}

impl DatabaseClient {
    pub(crate) fn new(database: Arc<Mutex<Database>>, port: Port) -> Self {
        Self { database, port }
    }

    /// Runs a statement that is a transaction of its own.
    pub(super) async fn alone<T: Send + 'static>(
        &self,
        statement: impl FnMut(&mut Database) -> Step<T> + Send + 'static,
    ) -> Result<T> {
        self.execute(None, statement).await
    }

    async fn execute<T: Send + 'static>(
        &self,
        transaction: Option<TransactionId>,
        mut statement: impl FnMut(&mut Database) -> Step<T> + Send + 'static,
    ) -> Result<T> {
        let database = self.database.clone();
        let mut attempt = move |gives_up: bool| {
            let mut database = database.lock();
            match database.execute(transaction, &mut statement) {
                Err(Halt::Wait(_)) if !gives_up => None,
                Err(halt @ Halt::Wait(_)) => {
                    transaction.into_iter().for_each(|id| database.abort(id));
                    Some(Err(halt.into()))
                }
                result => Some(result.map_err(StoreError::from)),
            }
        };
        let serve = move |reply: Reply<Result<T>>| {
            if let Some(result) = attempt(false) {
                return reply.send(result);
            }
            let network = reply.network();
            let runtime = network.runtime.clone();
            network.spawn(Box::pin(async move {
                let deadline = runtime.now() + LOCK_TIMEOUT;
                loop {
                    runtime.sleep(LOCK_POLL).await;
                    if let Some(result) = attempt(runtime.now() >= deadline) {
                        return reply.send(result);
                    }
                }
            }));
        };
        self.port.call(Server::Database, serve).await
    }

    /// Opens a transaction with `statement`. The engine's own may stay idle only briefly.
    async fn open<T: Send + 'static>(
        &self,
        idle_max: Option<Duration>,
        mut statement: impl FnMut(&mut Database, TransactionId) -> Step<T> + Send + 'static,
    ) -> Result<(Connection, T)> {
        let id = {
            let ids = &mut self.database.lock().transaction_ids;
            *ids += 1;
            *ids
        };
        let connection = Connection { client: self.clone(), id, has_ended: false };
        let mut port = Some(self.port.clone());
        let first = move |database: &mut Database, id| {
            if let Some(port) = port.take() {
                database.begin(id, &port, idle_max.unwrap_or(database.idle_max));
            }
            statement(database, id)
        };
        let output = connection.execute(first).await?;
        Ok((connection, output))
    }

    /// Two round trips, between which a process can freeze with its locks held.
    async fn transact<T: Send + 'static>(
        &self,
        statement: impl FnMut(&mut Database, TransactionId) -> Step<T> + Send + 'static,
    ) -> Result<T> {
        let (connection, output) = self.open(None, statement).await?;
        connection.end(Database::commit).await?;
        Ok(output)
    }
}

impl Connection {
    pub(super) fn execute<T: Send + 'static>(
        &self,
        mut statement: impl FnMut(&mut Database, TransactionId) -> Step<T> + Send + 'static,
    ) -> impl Future<Output = Result<T>> + Send {
        let id = self.id;
        self.client.execute(Some(id), move |database| statement(database, id))
    }

    async fn end(mut self, how: fn(&mut Database, TransactionId) -> Step<()>) -> Result<()> {
        let result = self.execute(how).await;
        self.has_ended = true;
        result
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !self.has_ended {
            let (database, id) = (self.client.database.clone(), self.id);
            self.client.port.tell(Server::Database, move || _ = database.lock().end(id));
        }
    }
}

#[async_trait]
impl Store for DatabaseClient {
    async fn verify(&self) -> Result<()> {
        self.alone(|_| Ok(())).await
    }

    async fn heartbeat(&self, member: &Member, lease: Duration) -> Result<Vec<Member>> {
        let member = member.clone();
        self.alone(move |database| Ok(database.heartbeat(&member, lease))).await
    }

    async fn leave(&self, relay: RelayId) -> Result<()> {
        self.alone(move |database| database.leave(relay)).await
    }

    async fn survey(
        &self,
        relay: RelayId,
        consumers: &[Option<Arc<str>>],
    ) -> Result<Vec<Sighting>> {
        let consumers = consumers.to_vec();
        self.alone(move |database| Ok(database.survey(relay, &consumers))).await
    }

    async fn claim(&self, relay: RelayId, topic: &Topic, seen: &[Lease]) -> Result<Vec<Claimed>> {
        let (topic, seen) = (topic.clone(), seen.to_vec());
        self.alone(move |database| Ok(database.claim(relay, &topic, &seen))).await
    }

    async fn release(&self, topic: &Topic, leases: &[Lease]) -> Result<()> {
        let (topic, leases) = (topic.clone(), leases.to_vec());
        self.alone(move |database| database.release(&topic, &leases)).await
    }

    async fn read_pending(
        &self,
        topic: &Topic,
        lanes: &[u8],
        leaving: &[RowId],
        limit: Limit,
    ) -> Result<Vec<Row>> {
        let (topic, lanes, leaving) = (topic.clone(), lanes.to_vec(), leaving.to_vec());
        self.alone(move |database| Ok(database.read_pending(&topic, &lanes, &leaving, limit))).await
    }

    async fn read_due(&self, topic: &Topic, lane: u8, limit: Limit) -> Result<Vec<Row>> {
        let topic = topic.clone();
        self.alone(move |database| Ok(database.read_due(&topic, lane, limit))).await
    }

    async fn remove_if_leased(&self, topic: &Topic, confirmed: &[Confirmed]) -> Result<Vec<Fence>> {
        let (topic, confirmed) = (topic.clone(), confirmed.to_vec());
        self.alone(move |database| database.remove(&topic, &confirmed)).await
    }

    async fn revise_if_leased(
        &self,
        topic: &Topic,
        lease: Lease,
        changes: &[Change],
    ) -> Result<Fence> {
        let (topic, changes) = (topic.clone(), changes.to_vec());
        self.transact(move |database, id| database.revise(id, &topic, lease, &changes)).await
    }

    async fn admit(&self, topic: &Topic, arrivals: &[Arrival]) -> Result<Vec<Admission>> {
        let (topic, arrivals) = (topic.clone(), arrivals.to_vec());
        self.transact(move |database, id| database.admit(id, &topic, &arrivals)).await
    }

    async fn backlog(&self, topic: &Topic, at_most: usize) -> Result<usize> {
        let topic = topic.clone();
        self.alone(move |database| Ok(database.backlog(&topic, at_most))).await
    }

    async fn purge_ids(
        &self,
        consumer: &str,
        retention: Duration,
        at_most: usize,
    ) -> Result<usize> {
        let consumer = consumer.to_owned();
        self.alone(move |database| Ok(database.purge_ids(&consumer, retention, at_most))).await
    }

    async fn promote_due(&self, limit: Limit) -> Result<Promotion> {
        let first_due_in = self.alone(|database| Ok(database.first_due_in())).await?;
        let messages = match first_due_in {
            Some(Duration::ZERO) => {
                self.transact(move |database, id| database.promote(id, limit)).await?
            }
            _ => 0,
        };
        Ok(Promotion { messages, first_due_in })
    }

    async fn purge_archive(&self, at_most: usize) -> Result<usize> {
        self.alone(move |database| Ok(database.purge_archive(at_most))).await
    }
}

#[async_trait]
impl Transactional for DatabaseClient {
    type Connection = Connection;

    async fn enqueue(&self, connection: &mut Connection, messages: &[Envelope]) -> Result<()> {
        let copy = |it: &Envelope| (Topic::outgoing(it.topic.clone()), it.clone());
        let copies: Vec<_> = messages.iter().map(copy).collect();
        connection.execute(move |database, id| database.enqueue(id, &copies)).await
    }

    async fn enqueue_local(
        &self,
        connection: &mut Connection,
        messages: &[(&str, &Envelope)],
    ) -> Result<()> {
        let copy = |&(to, it): &(&str, &Envelope)| (Topic::local(to, it.topic.clone()), it.clone());
        let copies: Vec<_> = messages.iter().map(copy).collect();
        connection.execute(move |database, id| database.enqueue(id, &copies)).await
    }

    async fn record_ids(
        &self,
        connection: &mut Connection,
        consumer: &str,
        ids: &[Uuid],
    ) -> Result<Vec<bool>> {
        let ids: Vec<_> = ids.iter().map(|&id| (id, consumer.into())).collect();
        connection.execute(move |database, id| database.record_ids(id, &ids)).await
    }

    async fn schedule(&self, connection: &mut Connection, scheduled: &Scheduled) -> Result<()> {
        let scheduled = scheduled.clone();
        connection.execute(move |database, id| database.schedule(id, &scheduled)).await
    }

    async fn cancel(&self, connection: &mut Connection, message: Uuid) -> Result<bool> {
        connection.execute(move |database, id| database.cancel(id, message)).await
    }

    async fn begin(&self, idle_max: Duration) -> Result<Box<dyn Transaction<Connection>>> {
        Ok(Box::new(self.open(Some(idle_max), |_, _| Ok(())).await?.0))
    }
}

#[async_trait]
impl Transaction<Connection> for Connection {
    fn connection(&mut self) -> &mut Self {
        self
    }

    async fn commit_if_leased(
        self: Box<Self>,
        topic: &Topic,
        lease: Lease,
        deliveries: &[Change],
    ) -> Result<Completion> {
        let (topic, changes) = (topic.clone(), deliveries.to_vec());
        if !self.execute(move |database, id| database.complete(id, &topic, lease, &changes)).await?
        {
            return self.rollback().await.map(|()| Completion::Lost);
        }
        self.commit().await.map(|()| Completion::Committed)
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.end(Database::commit).await
    }

    async fn rollback(self: Box<Self>) -> Result<()> {
        const ENDED: Halt = Halt::Fail(StoreErrorKind::Unavailable, "the session was ended");
        self.end(|database, id| database.end(id).then_some(()).ok_or(ENDED)).await
    }
}

#[async_trait]
impl Books<Connection> for DatabaseClient {
    async fn post(&self, connection: &mut Connection, entry: Entry) -> Result<()> {
        connection.execute(move |database, id| database.post(id, entry)).await
    }

    async fn savepoint(&self, connection: &mut Connection) -> Result<()> {
        connection
            .execute(|database, id| database.open(id).map(|it| it.savepoint = it.writes.len()))
            .await
    }

    async fn roll_back_to_savepoint(&self, connection: &mut Connection) -> Result<()> {
        connection.execute(Database::roll_back_to_savepoint).await
    }
}
