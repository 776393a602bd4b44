//! A process's side of the broker.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stormbox::broker::{Broker, Incoming, Run, RunOutcome, Subscription};
use stormbox::store::Limit;
use stormbox::{Clock, Envelope, Failure, async_trait};
use stormbox_scenarios::{BrokerKind, Name, Server};

use super::group::{Fetch, Group, MemberId, Position};
use super::{Cluster, kafka, rabbitmq};
use crate::world::network::{Port, Reply};

/// How often a held publish looks again.
const HOLD_POLL: Duration = Duration::from_millis(50);
/// How long the broker keeps a request for messages when it has none.
const FETCH_WAIT: Duration = Duration::from_millis(500);
/// A client takes a connection that is silent for this long for dead.
const SILENCE_MAX: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct BrokerClient {
    pub cluster: Arc<Mutex<Cluster>>,
    pub port: Port,
    pub clock: Arc<dyn Clock>,
}

impl BrokerClient {
    pub(super) fn true_time(&self) -> Duration {
        self.port.network.runtime.now()
    }

    async fn call<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut Cluster) -> T + Send + 'static,
    ) -> T {
        let cluster = self.cluster.clone();
        let serve = move |reply: Reply<T>| {
            let answer = request(&mut cluster.lock());
            reply.send(answer);
        };
        self.port.call(Server::Broker, serve).await
    }

    /// Has the broker try `request` until it gives an answer, which only a crash prevents. Waits
    /// for that answer no longer than `patience`.
    pub(super) async fn held_call<T: Send + 'static>(
        &self,
        patience: Duration,
        mut request: impl FnMut(&mut Cluster) -> Option<T> + Send + 'static,
    ) -> Option<T> {
        let cluster = self.cluster.clone();
        let serve = move |reply: Reply<T>| {
            let crashes = cluster.lock().crashes;
            let mut attempt = move || {
                Some(cluster.lock())
                    .filter(|it| it.crashes == crashes)
                    .map(|mut it| request(&mut it))
            };
            if let Some(Some(answer)) = attempt() {
                return reply.send(answer);
            }
            let network = reply.network();
            let runtime = network.runtime.clone();
            network.spawn(Box::pin(async move {
                loop {
                    runtime.sleep(HOLD_POLL).await;
                    match attempt() {
                        Some(None) => {}
                        Some(Some(answer)) => return reply.send(answer),
                        None => return,
                    }
                }
            }));
        };
        self.clock.timeout(patience, self.port.call(Server::Broker, serve)).await
    }
}

#[async_trait]
impl Broker for BrokerClient {
    async fn probe(&self, topic: &str) -> Result<(), Failure> {
        if topic.len() > Envelope::NAME_BYTES_MAX {
            return Err(Failure::reject("the name is too long"));
        }
        let topic = Name::new(topic);
        self.call(move |cluster| cluster.probe(&topic)).await
    }

    async fn publish(&self, topic: &str, runs: &[Run<'_>], patience: Duration) -> Vec<RunOutcome> {
        let kind = self.cluster.lock().kind;
        match kind {
            _ if patience.is_zero() => vec![RunOutcome::default(); runs.len()],
            BrokerKind::Kafka => kafka::publish(self, topic, runs, patience).await,
            BrokerKind::RabbitMq => rabbitmq::publish(self, topic, runs, patience).await,
        }
    }

    async fn subscribe(
        &self,
        consumer: &str,
        topic: &str,
    ) -> Result<Box<dyn Subscription>, Failure> {
        let address = Address { consumer: consumer.into(), topic: topic.into() };
        // Made first, so that it leaves again even if this call is dropped.
        let member = Arc::new(Mutex::new(Membership::Joining));
        let mut reader = Reader {
            client: self.clone(),
            address: address.clone(),
            member: member.clone(),
            connection: Arc::default(),
            positions: Vec::new(),
            fetches: 0,
        };
        let (port, connection) = (self.port.clone(), Arc::downgrade(&reader.connection));
        let join = move |cluster: &mut Cluster| {
            let (kind, now) = (cluster.kind, cluster.network.runtime.now());
            let topic = cluster.reach(&address.topic)?;
            let mut member = member.lock();
            if *member == Membership::Left {
                return Err(Failure::unavailable("the connection was closed"));
            }
            let group = topic
                .groups
                .entry(address.consumer)
                .or_insert_with(|| Group::new(kind, topic.partitions.len()));
            let (id, positions) = group.join(port, connection, now);
            *member = Membership::Joined(id);
            Ok(positions)
        };
        reader.positions = self.call(join).await?;
        Ok(Box::new(reader))
    }
}

#[derive(Clone)]
struct Address {
    consumer: Name,
    topic: Name,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Membership {
    Joining,
    Joined(MemberId),
    Left,
}

struct Reader {
    client: BrokerClient,
    address: Address,
    member: Arc<Mutex<Membership>>,
    connection: Arc<()>,
    positions: Vec<Position>,
    fetches: u64,
}

type Fetched = Result<(Vec<Incoming>, Vec<Position>), Failure>;

impl Address {
    fn fetch(&self, cluster: &mut Cluster, fetch: &mut Fetch) -> Result<Vec<Incoming>, Failure> {
        let now = cluster.network.runtime.now();
        let topic = cluster.reach(&self.topic)?;
        topic.groups.get_mut(&self.consumer).expect("it was joined").fetch(
            fetch,
            &topic.partitions,
            now,
        )
    }

