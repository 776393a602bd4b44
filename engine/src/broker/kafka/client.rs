//! What producers and consumers share: their logs, and asking the cluster about a topic.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::metadata::Metadata;
use tokio::sync::Semaphore;

use crate::Failure;
use crate::lock::lock;

/// Under the relay's deadline for a probe, so that it hears the reason.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(4);
/// Each holds one of the application's blocking threads, in an outage for the whole timeout.
const LOOKUPS_MAX: usize = 16;

/// Logs for a client, and keeps its last error: a call only times out, whatever the cause.
#[derive(Default)]
pub(super) struct Context<Role> {
    last_error: Mutex<Option<String>>,
    pub role: Role,
}

impl<Role> Context<Role> {
    /// Adds the client's last error, if it had one, to `symptom`.
    pub fn explain(&self, symptom: impl std::fmt::Display) -> String {
        match &*lock(&self.last_error) {
            Some(cause) => format!("{symptom}; last error: {cause}"),
            None => symptom.to_string(),
        }
    }
}

impl<Role: Send + Sync> ClientContext for Context<Role> {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, line: &str) {
        tracing::debug!(facility, "librdkafka: {line}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(%error, "librdkafka: {reason}");
        // That one follows the error that says why.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *lock(&self.last_error) = Some(reason.to_owned());
        }
    }
}

/// A client that can ask the cluster about a topic.
pub(super) trait Directory: Send + Sync + 'static {
    /// Blocks until the answer comes. The error says why none did.
    fn metadata(&self, topic: &str, timeout: Duration) -> Result<Metadata, String>;
}

/// Runs librdkafka's blocking metadata call off the async threads, a few at a time.
pub(super) struct Lookups(Arc<Semaphore>);

impl Lookups {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(LOOKUPS_MAX)))
    }

    /// Checks that `topic` exists and has a leader for some partition.
    pub async fn find(&self, topic: &str, client: Arc<impl Directory>) -> Result<(), Failure> {
        let permit = self.0.clone().acquire_owned().await.map_err(Failure::unavailable)?;
        let topic = topic.to_owned();
        let lookup = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let metadata = client.metadata(&topic, LOOKUP_TIMEOUT).map_err(Failure::unavailable)?;
            check_metadata(&metadata)
                .map_err(|why| Failure::unavailable(format_args!("Kafka topic {topic:?}: {why}")))
        });
        lookup.await.map_err(Failure::unavailable)?
    }
}

fn check_metadata(metadata: &Metadata) -> Result<(), String> {
    let topic = metadata.topics().first().ok_or("the cluster did not describe it")?;
    match topic.error().map(RDKafkaErrorCode::from) {
        Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Err("it does not exist".into()),
        Some(code) => Err(code.to_string()),
        None if topic.partitions().iter().any(|partition| partition.leader() >= 0) => Ok(()),
        None => Err("no partition has a leader".into()),
    }
}
