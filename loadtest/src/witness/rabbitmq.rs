//! Counts and empties the queues behind RabbitMQ's exchanges.

use anyhow::{Context, Result};
use futures_util::StreamExt;
use lapin::Channel;
use lapin::options::{BasicConsumeOptions, QueueDeclareOptions};
use stormbox_conformance::broker::plain::rabbitmq::{PlainRabbitMq, landed, record};

use super::TIMEOUT;
use super::judge::Arrival;
use crate::site::Topics;

pub struct Reader {
    channel: Channel,
    topics: Vec<String>,
    _client: PlainRabbitMq,
}

impl Reader {
    pub(super) async fn connect(topics: &Topics) -> Result<Self> {
        let client = PlainRabbitMq::connect(&topics.url).await?;
        Ok(Self { channel: client.channel().await?, topics: topics.names.clone(), _client: client })
    }

    async fn depth(&self, topic: &str) -> Result<u64> {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let queue = self.channel.queue_declare(landed(topic).into(), passive, Default::default());
        Ok(queue.await?.message_count().into())
    }

    pub(super) async fn count(&self) -> Result<u64> {
        let mut count = 0;
        for topic in &self.topics {
            count += self.depth(topic).await?;
        }
        Ok(count)
    }

    pub(super) async fn take_all(&self, mut see: impl FnMut(Arrival) -> Result<()>) -> Result<()> {
        for topic in &self.topics {
            let depth = self.depth(topic).await?;
            let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
            let (queue, (tag, arguments)) = (landed(topic).into(), Default::default());
            let mut deliveries = self.channel.basic_consume(queue, tag, options, arguments).await?;
            for _ in 0..depth {
                let next = tokio::time::timeout(TIMEOUT, deliveries.next()).await;
                let record = record(next.ok().flatten().context("reading the queue timed out")??);
                let key = record.key.as_deref().map(str::as_bytes);
                see(Arrival { topic, key, payload: &record.payload.unwrap_or_default() })?;
            }
        }
        Ok(())
    }
}