    fn group<'a>(&self, cluster: &'a mut Cluster) -> Option<&'a mut Group> {
        cluster.topics.get_mut(&self.topic)?.groups.get_mut(&self.consumer)
    }
}

impl Reader {
    fn id(&self) -> MemberId {
        if let Membership::Joined(id) = *self.member.lock() { id } else { 0 }
    }

    /// Answers as soon as there is a message, or with none after a while.
    fn serve_fetch(&mut self, limit: Limit) -> impl FnOnce(Reply<Fetched>) + Send + use<> {
        self.fetches += 1;
        let mut fetch = Fetch {
            member: self.id(),
            number: self.fetches,
            positions: self.positions.clone(),
            limit,
        };
        let (cluster, address) = (self.client.cluster.clone(), self.address.clone());
        move |reply| {
            let network = reply.network();
            let mut timeout = network.runtime.sleep(FETCH_WAIT);
            let changed = cluster.lock().topic_mut(&address.topic).changed.clone();
            network.spawn(Box::pin(async move {
                let batch = loop {
                    let batch = address.fetch(&mut cluster.lock(), &mut fetch);
                    if !batch.as_ref().is_ok_and(Vec::is_empty) {
                        break batch;
                    }
                    tokio::select! {
                        biased;
                        () = &mut timeout => break batch,
                        () = changed.notified() => {}
                    }
                };
                reply.send(batch.map(|batch| (batch, fetch.positions)));
            }));
        }
    }

    fn leaving(&self) -> impl FnOnce(&mut Cluster) + Send + use<> {
        let (address, member) = (self.address.clone(), self.member.clone());
        move |cluster| {
            let member = std::mem::replace(&mut *member.lock(), Membership::Left);
            if let (Membership::Joined(id), Some(group)) = (member, address.group(cluster)) {
                group.leave(id);
                cluster.topic_mut(&address.topic).changed.notify_waiters();
            }
        }
    }
}

#[async_trait]
impl Subscription for Reader {
    async fn receive(&mut self, limit: Limit) -> Result<Vec<Incoming>, Failure> {
        loop {
            let serve = self.serve_fetch(limit);
            let answer = self
                .client
                .clock
                .timeout(SILENCE_MAX, self.client.port.call(Server::Broker, serve))
                .await;
            let (batch, positions) =
                answer.ok_or_else(|| Failure::unavailable("the broker is silent"))??;
            self.positions = positions;
            if !batch.is_empty() {
                return Ok(batch);
            }
        }
    }

    async fn acknowledge(&mut self) -> Result<(), Failure> {
        let (address, member, positions) =
            (self.address.clone(), self.id(), self.positions.clone());
        let acknowledge = move |cluster: &mut Cluster| {
            cluster.reach(&address.topic)?;
            address
                .group(cluster)
                .into_iter()
                .for_each(|group| group.acknowledge(member, &positions));
            Ok(())
        };
        self.client.call(acknowledge).await
    }

    async fn close(self: Box<Self>) {
        self.client.call(self.leaving()).await;
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let (cluster, leave) = (self.client.cluster.clone(), self.leaving());
        self.client.port.tell(Server::Broker, move || leave(&mut cluster.lock()));
    }
}
