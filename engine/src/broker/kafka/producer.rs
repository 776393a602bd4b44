//! One librdkafka producer: handing it records, and collecting their answers.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Header, Message, OwnedHeaders};
use rdkafka::metadata::Metadata;
use rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext, PurgeConfig,
};
use tokio::sync::Notify;
use uuid::Uuid;

use super::client::{Context, Directory};
use crate::broker::{Position, header};
use crate::lock::lock;
use crate::{Envelope, Failure};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Far below the time after which a broker forgets a producer, a day by default.
const KNOWN_FOR: Duration = Duration::from_secs(60);
const KNOWN_MAX: usize = 16_384;

/// The broker's answer about one record. It may confirm a repeat without saying where it is.
pub(super) type Answer = Result<Option<Position>, RDKafkaErrorCode>;

/// A producer, and the thread that takes its delivery reports. Dropping it never blocks, and
/// withdraws whatever it has not sent.
pub(super) struct Producer {
    client: Arc<BaseProducer<Context<Reports>>>,
    retired: AtomicBool,
    topics: Mutex<BTreeSet<String>>,
    keys: Mutex<KnownKeys>,
}

/// Hashes of the keys whose partitions have lately taken a record from this producer.
#[derive(Default)]
struct KnownKeys {
    since: Duration,
    hashes: BTreeSet<u64>,
}

impl Producer {
    pub fn start(config: &ClientConfig) -> Result<Arc<Self>, Failure> {
        let client = config.create_with_context(Context::default());
        let client = Arc::new(client.map_err(Failure::unavailable)?);
        let polled = Arc::clone(&client);
        let thread = std::thread::Builder::new().name("stormbox-kafka".into());
        thread.spawn(move || take_reports(polled)).map_err(Failure::unavailable)?;
        let (retired, topics, keys) = Default::default();
        Ok(Arc::new(Self { client, retired, topics, keys }))
    }

    /// Keeps new calls away. Those that already use it go on, so that they repeat nothing.
    pub fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }

    pub fn is_usable(&self) -> bool {
        !self.retired.load(Ordering::Relaxed) && self.client.client().fatal_error().is_none()
    }

    pub fn explain(&self, symptom: impl std::fmt::Display) -> String {
        self.client.context().explain(symptom)
    }

    /// Whether the cluster has described `topic` to this producer.
    pub fn knows_topic(&self, topic: &str) -> bool {
        lock(&self.topics).contains(topic)
    }

    /// Whether the partition of the message's key is checking this producer's sequence numbers.
    pub fn knows_key(&self, topic: &str, message: &Envelope, now: Duration) -> bool {
        let keys = lock(&self.keys);
        now < keys.since + KNOWN_FOR && keys.hashes.contains(&key_hash(topic, message))
    }

    /// Notes that `message` was confirmed.
    pub fn learn_key(&self, topic: &str, message: &Envelope, now: Duration) {
        let mut keys = lock(&self.keys);
        if now >= keys.since + KNOWN_FOR || keys.hashes.len() >= KNOWN_MAX {
            *keys = KnownKeys { since: now, hashes: BTreeSet::new() };
        }
        keys.hashes.insert(key_hash(topic, message));
    }

    /// Queues a record, unless it is refused right here. Its answer goes to `slot` of `answers`.
    pub fn send(
        &self,
        topic: &str,
        message: &Envelope,
        answers: &Arc<Answers>,
        slot: usize,
    ) -> Result<(), RDKafkaErrorCode> {
        let ticket = Box::new(Ticket { answers: Arc::clone(answers), slot });
        let mut record = BaseRecord::<str, [u8], _>::with_opaque_to(topic, ticket)
            .payload(&message.payload[..])
            .headers(headers(message));
        record.key = message.key.as_deref();
        self.client.send(record).map_err(|(error, _)| code_of(&error))
    }
}

