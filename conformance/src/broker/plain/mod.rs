//! Ordinary clients that prepare a real broker for a test and read back what reached it. They
//! share no code with the engine's adapters, so they can judge them.

#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "rabbitmq")]
pub mod rabbitmq;

use anyhow::{Result, bail};
use stormbox::async_trait;

/// A client of either broker. Use a new one after the server restarts.
#[async_trait]
pub trait PlainClient: Send + Sync {
    /// Creates a topic that takes any message, ready for `consumers` to subscribe to.
    async fn create_topic(&self, topic: &str, consumers: &[&str]) -> Result<()>;

    /// Deletes what [`create_topic`](Self::create_topic) made, given the same arguments.
    async fn delete_topic(&self, topic: &str, consumers: &[&str]) -> Result<()>;

    /// All that has landed in `topic`, repeats included, with each key's records in their order.
    /// It takes nothing away, and may be called again.
    async fn read_topic(&self, topic: &str) -> Result<Vec<Record>>;
}

/// A message as the broker holds it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// Kafka's header `id`, or AMQP's `message_id`.
    pub id: Option<String>,
    /// Kafka's key, or AMQP's header `key`.
    pub key: Option<String>,
    /// Kafka's header `kind`, or AMQP's routing key unless that is empty.
    pub kind: Option<String>,
    /// All other headers, `stormbox-enqueued-at` among them.
    pub headers: Vec<(String, String)>,
    /// The body, or `None` for Kafka's null.
    pub payload: Option<Vec<u8>>,
    /// Kafka's partition.
    pub partition: Option<i32>,
    /// Its offset there.
    pub offset: Option<i64>,
}

/// Connects to a URL that [`stormbox::broker::open`] takes.
pub async fn connect(url: &str) -> Result<Box<dyn PlainClient>> {
    match url.split_once("://").map(|(scheme, _)| scheme) {
        #[cfg(feature = "kafka")]
        Some("kafka") => Ok(Box::new(kafka::PlainKafka::new(url)?)),
        #[cfg(feature = "rabbitmq")]
        Some("amqp" | "amqps") => Ok(Box::new(rabbitmq::PlainRabbitMq::connect(url).await?)),
        _ => bail!("no plain client was compiled in for this broker's URL"),
    }
}
