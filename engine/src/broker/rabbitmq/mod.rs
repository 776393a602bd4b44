//! RabbitMQ, through lapin.

mod connection;
mod consumer;
mod publish;
mod settings;
mod wire;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lapin::ExchangeKind;
use lapin::options::ExchangeDeclareOptions;

use self::connection::{Publisher, answered};
use self::consumer::RabbitSubscription;
use self::settings::Settings;
use super::{Broker, ConfigError, Run, RunOutcome, Subscription};
use crate::{Clock, Failure, TokioClock};

/// A RabbitMQ virtual host. A topic is an exchange, and a consumer reads a queue that the user has
/// bound to it, by default named `{consumer}.{topic}`.
///
/// One instance of a consumer reads at a time, whatever the queue's type and arguments. It holds an
/// empty, exclusive queue named `{queue}.stormbox-lock` for as long as it does. That is the only
/// thing ever declared, and the setting `single_active_consumer` does without it.
///
/// ```
/// use stormbox::broker::rabbitmq::RabbitMq;
///
/// let rabbit = RabbitMq::builder("amqp://app:secret@rabbit:5672/%2f")
///     .queue("billing", "payments", "billing-inbox")
///     .setting("prefetch", "100")
///     .build()?;
/// # Ok::<(), stormbox::broker::ConfigError>(())
/// ```
pub struct RabbitMq {
    settings: Settings,
    queues: BTreeMap<(String, String), String>,
    publisher: Publisher,
    clock: Arc<dyn Clock>,
}

/// A [`RabbitMq`] that is still being set up.
#[must_use]
pub struct RabbitMqBuilder {
    url: String,
    settings: Vec<(String, String)>,
    ca_file: Option<PathBuf>,
    queues: BTreeMap<(String, String), String>,
}

impl RabbitMq {
    /// The server at `amqp[s]://USER:PASSWORD@HOST:PORT[/VHOST][?SETTING=VALUE&...]`. It needs no
    /// server yet.
    pub fn new(url: &str) -> Result<Self, ConfigError> {
        Self::builder(url).build()
    }

    /// Like [`new`](Self::new), with more settings than the URL holds.
    pub fn builder(url: &str) -> RabbitMqBuilder {
        let (settings, ca_file, queues) = Default::default();
        RabbitMqBuilder { url: url.to_owned(), settings, ca_file, queues }
    }
}

impl RabbitMqBuilder {
    /// Sets what the URL's query can, over any value there: `heartbeat`, `prefetch`,
    /// `single_active_consumer`, `cacertfile`, `connection_timeout`, `channel_max` or
    /// `auth_mechanism`.
    pub fn setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// Trusts the certificates in this PEM file, besides the system's. The same as `cacertfile`.
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.ca_file = Some(path.into());
        self
    }

    /// Names the queue from which `consumer` reads `topic`.
    pub fn queue(mut self, consumer: &str, topic: &str, queue: &str) -> Self {
        self.queues.insert((consumer.into(), topic.into()), queue.into());
        self
    }

    /// Checks the URL and the settings. It needs no server.
    pub fn build(self) -> Result<RabbitMq, ConfigError> {
        let settings = Settings::new(&self.url, self.settings, self.ca_file)?;
        let (queues, clock) = (self.queues, TokioClock::shared());
        Ok(RabbitMq { settings, queues, publisher: Publisher::default(), clock })
    }
}

#[async_trait]
impl Broker for RabbitMq {
    async fn probe(&self, topic: &str) -> Result<(), Failure> {
        let exchange = wire::name("exchange's name", topic)?;
        let lease = self.publisher.lease(&self.settings, &self.clock).await?;
        // A passive declaration only asks, and ignores the type.
        let options = ExchangeDeclareOptions { passive: true, ..Default::default() };
        let (kind, arguments) = (ExchangeKind::Direct, Default::default());
        let ask = lease.channel().exchange_declare(exchange, kind, options, arguments);
        let answer = answered(&self.clock, ask).await.inspect_err(|_| lease.retire_connection())?;
        answer.map_err(connection::outage)?;
        lease.give_back();
        Ok(())
    }

    async fn publish(&self, topic: &str, runs: &[Run<'_>], patience: Duration) -> Vec<RunOutcome> {
        publish::publish(self, topic, runs, patience).await
    }

    async fn subscribe(
        &self,
        consumer: &str,
        topic: &str,
    ) -> Result<Box<dyn Subscription>, Failure> {
        let named = self.queues.get(&(consumer.into(), topic.into())).cloned();
        let queue = named.unwrap_or_else(|| format!("{consumer}.{topic}"));
        Ok(Box::new(RabbitSubscription::open(&self.settings, &self.clock, &queue).await?))
    }
}
