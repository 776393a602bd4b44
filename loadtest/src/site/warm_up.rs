//! Warming a new Kafka, whose JVM would otherwise compile at the first subject's expense.

use std::time::Duration;

use anyhow::{Result, bail};
use stormbox::Envelope;

use super::Topics;

const PATIENCE: Duration = Duration::from_secs(30);

/// Publishes large and small batches for `duration`.
pub(super) async fn warm_up(topics: &Topics, duration: Duration) -> Result<()> {
    let (broker, topic) = (stormbox::broker::open(&topics.url)?, &*topics.names[0]);
    let message = |key: u32| Envelope::new(topic, vec![b'w'; 256]).with_key(key.to_string());
    let messages = Vec::from_iter((0..200).map(message));
    let messages = Vec::from_iter(&messages);
    let runs = Vec::from_iter(messages.chunks(1));
    let end = tokio::time::Instant::now() + duration;
    for count in [runs.len(), 1].into_iter().cycle() {
        let outcomes = broker.publish(topic, &runs[..count], PATIENCE).await;
        if let Some(failure) = outcomes.into_iter().find_map(|outcome| outcome.failure) {
            bail!("warming Kafka up: {failure}");
        }
        if tokio::time::Instant::now() >= end {
            break;
        }
    }
    Ok(())
}
