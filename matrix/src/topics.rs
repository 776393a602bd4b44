//! A run's own topics, and the ordinary reader that sees what reaches them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::{StreamExt, stream};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};
use stormbox::Envelope;
use stormbox::broker::header;
use stormbox_conformance::broker::plain::kafka::{self, PlainKafka};
use stormbox_conformance::broker::plain::rabbitmq::{self, PlainRabbitMq};
use stormbox_conformance::broker::plain::{self, Record};
use stormbox_scenarios::Plan;
use stormbox_scenarios::history::{What, digest};
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

const POLL: Duration = Duration::from_millis(200);
const GROUPS_TIMEOUT: Duration = Duration::from_secs(30);

/// The broker knows each of them, and each consumer, by the run's prefix and its name.
#[derive(Clone)]
pub struct Topics {
    url: String,
    prefix: String,
    plan: Arc<Plan>,
}

/// Reads until it is dropped.
pub struct Reader {
    _stop: oneshot::Sender<()>,
}

impl Topics {
    pub fn new(url: &str, prefix: &str, plan: Arc<Plan>) -> Self {
        Self { url: url.into(), prefix: prefix.into(), plan }
    }

    /// Each topic with its consumers, as the broker knows them.
    pub fn all(&self) -> Vec<(String, Vec<String>)> {
        let Self { prefix, plan, .. } = self;
        let with_consumers = |topic| {
            let consumers =
                plan.processes.consumers().filter(|&role| plan.subscribes(role, &topic));
            (format!("{prefix}{topic}"), consumers.map(|role| format!("{prefix}{role}")).collect())
        };
        plan.broker_topics().into_iter().map(with_consumers).collect()
    }

    pub async fn create(&self) -> Result<()> {
        let client = plain::connect(&self.url).await?;
        for (topic, consumers) in self.all() {
            client.create_topic(&topic, &borrowed(&consumers)).await?;
        }
        if self.is_kafka() {
            let consumer = self.kafka_consumer()?;
            spawn_blocking(move || await_groups(&consumer)).await??;
        }
        Ok(())
    }

    pub async fn remove(&self) -> Result<()> {
        let client = plain::connect(&self.url).await?;
        let mut result = Ok(());
        for (topic, consumers) in self.all() {
            result = result.and(client.delete_topic(&topic, &borrowed(&consumers)).await);
        }
        result
    }

    /// Passes on an `Arrived` event for each message that lands, through any outage.
    pub fn follow(&self, tell: impl Fn(What) + Send + Sync + 'static) -> Result<Reader> {
        let (_stop, mut stopped) = oneshot::channel();
        let topics = self.clone();
        if self.is_kafka() {
            let consumer = self.kafka_consumer()?;
            // A thread of its own, since polling and closing block.
            std::thread::spawn(move || {
                while stopped.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
                    if let Some(Ok(message)) = consumer.poll(POLL) {
                        tell(topics.arrival(message.topic(), kafka::record(&message)));
                    }
                }
            });
        } else {
            let follow = async move {
                let mut seen = HashSet::new();
                loop {
                    let _outage = topics.read_rabbitmq(&mut seen, &tell).await;
                    tokio::time::sleep(POLL).await;
                }
            };
            tokio::spawn(futures_util::future::select(stopped, Box::pin(follow)));
        }
        Ok(Reader { _stop })
    }

    fn is_kafka(&self) -> bool {
        self.url.starts_with("kafka:")
    }

    fn kafka_consumer(&self) -> Result<BaseConsumer> {
        let mut config = PlainKafka::new(&self.url)?.config();
        // librdkafka wants a group even for an assignment. It never joins it.
        config.set("group.id", format!("{}reader", self.prefix)).set("enable.auto.commit", "false");
        config.set("auto.offset.reset", "earliest").set("reconnect.backoff.max.ms", "500");
        let consumer: BaseConsumer = config.create()?;
        let mut assignment = TopicPartitionList::new();
        for (topic, _) in self.all() {
            assignment.add_partition_range(&topic, 0, PlainKafka::PARTITIONS - 1);
        }
        assignment.set_all_offsets(Offset::Beginning)?;
        consumer.assign(&assignment)?;
        Ok(consumer)
    }

    async fn read_rabbitmq(
        &self,
        seen: &mut HashSet<Option<String>>,
        tell: &(impl Fn(What) + Sync),
    ) -> Result<()> {
        let client = PlainRabbitMq::connect(&self.url).await?;
        let channel = client.channel().await?;
        let mut queues = Vec::new();
        for (topic, _) in self.all() {
            let (queue, (tag, options, arguments)) = (rabbitmq::landed(&topic), Default::default());
            queues.push(channel.basic_consume(queue.into(), tag, options, arguments).await?);
        }
        let mut deliveries = stream::select_all(queues);
        while let Some(delivery) = deliveries.next().await.transpose()? {
            let (acker, exchange) = (delivery.acker.clone(), delivery.exchange.clone());
            let redelivered = delivery.redelivered;
            let record = rabbitmq::record(delivery);
            // After a restart the queue repeats what we have read, which is no new arrival.
            if seen.insert(record.id.clone()) || !redelivered {
                tell(self.arrival(exchange.as_str(), record));
            }
            acker.ack(Default::default()).await?;
        }
        Ok(())
    }

    fn arrival(&self, topic: &str, record: Record) -> What {
        let Record { id, key, kind, headers, payload, partition, offset, .. } = record;
        let (id, topic) = (id.unwrap_or_default(), topic.trim_start_matches(&self.prefix));
        let message = Envelope {
            id: id.parse().unwrap_or_default(),
            key,
            kind,
            headers: headers.into_iter().filter(|(name, _)| name != header::ENQUEUED_AT).collect(),
            // A null is not the empty payload that was enqueued, and must not pass for it.
            ..Envelope::new(topic, payload.unwrap_or_else(|| "null".into()))
        };
        What::Arrived {
            id: id.as_str().into(),
            digest: Some(digest(&message)),
            position: partition.zip(offset),
        }
    }
}

/// A new Kafka sets up its groups when it is first asked about one, and refuses until it has.
fn await_groups(consumer: &BaseConsumer) -> Result<()> {
    let began = Instant::now();
    while let Err(error) = consumer.committed(GROUPS_TIMEOUT) {
        ensure!(began.elapsed() < GROUPS_TIMEOUT, "Kafka serves no consumer group: {error}");
        std::thread::sleep(POLL);
    }
    Ok(())
}

fn borrowed(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}
