//! The consuming side: each message takes effect in the database once.
//!
//! [`intake`] moves messages from the broker into a local topic, dropping repeats. A relay then
//! delivers that topic to its handler ([`dispatch`]), with the retries, order and dead letters of
//! any other topic.

mod arrival;
mod dispatch;
mod intake;
mod purge;
mod suspects;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Notify, Semaphore};

use self::dispatch::Dispatcher;
use self::intake::Intake;
use crate::broker::Broker;
use crate::envelope::check_name;
use crate::environment::{Environment, Stop};
use crate::quota::Quota;
use crate::relay::{self, Destination, Routes};
use crate::store::{Topic, Transactional};
use crate::{Clock, Envelope, Error, Failure, Settings, TokioClock};

/// Applies one message inside a transaction on a connection of type `C`.
#[async_trait]
pub trait Handler<C>: Send + Sync + 'static {
    /// What it writes through `connection`, enqueues included, commits once if it returns `Ok`, and
    /// not at all otherwise. It may run more than once. A panic or a timeout spends an attempt.
    async fn handle(&self, connection: &mut C, message: &Envelope) -> Result<(), Failure>;
}

type Route<C> = (Topic, Arc<dyn Handler<C>>);

/// Consumes topics from a broker into handlers. Any number of instances may share one database.
pub struct Inbox<S: Transactional> {
    store: Arc<S>,
    broker: Arc<dyn Broker>,
    clock: Arc<dyn Clock>,
    settings: Settings,
    handlers: Vec<Route<S::Connection>>,
}

impl<S: Transactional> Inbox<S> {
    /// An inbox with the default settings, and no handler yet.
    pub fn new(store: impl Into<Arc<S>>, broker: Arc<dyn Broker>) -> Self {
        let (clock, settings) = (TokioClock::shared(), Settings::default());
        Self { store: store.into(), broker, clock, settings, handlers: Vec::new() }
    }

    /// Replaces the settings.
    pub fn with_settings(mut self, settings: Settings) -> Self {
        self.settings = settings;
        self
    }

    /// Takes time, chance and tasks from `clock`, as a simulation must.
    pub fn with_clock(mut self, clock: Arc<dyn Clock>) -> Self {
        self.clock = clock;
        self
    }

    /// Gives `topic`'s messages to `handler`. Each message takes effect once for each `consumer`,
    /// however many instances run under that name.
    pub fn handle(
        mut self,
        consumer: &str,
        topic: &str,
        handler: impl Handler<S::Connection>,
    ) -> Self {
        self.handlers.push((Topic::local(consumer, topic), Arc::new(handler)));
        self
    }

    /// Consumes until `shutdown` ends, then finishes what is in flight and hands over.
    ///
    /// It outlasts any outage, and fails only on wrong settings, handlers or tables.
    pub async fn run(self, shutdown: impl Future) -> Result<(), Error> {
        let stop = Arc::new(Stop::default());
        stop.request_on(shutdown, self.run_until(stop.clone())).await
    }

    async fn run_until(self, stop: Arc<Stop>) -> Result<(), Error> {
        self.settings.check()?;
        let destinations = self.destinations()?;
        let Self { store, broker, clock, settings, .. } = self;
        let environment = Environment { store, clock: clock.clone(), settings };
        if stop.unless_requested(environment.verify()).await.transpose()?.is_none() {
            return Ok(());
        }

        let admitted = Arc::new(Notify::new());
        let tasks = FuturesUnordered::new();
        for topic in destinations.keys() {
            let intake = Intake {
                environment: environment.clone(),
                broker: broker.clone(),
                topic: topic.clone(),
                admitted: admitted.clone(),
                stop: stop.clone(),
            };
            tasks.push(clock.start(intake.run()));
        }
        let routes = Routes::Handlers(destinations);
        let consumers = routes.consumers().into_iter().flatten().collect();
        tasks.push(clock.start(purge::run(environment.clone(), consumers, stop.clone())));
        tasks.push(clock.start(relay::deliver(environment, routes, admitted, stop)));
        tasks.count().await;
        Ok(())
    }

    fn destinations(&self) -> Result<BTreeMap<Topic, Arc<dyn Destination>>, Error> {
        let suspects = Arc::default();
        let extra_slots = Arc::new(Semaphore::new(self.settings.extra_handlers_max));
        let mut destinations = BTreeMap::<_, Arc<dyn Destination>>::new();
        for (topic, handler) in &self.handlers {
            let invalid = |reason: String| Error::Handler { topic: topic.to_string(), reason };
            check_name("consumer", topic.consumer.as_deref().unwrap_or_default())
                .and(check_name("topic", &topic.name))
                .map_err(|error| invalid(error.to_string()))?;
            let dispatcher = Dispatcher {
                store: self.store.clone(),
                handler: handler.clone(),
                slots: Quota::new(1, &extra_slots),
                suspects: Arc::clone(&suspects),
            };
            if destinations.insert(topic.clone(), Arc::new(dispatcher)).is_some() {
                return Err(invalid("it already has one".to_owned()));
            }
        }
        Ok(destinations)
    }
}
