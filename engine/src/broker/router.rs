//! Several brokers as one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Broker, Run, RunOutcome, Subscription};
use crate::envelope::check_name;
use crate::{Error, Failure};

/// A broker that hands `topics` to their own brokers, and every other topic to `default`.
///
/// An outage of one delays only its topics. Give every relay of a database the same routes.
pub fn by_topic<'a>(
    default: Arc<dyn Broker>,
    topics: impl IntoIterator<Item = (&'a str, Arc<dyn Broker>)>,
) -> Result<Arc<dyn Broker>, Error> {
    let mut router = Router { default, topics: BTreeMap::new() };
    for (topic, broker) in topics {
        let invalid = |reason: String| Error::Route { topic: topic.to_owned(), reason };
        check_name("topic", topic).map_err(|error| invalid(error.to_string()))?;
        if router.topics.insert(topic.to_owned(), broker).is_some() {
            return Err(invalid("it is given two brokers".into()));
        }
    }
    Ok(Arc::new(router))
}

struct Router {
    default: Arc<dyn Broker>,
    topics: BTreeMap<String, Arc<dyn Broker>>,
}

impl Router {
    fn of(&self, topic: &str) -> &dyn Broker {
        &**self.topics.get(topic).unwrap_or(&self.default)
    }
}

#[async_trait]
impl Broker for Router {
    async fn probe(&self, topic: &str) -> Result<(), Failure> {
        self.of(topic).probe(topic).await
    }

    async fn publish(&self, topic: &str, runs: &[Run<'_>], patience: Duration) -> Vec<RunOutcome> {
        self.of(topic).publish(topic, runs, patience).await
    }

    async fn subscribe(
        &self,
        consumer: &str,
        topic: &str,
    ) -> Result<Box<dyn Subscription>, Failure> {
        self.of(topic).subscribe(consumer, topic).await
    }
}
