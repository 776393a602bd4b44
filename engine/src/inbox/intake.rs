//! Moves one topic's messages from the broker into the database, one batch at a time.

use std::sync::Arc;

use tokio::sync::Notify;

use super::arrival::arrivals;
use crate::Failure;
use crate::broker::{Broker, Subscription};
use crate::environment::{Environment, Stop};
use crate::store::{Admission, Topic};

pub(super) struct Intake {
    pub environment: Environment,
    pub broker: Arc<dyn Broker>,
    pub topic: Topic,
    /// Tells the relay that there is work.
    pub admitted: Arc<Notify>,
    pub stop: Arc<Stop>,
}

impl Intake {
    pub async fn run(self) {
        let mut subscription = None;
        self.stop.unless_requested(self.consume_forever(&mut subscription)).await;
        if let Some(subscription) = subscription {
            let Environment { clock, settings, .. } = &self.environment;
            clock.timeout(settings.broker_timeout, subscription.close()).await;
        }
    }

    async fn consume_forever(&self, subscription: &mut Option<Box<dyn Subscription>>) {
        let mut failures = 0;
        let mut room = 0;
        loop {
            match self.consume_batch(subscription, &mut room).await {
                Ok(()) => failures = 0,
                Err(failure) => {
                    tracing::warn!(topic = %self.topic, %failure, "cannot consume; backing off");
                    *subscription = None;
                    self.environment.back_off(&mut failures).await;
                }
            }
        }
    }

    /// `room` is how many more messages may be admitted before the backlog is counted again.
    async fn consume_batch(
        &self,
        subscription: &mut Option<Box<dyn Subscription>>,
        room: &mut usize,
    ) -> Result<(), Failure> {
        let Self { environment, topic, .. } = self;
        if *room == 0 {
            *room = self.wait_for_room(subscription).await;
        }
        let reader = match subscription {
            Some(reader) => reader,
            None => {
                let consumer = topic.consumer.as_deref().unwrap_or_default();
                let subscribe = self.broker.subscribe(consumer, &topic.name);
                subscription.insert(environment.broker_call(subscribe).await?)
            }
        };
        let batch = reader.receive(environment.batch_limit()).await?;
        let arrivals = arrivals(batch, &topic.name, &*environment.clock);

        // In place: a message handed back to the broker could be passed by a later one of its key.
        // The subscription is dropped at most once for a batch, since a broker may drop a message
        // that comes back too often (scenarios/files/consumer-loses-database.toml).
        let admit = || environment.store.admit(topic, &arrivals);
        let admit = environment.store_call_forever("store received messages", admit);
        let admissions = environment
            .stepping_aside(environment.settings.lease, || *subscription = None, admit)
            .await;
        let appended = admissions.iter().filter(|&&admission| admission != Admission::Repeat);
        *room = room.saturating_sub(appended.count());
        self.admitted.notify_one();
        match subscription {
            Some(reader) => environment.broker_call(reader.acknowledge()).await,
            None => Ok(()),
        }
    }

    /// Leaves a backlog in the broker, which is made for one, while the handlers are behind.
    async fn wait_for_room(&self, subscription: &mut Option<Box<dyn Subscription>>) -> usize {
        let environment @ Environment { store, clock, settings } = &self.environment;
        loop {
            let count = || store.backlog(&self.topic, settings.inbox_backlog_max);
            let count = environment.store_call_forever("count the backlog", count);
            let backlog =
                environment.stepping_aside(settings.lease, || *subscription = None, count).await;
            if backlog < settings.inbox_backlog_max {
                return settings.inbox_backlog_max - backlog;
            }
            clock.sleep(settings.poll_max).await;
        }
    }
}
