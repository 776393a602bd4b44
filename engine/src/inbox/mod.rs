//! The consuming side: each message takes effect in the database once.
//!
//! [`intake`] moves messages from the broker into a local topic, dropping repeats; an outbox writes
//! its listeners' there itself. A relay then delivers that topic to its handlers ([`dispatch`]),
//! with the retries, order and dead letters of any other topic.

mod arrival;
mod attempt;
mod batching;
mod dispatch;
mod handler;
mod ids;
mod intake;
mod received;
mod seen;
mod suspects;
mod wiring;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Notify, Semaphore};

use self::dispatch::Dispatcher;
pub use self::handler::Handler;
use self::intake::Intake;
pub use self::received::{Payload, Received};
pub use self::seen::SeenIds;
use self::wiring::Wired;
use crate::broker::Broker;
use crate::environment::{Environment, Stop};
use crate::relay::{self, Destination, Destinations};
use crate::routing::Routing;
use crate::store::{Topic, Transactional};
use crate::{Clock, Error, Settings, TokioClock};

/// Gives messages to handlers. Any number of instances may share one database.
pub struct Inbox<S: Transactional> {
    pub(crate) store: Arc<S>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) settings: Settings,
    /// Each with its consumer.
    pub(crate) handlers: Vec<(Arc<str>, Handler<S::Connection>)>,
    broker: Option<Arc<dyn Broker>>,
    routing: Arc<Routing>,
    hurry: Arc<Notify>,
}

impl<S: Transactional> Clone for Inbox<S> {
    fn clone(&self) -> Self {
        Self {
            store: self.store.clone(),
            clock: self.clock.clone(),
            settings: self.settings.clone(),
            handlers: self.handlers.clone(),
            broker: self.broker.clone(),
            routing: self.routing.clone(),
            hurry: self.hurry.clone(),
        }
    }
}

impl<S: Transactional> Inbox<S> {
    /// An inbox with the default settings, and no broker or handler yet. For listeners, start
    /// from [`Outbox::inbox`](crate::Outbox::inbox).
    pub fn new(store: impl Into<Arc<S>>) -> Self {
        let (store, clock) = (store.into(), TokioClock::shared());
        let (settings, handlers, broker, routing, hurry) = Default::default();
        Self { store, clock, settings, handlers, broker, routing, hurry }
    }

    /// Subscribes to `broker` for each consumer and topic that is not a listener's.
    pub fn with_broker(mut self, broker: Arc<dyn Broker>) -> Self {
        self.broker = Some(broker);
        self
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

    pub(crate) fn fed_by(self, routing: Arc<Routing>, hurry: Arc<Notify>) -> Self {
        Self { routing, hurry, ..self }
    }

    /// Adds a handler to `consumer`. Each message takes effect once for each consumer, however
    /// many instances run under that name, and a key's messages keep their order across its
    /// handlers. The name is stored with its messages, so keep it.
    pub fn handle(mut self, consumer: &str, handler: Handler<S::Connection>) -> Self {
        self.handlers.push((consumer.into(), handler));
        self
    }

    /// Consumes until `shutdown` ends, then finishes what is in flight and hands over.
    ///
    /// It outlasts any outage, and fails only on wrong settings, handlers or tables.
    pub async fn run(self, shutdown: impl Future) -> Result<(), Error> {
        let stop = Arc::new(Stop::default());
        stop.request_on(shutdown, self.run_until(stop.clone())).await
    }

    pub(crate) fn wire(&self) -> Result<BTreeMap<Topic, Wired<S::Connection>>, Error> {
        self.settings.check()?;
        wiring::wire(&self.handlers, &self.routing, self.broker.is_some(), &self.settings)
    }

    async fn run_until(self, stop: Arc<Stop>) -> Result<(), Error> {
        let topics = self.wire()?;
        let Self { store, broker, clock, settings, hurry, .. } = self;
        let settings = Arc::new(settings);
        let environment = Environment { store: store.clone(), clock: clock.clone(), settings };
        if stop.unless_requested(environment.verify()).await.transpose()?.is_none() {
            return Ok(());
        }

        let tasks = FuturesUnordered::new();
        let suspects = Arc::default();
        let extra_slots = Arc::new(Semaphore::new(environment.settings.extra_handlers_max));
        let mut dispatchers = BTreeMap::<_, Arc<dyn Destination>>::new();
        for (topic, Wired { handlers, is_listener }) in topics {
            if let Some(broker) = broker.clone().filter(|_| !is_listener) {
                let (environment, topic) = (environment.clone(), topic.clone());
                let (admitted, stop) = (hurry.clone(), stop.clone());
                let intake = Intake { environment, broker, topic, admitted, stop };
                tasks.push(clock.start(intake.run()));
            }
            let settings = environment.of_topic(&topic).settings;
            let dispatcher =
                Dispatcher::new(store.clone(), handlers, &settings, &extra_slots, &suspects);
            dispatchers.insert(topic, Arc::new(dispatcher));
        }
        let destinations = Destinations::Handlers(dispatchers);
        for consumer in destinations.consumers().into_iter().flatten() {
            let (environment, stop) = (environment.clone(), stop.clone());
            tasks.push(clock.start(async move {
                stop.unless_requested(ids::purge(&environment, &consumer)).await;
            }));
        }
        tasks.push(clock.start(relay::deliver(environment, destinations, hurry, stop)));
        tasks.count().await;
        Ok(())
    }
}
