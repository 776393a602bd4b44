//! A member of a consumer group.
//!
//! Acknowledging stores offsets. librdkafka commits them on a timer, before it gives up a
//! partition, and on leaving. Partitions move only inside `receive`, so between batches.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{BorrowedHeaders, BorrowedMessage, Headers};
use rdkafka::metadata::Metadata;
use tokio::sync::oneshot;

use super::Kafka;
use super::client::{Context, Directory};
use crate::broker::adapter::incoming_bytes;
use crate::broker::{Incoming, Subscription};
use crate::lock::lock;
use crate::store::Limit;
use crate::{Clock, Failure};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

type Client = StreamConsumer<Context<Revoked>>;

pub(super) struct KafkaSubscription {
    member: Arc<Member>,
    left: oneshot::Receiver<()>,
    topic: String,
    /// The last offset that `receive` has returned from each partition.
    unacknowledged: BTreeMap<i32, i64>,
    clock: Arc<dyn Clock>,
}

/// A client that leaves its group on a thread of its own, since that can block without limit.
struct Member {
    client: Arc<Client>,
    /// Dropped after `client`, which lets that thread go on.
    _in_use: std::sync::mpsc::Sender<()>,
}

impl KafkaSubscription {
    pub async fn join(kafka: &Kafka, group: &str, topic: &str) -> Result<Self, Failure> {
        crate::envelope::check_name("consumer's name", group).map_err(Failure::reject)?;
        let client = kafka.settings.consumer(group).create_with_context(Context::default());
        let (member, left) = Member::new(client.map_err(Failure::unavailable)?)?;
        kafka.lookups.find(topic, Arc::clone(&member)).await?;
        member.client.subscribe(&[topic]).map_err(Failure::unavailable)?;
        let (topic, clock) = (topic.to_owned(), Arc::clone(&kafka.clock));
        Ok(Self { member, left, topic, unacknowledged: BTreeMap::new(), clock })
    }
}

impl Member {
    /// Also returns what ends once the client has left.
    fn new(client: Client) -> Result<(Arc<Self>, oneshot::Receiver<()>), Failure> {
        let client = Arc::new(client);
        let (in_use, released) = std::sync::mpsc::channel();
        let (leaving, left) = oneshot::channel();
        let last_holder = Arc::clone(&client);
        let leave = move || {
            let _ = released.recv();
            drop(last_holder);
            drop(leaving);
        };
        let thread = std::thread::Builder::new().name("stormbox-kafka".into());
        thread.spawn(leave).map_err(Failure::unavailable)?;
        Ok((Arc::new(Self { client, _in_use: in_use }), left))
    }
}

impl Directory for Member {
    fn metadata(&self, topic: &str, timeout: Duration) -> Result<Metadata, String> {
        self.client.fetch_metadata(Some(topic), timeout).map_err(|error| {
            // The cause waits in the client's queue. It has not subscribed, so no message does.
            let mut events = self.client.stream();
            (0..100).for_each(|_| drop(events.next().now_or_never()));
            self.client.context().explain(format_args!("Kafka did not answer: {error}"))
        })
    }
}

#[async_trait]
impl Subscription for KafkaSubscription {
    async fn receive(&mut self, limit: Limit) -> Result<Vec<Incoming>, Failure> {
        let client = &self.member.client;
        let mut stream = client.stream();
        let mut batch: Vec<(i32, i64, Incoming)> = Vec::new();
        let mut bytes = 0;
        loop {
            // It waits only with nothing in hand, so dropping the call loses nothing.
            let next = match batch.is_empty() {
                true => stream.next().await,
                false => stream.next().now_or_never().flatten(),
            };
            // Whoever gets these partitions next starts from what was acknowledged.
            for revoked in lock(&client.context().role.0).drain(..) {
                batch.retain(|(partition, ..)| *partition != revoked);
                self.unacknowledged.remove(&revoked);
            }
            let is_last = match next {
                Some(Ok(record)) => {
                    let message = incoming(&record);
                    bytes += incoming_bytes(&message);
                    batch.push((record.partition(), record.offset(), message));
                    batch.len() >= limit.rows || bytes >= limit.bytes
                }
                Some(Err(error)) if heals_itself(&error) => {
                    tracing::warn!(topic = self.topic, %error, "a Kafka consumer is reconnecting");
                    true
                }
                Some(Err(error)) => {
                    return Err(Failure::unavailable(client.context().explain(error)));
                }
                None => true,
            };
            if is_last && !batch.is_empty() {
                break;
            }
        }
        self.unacknowledged.extend(batch.iter().map(|&(partition, offset, _)| (partition, offset)));
        Ok(batch.into_iter().map(|(.., message)| message).collect())
    }

    async fn acknowledge(&mut self) -> Result<(), Failure> {
        for (partition, offset) in std::mem::take(&mut self.unacknowledged) {
            match self.member.client.store_offset(&self.topic, partition, offset) {
                // The partition has gone to another instance, which will see repeats.
                Ok(()) | Err(KafkaError::StoreOffset(Code::State)) => {}
                Err(error) => return Err(Failure::unavailable(error)),
            }
        }
        Ok(())
    }

    async fn close(self: Box<Self>) {
        let Self { member, left, topic, clock, .. } = *self;
        drop(member);
        if clock.timeout(CLOSE_TIMEOUT, left).await.is_none() {
            tracing::warn!(topic, "Kafka did not confirm that a consumer left; expect repeats");
        }
    }
}

/// Errors that the client outlasts. A new one would have to wait for this one's session to expire.
fn heals_itself(error: &KafkaError) -> bool {
    matches!(
        error,
        KafkaError::MessageConsumption(
            Code::BrokerTransportFailure
                | Code::AllBrokersDown
                | Code::Resolve
                | Code::OperationTimedOut
                | Code::PollExceeded
        )
    )
}

fn incoming(record: &BorrowedMessage<'_>) -> Incoming {
    Incoming {
        key: record.key().map(Bytes::copy_from_slice),
        headers: record.headers().map(read_headers).unwrap_or_default(),
        payload: Bytes::copy_from_slice(record.payload().unwrap_or_default()),
    }
}

fn read_headers(headers: &BorrowedHeaders) -> Vec<(Bytes, Bytes)> {
    let read = |index| {
        // rdkafka panics on a name that is not UTF-8, and has no safe way to get at its bytes.
        let Ok(header) = catch_unwind(AssertUnwindSafe(|| headers.try_get(index))) else {
            tracing::warn!("left out a Kafka header whose name is not UTF-8");
            return None;
        };
        let header = header?;
        let value = Bytes::copy_from_slice(header.value.unwrap_or_default());
        Some((Bytes::copy_from_slice(header.key.as_bytes()), value))
    };
    (0..headers.count()).filter_map(read).collect()
}

/// The partitions taken away since `receive` last looked.
#[derive(Default)]
struct Revoked(Mutex<Vec<i32>>);

impl ConsumerContext for Context<Revoked> {
    fn pre_rebalance(&self, _: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let Rebalance::Revoke(partitions) = rebalance {
            lock(&self.role.0).extend(partitions.elements().iter().map(|each| each.partition()));
        }
    }
}
