//! A plain RabbitMQ client.
//!
//! A topic is a durable topic exchange. Bound to it with `#` are a quorum queue for each consumer,
//! and a classic queue, `{topic}.landed`, from which the topic is read back.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::tcp::OwnedTLSConfig;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, Connection, ExchangeKind};
use stormbox::async_trait;

use super::{PlainClient, Record};

const TIMEOUT: Duration = Duration::from_secs(30);

/// One connection to a virtual host.
pub struct PlainRabbitMq {
    connection: Connection,
}

impl PlainRabbitMq {
    /// Connects to an AMQP URL, whose query may name a `cacertfile`.
    pub async fn connect(url: &str) -> Result<Self> {
        let parsed = url::Url::parse(url)?;
        let ca_file = parsed.query_pairs().find(|(name, _)| name == "cacertfile");
        let cert_chain = ca_file.map(|(_, path)| std::fs::read_to_string(&*path)).transpose()?;
        let tls = OwnedTLSConfig { identity: None, cert_chain };
        let runtime = lapin::runtime::default_runtime()?;
        let connect = Connection::connect_with_config(url, Default::default(), tls, runtime);
        Ok(Self { connection: tokio::time::timeout(TIMEOUT, connect).await?? })
    }

    /// A new channel, for anything else.
    pub async fn channel(&self) -> Result<Channel> {
        Ok(self.connection.create_channel().await?)
    }

    /// Creates a durable topic exchange, with nothing bound to it.
    pub async fn create_exchange(&self, exchange: &str) -> Result<()> {
        let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
        let (channel, kind) = (self.channel().await?, ExchangeKind::Topic);
        Ok(channel.exchange_declare(exchange.into(), kind, options, Default::default()).await?)
    }

    /// Creates a durable queue with these arguments, and binds it to `exchange` with `pattern`.
    pub async fn create_queue(
        &self,
        queue: &str,
        arguments: &[(&str, AMQPValue)],
        exchange: &str,
        pattern: &str,
    ) -> Result<()> {
        let mut table = FieldTable::default();
        for (name, value) in arguments {
            table.insert((*name).into(), value.clone());
        }
        let channel = self.channel().await?;
        let options = QueueDeclareOptions { durable: true, ..Default::default() };
        channel.queue_declare(queue.into(), options, table).await?;
        let (options, arguments) = Default::default();
        channel
            .queue_bind(queue.into(), exchange.into(), pattern.into(), options, arguments)
            .await?;
        Ok(())
    }

    /// What a classic queue holds. All of it goes back into the queue, in its order.
    pub async fn peek(&self, queue: &str) -> Result<Vec<Delivery>> {
        let channel = self.channel().await?;
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let found = channel.queue_declare(queue.into(), passive, Default::default()).await?;
        let (tag, options, arguments) = Default::default();
        let mut consumer = channel.basic_consume(queue.into(), tag, options, arguments).await?;
        let mut deliveries = Vec::new();
        for _ in 0..found.message_count() {
            let next = tokio::time::timeout(TIMEOUT, consumer.next()).await?;
            deliveries.push(next.with_context(|| format!("{queue} has gone"))??);
        }
        channel.close(REPLY_SUCCESS, "done".into()).await?;
        Ok(deliveries)
    }
}

/// The queue that [`PlainClient::read_topic`] reads.
pub fn landed(topic: &str) -> String {
    format!("{topic}.landed")
}

#[async_trait]
impl PlainClient for PlainRabbitMq {
    async fn create_topic(&self, topic: &str, consumers: &[&str]) -> Result<()> {
        let of_type = |name: &str| [("x-queue-type", AMQPValue::LongString(name.into()))];
        self.create_exchange(topic).await?;
        self.create_queue(&landed(topic), &of_type("classic"), topic, "#").await?;
        for consumer in consumers {
            self.create_queue(&format!("{consumer}.{topic}"), &of_type("quorum"), topic, "#")
                .await?;
        }
        Ok(())
    }

    async fn delete_topic(&self, topic: &str, consumers: &[&str]) -> Result<()> {
        let channel = self.channel().await?;
        let queues = consumers.iter().map(|consumer| format!("{consumer}.{topic}"));
        for queue in queues.chain([landed(topic)]) {
            channel.queue_delete(queue.into(), Default::default()).await?;
        }
        Ok(channel.exchange_delete(topic.into(), Default::default()).await?)
    }

    async fn read_topic(&self, topic: &str) -> Result<Vec<Record>> {
        Ok(self.peek(&landed(topic)).await?.into_iter().map(record).collect())
    }
}

/// What an ordinary consumer makes of `delivery`.
pub fn record(delivery: Delivery) -> Record {
    let Delivery { properties, routing_key, data, .. } = delivery;
    let mut record = Record {
        id: properties.message_id().as_ref().map(ToString::to_string),
        kind: (!routing_key.is_empty()).then(|| routing_key.to_string()),
        payload: Some(data),
        ..Record::default()
    };
    for (name, value) in properties.headers().iter().flat_map(FieldTable::inner) {
        let value = match value {
            AMQPValue::LongString(text) => String::from_utf8_lossy(text.as_bytes()).into_owned(),
            other => format!("{other:?}"),
        };
        match name.as_str() {
            "key" => record.key = Some(value),
            name => record.headers.push((name.into(), value)),
        }
    }
    record
}
