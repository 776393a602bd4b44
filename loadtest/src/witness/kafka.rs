//! Counts and reads Kafka's topics.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, Timestamp, TopicPartitionList};
use stormbox_conformance::broker::plain::kafka::PlainKafka;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};

use super::TIMEOUT;
use super::judge::Arrival;
use crate::messages::Messages;
use crate::site::Topics;

pub struct Reader {
    consumer: BaseConsumer,
    topics: Topics,
}

impl Reader {
    pub(super) fn new(topics: &Topics) -> Result<Self> {
        let mut config = PlainKafka::new(&topics.url)?.config();
        // librdkafka wants a group even for an assignment. It never joins it.
        config.set("group.id", &topics.names[0]).set("enable.auto.commit", "false");
        config.set("fetch.queue.backoff.ms", "5").set("socket.nagle.disable", "true");
        Ok(Self { consumer: config.create()?, topics: topics.clone() })
    }

    fn partitions_at(&self, offset: Offset) -> Result<TopicPartitionList> {
        let mut partitions = TopicPartitionList::new();
        for topic in &self.topics.names {
            partitions.add_partition_range(topic, 0, self.topics.partitions - 1);
        }
        partitions.set_all_offsets(offset)?;
        Ok(partitions)
    }

    /// The sum of the end offsets, from one request.
    pub(super) fn count(&self) -> Result<u64> {
        let ends = self.consumer.offsets_for_times(self.partitions_at(Offset::End)?, TIMEOUT)?;
        let mut count = 0;
        for end in ends.elements() {
            end.error().with_context(|| format!("asking for the end of {}", end.topic()))?;
            count += end.offset().to_raw().map_or(0, |offset| offset.max(0).cast_unsigned());
        }
        Ok(count)
    }

    /// Passes on each record, with the millisecond in which it was appended.
    pub(super) fn read_all(&self, mut see: impl FnMut(Arrival, i64) -> Result<()>) -> Result<()> {
        let count = self.count()?;
        self.consumer.assign(&self.partitions_at(Offset::Offset(0))?)?;
        for _ in 0..count {
            let record = self.consumer.poll(TIMEOUT).context("reading the topics timed out")??;
            let Timestamp::LogAppendTime(time) = record.timestamp() else {
                bail!("the broker did not stamp a record with the time of its arrival");
            };
            let payload = record.payload().unwrap_or_default();
            see(Arrival { topic: record.topic(), key: record.key(), payload }, time)?;
        }
        Ok(self.consumer.unassign()?)
    }
}

/// A consumer that waits at the end of the topics, since the broker's own stamps are whole
/// milliseconds. It stops when it is dropped.
pub struct Listener {
    heard: JoinHandle<Result<Vec<Option<Instant>>>>,
    _stop: oneshot::Sender<()>,
}

impl Listener {
    const STOP_POLL: Duration = Duration::from_millis(200);

    /// Listens for the messages with these numbers, none of which may have been enqueued yet.
    pub async fn start(topics: &Topics, numbers: std::ops::Range<u64>) -> Result<Self> {
        let reader = Reader::new(topics)?;
        let assign = move || {
            let ends = reader.partitions_at(Offset::End)?;
            reader.consumer.assign(&reader.consumer.offsets_for_times(ends, TIMEOUT)?)?;
            anyhow::Ok(reader.consumer)
        };
        let consumer = spawn_blocking(assign).await??;
        let (_stop, mut stopped) = oneshot::channel();
        let listen = move || {
            let mut times = vec![None; numbers.clone().count()];
            let mut unheard = times.len();
            while unheard > 0 && stopped.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
                let Some(record) = consumer.poll(Self::STOP_POLL).transpose()? else { continue };
                let now = Instant::now();
                let number = record.payload().and_then(Messages::number);
                let Some(number) = number.filter(|it| numbers.contains(it)) else { continue };
                if let time @ None = &mut times[(number - numbers.start) as usize] {
                    (*time, unheard) = (Some(now), unheard - 1);
                }
            }
            Ok(times)
        };
        Ok(Self { heard: spawn_blocking(listen), _stop })
    }

    /// When each was first heard. Call this once all are known to have landed.
    pub async fn finish(self) -> Result<Vec<Instant>> {
        let heard = tokio::time::timeout(TIMEOUT, self.heard).await;
        let times = heard.context("the listener missed a message")???;
        Ok(times.into_iter().flatten().collect())
    }
}
