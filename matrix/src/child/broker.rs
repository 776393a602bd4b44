//! Gives a run topics and consumers of its own, so that runs can share a broker.

use std::sync::Arc;
use std::time::Duration;

use stormbox::broker::{Broker, Run, RunOutcome, Subscription};
use stormbox::{Failure, async_trait};

use super::line;
use super::protocol::{Question, Request};

pub struct PrefixedBroker {
    pub inner: Arc<dyn Broker>,
    pub prefix: String,
}

impl PrefixedBroker {
    /// Deleting a real topic would lose what it holds. So while one is to be missing, publishers
    /// are sent to a name that was never created, and get the real broker's answer to that.
    fn destination(&self, topic: &str) -> String {
        let missing = line::call(&Request::Ask(Question::MissingTopics)).missing_topics;
        let suffix = if missing.iter().any(|one| one == topic) { "_missing" } else { "" };
        format!("{}{topic}{suffix}", self.prefix)
    }
}

#[async_trait]
impl Broker for PrefixedBroker {
    async fn probe(&self, topic: &str) -> Result<(), Failure> {
        self.inner.probe(&self.destination(topic)).await
    }

    async fn publish(&self, topic: &str, runs: &[Run<'_>], patience: Duration) -> Vec<RunOutcome> {
        self.inner.publish(&self.destination(topic), runs, patience).await
    }

    async fn subscribe(
        &self,
        consumer: &str,
        topic: &str,
    ) -> Result<Box<dyn Subscription>, Failure> {
        let prefix = &self.prefix;
        self.inner.subscribe(&format!("{prefix}{consumer}"), &format!("{prefix}{topic}")).await
    }
}
