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
                    (*subscription, room) = (None, 0);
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
            *room = self.wait_for_room(subscription.is_some()).await?;
        }
        let subscription = match subscription {
            Some(subscription) => subscription,
            None => {
                let consumer = topic.consumer.as_deref().unwrap_or_default();
                let subscribe = self.broker.subscribe(consumer, &topic.name);
                subscription.insert(environment.broker_call(subscribe).await?)
            }
        };
        let batch = subscription.receive(environment.batch_limit()).await?;
        let arrivals = arrivals(batch, &topic.name, &*environment.clock);

        // In place: a message handed back to the broker could be passed by a later one of its key.
        let admit = || environment.store.admit(topic, &arrivals);
        let admissions = self
            .within_lease(environment.store_call_forever("store received messages", admit))
            .await?;
        let appended = admissions.iter().filter(|&&admission| admission != Admission::Repeat);
        *room = room.saturating_sub(appended.count());
        self.admitted.notify_one();
        environment.broker_call(subscription.acknowledge()).await
    }

    /// Leaves a backlog in the broker, which is made for one, while the handlers are behind.
    async fn wait_for_room(&self, is_subscribed: bool) -> Result<usize, Failure> {
        let Environment { store, clock, settings } = &self.environment;
        loop {
            let count = || store.backlog(&self.topic, settings.inbox_backlog_max);
            let count = self.environment.store_call_forever("count the backlog", count);
            let backlog = if is_subscribed { self.within_lease(count).await? } else { count.await };
            if backlog < settings.inbox_backlog_max {
                return Ok(settings.inbox_backlog_max - backlog);
            }
            clock.sleep(settings.poll_max).await;
        }
    }

    /// An instance that cannot reach the database must give its share of the topic up, or it would
    /// keep that from the instances that can (scenarios/files/consumer-loses-database.toml).
    async fn within_lease<T>(&self, call: impl Future<Output = T>) -> Result<T, Failure> {
        let Environment { clock, settings, .. } = &self.environment;
        let output = clock.timeout(settings.lease, call).await;
        output.ok_or_else(|| Failure::unavailable("the database has been away for a whole lease"))
    }
}
