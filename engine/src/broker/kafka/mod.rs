//! Apache Kafka, through librdkafka.

mod client;
mod consumer;
mod pool;
mod producer;
mod publish;
mod settings;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use self::client::Lookups;
use self::consumer::KafkaSubscription;
use self::pool::{Mode, Pool};
use self::settings::Settings;
use super::{Broker, ConfigError, Run, RunOutcome, Subscription};
use crate::{Clock, Failure, TokioClock};

/// A Kafka cluster. A consumer's name is its group's id.
///
/// ```
/// use stormbox::broker::kafka::Kafka;
///
/// let kafka = Kafka::builder("kafka://one:9092,two:9092?client.id=billing")
///     .setting("compression.type", "lz4")
///     .build()?;
/// # Ok::<(), stormbox::broker::ConfigError>(())
/// ```
pub struct Kafka {
    settings: Settings,
    producers: Pool,
    lookups: Lookups,
    clock: Arc<dyn Clock>,
}

/// A [`Kafka`] that is still being set up.
#[must_use]
pub struct KafkaBuilder {
    url: String,
    settings: Vec<(String, String)>,
}

impl Kafka {
    /// The cluster at `kafka://HOST:PORT[,HOST:PORT][?SETTING=VALUE&...]`. It needs no server yet.
    pub fn new(url: &str) -> Result<Self, ConfigError> {
        Self::builder(url).build()
    }

    /// Like [`new`](Self::new), with more settings than the URL holds.
    pub fn builder(url: &str) -> KafkaBuilder {
        KafkaBuilder { url: url.to_owned(), settings: Vec::new() }
    }
}

impl KafkaBuilder {
    /// Sets a librdkafka property for producers and consumers, over any value in the URL.
    pub fn setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// Checks the URL and the settings. It needs no server.
    pub fn build(self) -> Result<Kafka, ConfigError> {
        let settings = Settings::new(&self.url, self.settings)?;
        let clock = TokioClock::shared();
        let producers = Pool::new(settings.clone(), clock.clone());
        Ok(Kafka { settings, producers, lookups: Lookups::new(), clock })
    }
}

#[async_trait]
impl Broker for Kafka {
    async fn probe(&self, topic: &str) -> Result<(), Failure> {
        check_topic(topic)?;
        let producer = self.producers.get(topic, Mode::Pipelined)?;
        self.lookups.find(topic, producer).await
    }

    async fn publish(&self, topic: &str, runs: &[Run<'_>], patience: Duration) -> Vec<RunOutcome> {
        publish::publish(self, topic, runs, patience).await
    }

    async fn subscribe(
        &self,
        consumer: &str,
        topic: &str,
    ) -> Result<Box<dyn Subscription>, Failure> {
        check_topic(topic)?;
        Ok(Box::new(KafkaSubscription::join(self, consumer, topic).await?))
    }
}

/// Applies Kafka's rule for names. It also keeps out `^`, which librdkafka takes for a pattern.
fn check_topic(topic: &str) -> Result<(), Failure> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if matches!(topic, "" | "." | "..") || topic.len() > 249 || !topic.bytes().all(is_legal) {
        return Err(Failure::reject(format_args!(
            "{topic:?} cannot name a Kafka topic: use 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-'"
        )));
    }
    Ok(())
}
