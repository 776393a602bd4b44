//! Scratch topics.

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use stormbox_conformance::broker::plain;
use stormbox_conformance::broker::plain::kafka::PlainKafka;
use stormbox_servers::Kind;

use super::warm_up::warm_up;
use super::{Lifetime, Site, scratch_name};

const CREATED_AT_ONCE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Broker {
    Kafka,
    RabbitMq,
}

/// On Kafka they stamp each record with the time of its arrival. On RabbitMQ each is an exchange
/// with one durable classic queue, [`plain::rabbitmq::landed`].
#[derive(Clone)]
pub struct Topics {
    pub broker: Broker,
    pub url: String,
    pub names: Vec<String>,
    /// How many each has on Kafka.
    pub partitions: i32,
    /// The server's first process, if we started it: see [`crate::usage::cpu_seconds`].
    pub process: Option<u32>,
}

impl Topics {
    /// Names for `count` new topics.
    pub fn names(count: usize) -> Vec<String> {
        let prefix = scratch_name();
        (0..count).map(|index| format!("{prefix}_{index}")).collect()
    }
}

impl Site {
    /// Creates topics for this run, with [new names](Topics::names). A single one has 8 partitions.
    /// Several have one each, since thousands of partitions would be a test of the broker.
    pub async fn topics(&self, broker: Broker, names: &[String]) -> Result<Topics> {
        self.topics_until(broker, names, Lifetime::Run).await
    }

    /// The same, for topics that may outlast the run.
    pub async fn topics_until(
        &self,
        broker: Broker,
        names: &[String],
        until: Lifetime,
    ) -> Result<Topics> {
        let kind = if broker == Broker::Kafka { Kind::Kafka } else { Kind::RabbitMq };
        let host = self.host(kind).await?;
        let partitions = if names.len() == 1 { 8 } else { 1 };
        let (url, process) = (host.url.clone(), host.process);
        let topics = Topics { broker, url, names: names.into(), partitions, process };
        if broker == Broker::Kafka && process.is_some() && !self.warm_up_left.get().is_zero() {
            let own = Topics { names: Topics::names(1), partitions: 8, ..topics.clone() };
            own.create().await?;
            warm_up(&own, self.warm_up_left.take()).await?;
            own.delete().await?;
        }
        self.defer(until, topics.clone().delete());
        topics.create().await.with_context(|| format!("creating topics on {broker}"))?;
        Ok(topics)
    }
}

impl Topics {
    async fn create(&self) -> Result<()> {
        let names = stream::iter(&self.names).map(Ok);
        if self.broker == Broker::Kafka {
            let client = PlainKafka::new(&self.url)?;
            let settings = [("message.timestamp.type", "LogAppendTime")];
            let create = |name| client.create_topic_with(name, self.partitions, &settings);
            return names.try_for_each_concurrent(CREATED_AT_ONCE, |name| create(name)).await;
        }
        let client = plain::connect(&self.url).await?;
        names.try_for_each(|name| client.create_topic(name, &[])).await
    }

    async fn delete(self) -> Result<()> {
        let client = plain::connect(&self.url).await.context("deleting the scratch topics")?;
        let deletions = stream::iter(&self.names).map(|name| client.delete_topic(name, &[]));
        let outcomes: Vec<_> = deletions.buffer_unordered(CREATED_AT_ONCE).collect().await;
        outcomes.into_iter().collect()
    }
}
