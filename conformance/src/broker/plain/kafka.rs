//! A plain Kafka client.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, Headers};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use stormbox::async_trait;

use super::{PlainClient, Record};

const TIMEOUT: Duration = Duration::from_secs(30);

/// A client of one cluster.
pub struct PlainKafka {
    config: ClientConfig,
    admin: AdminClient<DefaultClientContext>,
}

impl PlainKafka {
    /// How many partitions [`PlainClient::create_topic`] makes.
    pub const PARTITIONS: i32 = 4;

    /// A client of `kafka://HOST:PORT[,HOST:PORT][?SETTING=VALUE&...]`.
    pub fn new(url: &str) -> Result<Self> {
        let rest = url.strip_prefix("kafka://").context("expected a kafka:// URL")?;
        let (servers, query) = rest.split_once('?').unwrap_or((rest, ""));
        let query = query.replace('+', "%2B");
        let mut config: ClientConfig =
            url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        config.set("bootstrap.servers", servers.trim_end_matches('/'));
        Ok(Self { admin: config.create()?, config })
    }

    /// The settings with which to make any other rdkafka client of this cluster.
    pub fn config(&self) -> ClientConfig {
        self.config.clone()
    }

    /// Creates a topic with these topic settings, and waits until each partition is being served.
    pub async fn create_topic_with(
        &self,
        topic: &str,
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> Result<()> {
        let mut new = NewTopic::new(topic, partitions, TopicReplication::Fixed(-1));
        new.config = settings.to_vec();
        for result in self.admin.create_topics([&new], &AdminOptions::new()).await? {
            result.map_err(|(_, code)| code).with_context(|| format!("creating {topic}"))?;
        }
        let (consumer, topic) = (self.config.create::<BaseConsumer>()?, topic.to_owned());
        let wait = move || {
            let start = Instant::now();
            for partition in 0..partitions {
                while let Err(error) = consumer.fetch_watermarks(&topic, partition, TIMEOUT) {
                    ensure!(start.elapsed() < TIMEOUT, "{topic} is not being served: {error}");
                    std::thread::sleep(Duration::from_millis(20));
                }
            }
            Ok(())
        };
        tokio::task::spawn_blocking(wait).await?
    }

    /// The partitions of `topic`, in order. A missing topic has none.
    pub async fn partitions(&self, topic: &str) -> Result<Vec<Partition>> {
        let (consumer, topic) = (self.config.create::<BaseConsumer>()?, topic.to_owned());
        let describe = move || {
            let metadata = consumer.fetch_metadata(Some(&topic), TIMEOUT)?;
            let mut all: Vec<_> = metadata.topics().iter().flat_map(|t| t.partitions()).collect();
            all.sort_by_key(|partition| partition.id());
            let all =
                all.iter().map(|one| Partition { leader: one.leader(), in_sync: one.isr().len() });
            Ok(all.collect())
        };
        tokio::task::spawn_blocking(describe).await?
    }
}

/// Who serves a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    /// The id of its leader, or -1 if it has none.
    pub leader: i32,
    /// How many replicas are in sync.
    pub in_sync: usize,
}

#[async_trait]
impl PlainClient for PlainKafka {
    async fn create_topic(&self, topic: &str, _: &[&str]) -> Result<()> {
        self.create_topic_with(topic, Self::PARTITIONS, &[]).await
    }

    /// The consumers' groups may serve other topics too, and are left to expire.
    async fn delete_topic(&self, topic: &str, _: &[&str]) -> Result<()> {
        for result in self.admin.delete_topics(&[topic], &AdminOptions::new()).await? {
            result.map_err(|(_, code)| code).with_context(|| format!("deleting {topic}"))?;
        }
        Ok(())
    }

    async fn read_topic(&self, topic: &str) -> Result<Vec<Record>> {
        let mut config = self.config();
        // librdkafka wants a group even for an assignment. It never joins it.
        config.set("group.id", "stormbox-plain-reader").set("enable.auto.commit", "false");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        config.set("fetch.queue.backoff.ms", "10");
        let (consumer, topic) = (config.create()?, topic.to_owned());
        tokio::task::spawn_blocking(move || read_to_end(&consumer, &topic)).await?
    }
}

fn read_to_end(consumer: &BaseConsumer, topic: &str) -> Result<Vec<Record>> {
    let metadata = consumer.fetch_metadata(Some(topic), TIMEOUT)?;
    let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
    let mut unread: Vec<i32> = partitions.map(|partition| partition.id()).collect();
    ensure!(!unread.is_empty(), "there is no topic {topic}");
    let mut assignment = TopicPartitionList::new();
    for &partition in &unread {
        assignment.add_partition_offset(topic, partition, Offset::Beginning)?;
    }
    consumer.assign(&assignment)?;

    let mut records = Vec::new();
    let mut last_progress = Instant::now();
    while !unread.is_empty() {
        match consumer.poll(TIMEOUT).with_context(|| format!("reading {topic} timed out"))? {
            Ok(message) => {
                records.push(record(&message));
                last_progress = Instant::now();
            }
            Err(KafkaError::PartitionEOF(ended)) => unread.retain(|&other| other != ended),
            // One node of a cluster may be down.
            Err(error) => ensure!(last_progress.elapsed() < TIMEOUT, "reading {topic}: {error}"),
        }
    }
    Ok(records)
}

/// What an ordinary consumer makes of `message`.
pub fn record(message: &BorrowedMessage<'_>) -> Record {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut record = Record {
        key: message.key().map(text),
        payload: message.payload().map(<[u8]>::to_vec),
        partition: Some(message.partition()),
        offset: Some(message.offset()),
        ..Record::default()
    };
    for header in message.headers().iter().flat_map(|headers| headers.iter()) {
        let value = text(header.value.unwrap_or_default());
        match header.key {
            "id" => record.id = Some(value),
            "kind" => record.kind = Some(value),
            name => record.headers.push((name.into(), value)),
        }
    }
    record
}
