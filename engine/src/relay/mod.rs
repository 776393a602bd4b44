//! Moves stored messages to where they are going: a broker, or an inbox's handlers.
//!
//! A relay runs a heartbeat ([`membership`]), one poll for all topics ([`poller`]), and a worker
//! for each topic with messages ([`worker`]). The worker leases [`lanes`], reads a batch from each,
//! and gives it to a [`Destination`] as one [`Round`]. It may [`follow`] a busy topic by itself.
//! Each relay also takes part in the [`upkeep`] of the whole database.

mod follow;
mod lanes;
mod membership;
mod memory;
mod poller;
mod publish;
mod round;
mod upkeep;
mod worker;

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Notify;

use self::follow::Followed;
use self::membership::Membership;
use self::memory::Memory;
use self::publish::Publisher;
pub(crate) use self::round::{Round, StoppedKeys};
use crate::broker::Broker;
use crate::environment::{Environment, Stop};
use crate::store::{RelayId, Row, Store, Topic};
use crate::{Clock, Error, Failure, Settings, TokioClock};

/// Publishes an outbox to a broker. Any number of relays may share one database.
pub struct Relay {
    environment: Environment,
    broker: Arc<dyn Broker>,
    hurry: Arc<Notify>,
}

impl Relay {
    /// A relay with the default settings. See also [`Outbox::relay`](crate::Outbox::relay).
    pub fn new(store: Arc<dyn Store>, broker: Arc<dyn Broker>) -> Self {
        let (clock, settings) = (TokioClock::shared(), Arc::default());
        Self { environment: Environment { store, clock, settings }, broker, hurry: Arc::default() }
    }

    /// Replaces the settings.
    pub fn with_settings(mut self, settings: Settings) -> Self {
        self.environment.settings = Arc::new(settings);
        self
    }

    /// Takes time, chance and tasks from `clock`, as a simulation must.
    pub fn with_clock(mut self, clock: Arc<dyn Clock>) -> Self {
        self.environment.clock = clock;
        self
    }

    pub(crate) fn hurried_by(mut self, hurry: Arc<Notify>) -> Self {
        self.hurry = hurry;
        self
    }

    /// Relays until `shutdown` ends, then finishes what is in flight and hands its lanes over.
    ///
    /// It outlasts any outage, and fails only on wrong settings or tables. Dropping the future
    /// is as safe as a crash: other relays take over when the lease ends.
    pub async fn run(self, shutdown: impl Future) -> Result<(), Error> {
        self.environment.settings.check()?;
        let stop = Arc::new(Stop::default());
        let destinations = Destinations::Broker(Arc::new(Publisher(self.broker)));
        let work = async {
            if stop.unless_requested(self.environment.verify()).await.transpose()?.is_some() {
                deliver(self.environment, destinations, self.hurry, stop.clone()).await;
            }
            Ok(())
        };
        stop.request_on(shutdown, work).await
    }
}

/// Where a topic's messages go.
#[async_trait]
pub(crate) trait Destination: Send + Sync {
    /// The most rows worth reading from one lane at a time.
    fn lane_rows_max(&self) -> usize;

    /// Whether it could take messages now.
    async fn probe(&self, environment: &Environment, topic: &Topic) -> Result<(), Failure>;

    /// Delivers one lane's rows, and tells `round` what became of them.
    async fn deliver(&self, round: &mut Round, rows: Vec<&Row>);
}

/// Which topics a relay serves, and their destinations.
pub(crate) enum Destinations {
    Broker(Arc<dyn Destination>),
    Handlers(std::collections::BTreeMap<Topic, Arc<dyn Destination>>),
}

impl Destinations {
    fn destination(&self, topic: &Topic) -> Option<&Arc<dyn Destination>> {
        match self {
            Self::Broker(broker) => Some(broker),
            Self::Handlers(handlers) => handlers.get(topic),
        }
    }

    pub fn consumers(&self) -> Vec<Option<Arc<str>>> {
        let mut consumers = match self {
            Self::Broker(_) => vec![None],
            Self::Handlers(handlers) => {
                handlers.keys().map(|topic| topic.consumer.clone()).collect()
            }
        };
        consumers.dedup();
        consumers
    }
}

/// What one relay's tasks have in common.
struct Shared {
    environment: Environment,
    membership: Membership,
    memory: Memory,
    followed: Followed,
    /// Brings the poll back to its quickest pace.
    hurry: Arc<Notify>,
    stop: Arc<Stop>,
}

/// Runs one relay until `stop`.
pub(crate) async fn deliver(
    environment: Environment,
    destinations: Destinations,
    hurry: Arc<Notify>,
    stop: Arc<Stop>,
) {
    let relay = RelayId(environment.clock.new_id());
    tracing::info!(relay = %relay.0, "relay started");
    let membership = Membership::new(relay);
    let (memory, followed) = (Memory::new(), Followed::new());
    let shared = Arc::new(Shared { environment, membership, memory, followed, hurry, stop });
    let environment = &shared.environment;

    // A task of its own, so that a busy poll cannot cost the lease.
    let beating = shared.clone();
    let heartbeat =
        environment.clock.start(async move { beating.membership.beat(&beating.environment).await });
    let keeping = shared.clone();
    let upkeep = environment.clock.start(async move { upkeep::run(&keeping).await });
    tokio::select! {
        biased;
        () = heartbeat => {}
        () = upkeep => {}
        () = poller::run(&shared, &destinations) => {}
    }

    match environment.store_call(environment.store.leave(relay)).await {
        Ok(()) => tracing::info!(relay = %relay.0, "relay stopped, and handed its lanes over"),
        Err(error) => tracing::warn!(%error, "relay stopped; its lanes move when its lease ends"),
    }
}