impl Directory for Producer {
    fn metadata(&self, topic: &str, timeout: Duration) -> Result<Metadata, String> {
        let metadata =
            self.client.client().fetch_metadata(Some(topic), timeout).map_err(|error| {
                // Its connections may be dead without knowing it.
                self.retire();
                self.explain(format_args!("Kafka did not answer: {error}"))
            })?;
        let mut topics = lock(&self.topics);
        if metadata.topics().iter().any(|topic| topic.error().is_none()) {
            topics.insert(topic.to_owned());
        } else {
            topics.remove(topic);
        }
        Ok(metadata)
    }
}

/// Serves delivery reports until nobody else holds the client, then takes the wait of dropping it.
fn take_reports(client: Arc<BaseProducer<Context<Reports>>>) {
    while Arc::strong_count(&client) > 1 {
        client.poll(POLL_INTERVAL);
        // librdkafka purges once, at the error. What was in flight then can return to its queue,
        // where it would wait unanswered for ever.
        if client.client().fatal_error().is_some() {
            client.purge(PurgeConfig::default().queue().non_blocking());
        }
    }
}

fn key_hash(topic: &str, message: &Envelope) -> u64 {
    let mut hasher = DefaultHasher::new();
    (topic, &message.key).hash(&mut hasher);
    hasher.finish()
}

fn headers(message: &Envelope) -> OwnedHeaders {
    let add = |headers: OwnedHeaders, key: &str, value: &[u8]| {
        headers.insert(Header { key, value: Some(value) })
    };
    let mut headers = OwnedHeaders::new_with_capacity(3 + message.headers.len());
    let mut id = Uuid::encode_buffer();
    headers = add(headers, header::ID, message.id.hyphenated().encode_lower(&mut id).as_bytes());
    if let Some(kind) = &message.kind {
        headers = add(headers, header::KIND, kind.as_bytes());
    }
    if let Some(enqueued_at) = message.enqueued_at {
        headers =
            add(headers, header::ENQUEUED_AT, itoa::Buffer::new().format(enqueued_at.0).as_bytes());
    }
    message.headers.iter().fold(headers, |all, (name, value)| add(all, name, value.as_bytes()))
}

fn code_of(error: &KafkaError) -> RDKafkaErrorCode {
    error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail)
}

/// The answers to the records of one round, filled in by the producer's thread.
pub(super) struct Answers {
    slots: Mutex<Slots>,
    complete: Notify,
}

struct Slots {
    answers: Vec<Option<Answer>>,
    answered: usize,
    /// Not known until the last record is queued.
    expected: Option<usize>,
}

impl Answers {
    pub fn with_slots(slots: usize) -> Arc<Self> {
        let slots = Slots { answers: vec![None; slots], answered: 0, expected: None };
        Arc::new(Self { slots: Mutex::new(slots), complete: Notify::new() })
    }

    /// Waits until `expected` answers have come.
    pub async fn wait_for(&self, expected: usize) {
        let answered = {
            let mut slots = lock(&self.slots);
            slots.expected = Some(expected);
            slots.answered
        };
        if answered < expected {
            self.complete.notified().await;
        }
    }

    /// The answers so far, by slot. Any that come later are ignored.
    pub fn take(&self) -> Vec<Option<Answer>> {
        std::mem::take(&mut lock(&self.slots).answers)
    }

    fn record(&self, slot: usize, answer: Answer) {
        let mut slots = lock(&self.slots);
        if let Some(slot) = slots.answers.get_mut(slot) {
            *slot = Some(answer);
        }
        slots.answered += 1;
        if slots.expected == Some(slots.answered) {
            self.complete.notify_one();
        }
    }
}

/// Travels with a record, and says where its answer goes.
struct Ticket {
    answers: Arc<Answers>,
    slot: usize,
}

#[derive(Default)]
struct Reports;

impl ProducerContext for Context<Reports> {
    type DeliveryOpaque = Box<Ticket>;

    fn delivery(&self, result: &DeliveryResult<'_>, ticket: Box<Ticket>) {
        let position = |record: &BorrowedMessage| {
            let (partition, offset) = (record.partition(), record.offset());
            (offset >= 0).then_some(Position { partition, offset })
        };
        let answer = result.as_ref().map(position).map_err(|(error, _)| code_of(error));
        ticket.answers.record(ticket.slot, answer);
    }
}
