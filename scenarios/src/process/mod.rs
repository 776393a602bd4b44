//! The bank's processes. They are the same code in every world.

mod app;
mod consumer;
mod observed;
mod operator;
mod own_loop;
mod shop;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use stormbox::broker::{Broker, by_topic};
use stormbox::store::Transactional;
use stormbox::{Clock, Error, Outbox, To};

pub use self::operator::operate;
use crate::bank::Books;
use crate::history::What;
use crate::known_bad::{FlawedBroker, FlawedStore};
use crate::seams::{FaultyBroker, FaultyStore, RecordedStore, Seams};
pub use crate::stage::Stage;
use crate::{Design, Plan, Process, Role};

/// What a world gives a process. `C` is its database connection.
pub struct Surroundings<C> {
    /// Its line to the run.
    pub stage: Arc<dyn Stage>,
    /// Its clock.
    pub clock: Arc<dyn Clock>,
    /// Stormbox's tables.
    pub store: Arc<dyn Transactional<Connection = C>>,
    /// The bank's tables.
    pub books: Arc<dyn Books<C>>,
    /// The broker.
    pub broker: Arc<dyn Broker>,
    /// The other one, if the plan has two.
    pub second_broker: Option<Arc<dyn Broker>>,
}

/// A process's surroundings, with the seams and the record in place.
struct Service<C> {
    plan: Arc<Plan>,
    process: Process,
    seams: Arc<Seams>,
    store: Arc<RecordedStore<C>>,
    outbox: Outbox<RecordedStore<C>>,
    books: Arc<dyn Books<C>>,
    broker: Arc<dyn Broker>,
}

/// Runs `process` until `shutdown` ends. A ledger service leaves out the transfers that were due
/// before `since`, which is zero but for a restart.
pub async fn run<C: Send + 'static>(
    plan: Arc<Plan>,
    process: Process,
    surroundings: Surroundings<C>,
    since: Duration,
    shutdown: BoxFuture<'static, ()>,
) -> Result<(), Error> {
    let service = Arc::new(Service::new(plan, process, surroundings)?);
    let shutdown = shutdown.shared();
    service.seams.record(What::Started);
    match process.role {
        Role::App => {
            let embeds_relay = service.plan.processes.embedded_relay;
            let relay =
                async { if embeds_relay { service.relay(shutdown.clone()).await } else { Ok(()) } };
            let transfers = app::run(&service, since, shutdown.clone());
            futures_util::future::join(relay, transfers).await.0?;
        }
        Role::Relay => service.relay(shutdown).await?,
        Role::Orders | Role::Stock | Role::Payments => service.serve(shutdown).await?,
        Role::Sms | Role::Statements => service.consume(shutdown).await?,
    }
    service.seams.record(What::Stopped);
    Ok(())
}

impl<C: Send + 'static> Service<C> {
    fn new(
        plan: Arc<Plan>,
        process: Process,
        surroundings: Surroundings<C>,
    ) -> Result<Self, Error> {
        let Surroundings { stage, clock, store, books, broker, second_broker } = surroundings;
        let broker = by_topic(broker, plan.features.second_broker.as_deref().zip(second_broker))?;
        let seams = Arc::new(Seams::new(plan.clone(), process, stage, clock.clone()));
        // A flaw sits between the engine and the faults, so that a fault can split its steps. The
        // store's record is taken above it and the broker's below, where each shows the harm.
        let mut store: Arc<dyn Transactional<Connection = C>> =
            Arc::new(FaultyStore { inner: store, seams: seams.clone() });
        let mut broker: Arc<dyn Broker> =
            Arc::new(FaultyBroker { inner: broker, seams: seams.clone() });
        if let Some(design) = plan.design {
            store = Arc::new(FlawedStore::new(
                design,
                store,
                process.role,
                clock.clone(),
                plan.settings.lease,
            ));
            broker = Arc::new(FlawedBroker::new(design, broker, clock.clone()));
        }
        let store = Arc::new(RecordedStore { inner: store, seams: seams.clone() });
        let outbox =
            with_routes(Outbox::new(store.clone()).with_clock(clock), &plan, process.role)?;
        Ok(Self { plan, process, seams, store, outbox, books, broker })
    }

    async fn relay(&self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let relay =
            self.outbox.relay(self.broker.clone()).with_settings(self.plan.settings.clone());
        if self.plan.design != Some(Design::ExitsMidBatch) {
            return relay.run(shutdown).await;
        }
        tokio::select! {
            biased;
            () = shutdown => Ok(()),
            result = relay.run(std::future::pending::<()>()) => result,
        }
    }

    async fn consume(self: &Arc<Self>, shutdown: impl Future) -> Result<(), Error> {
        let (features, role) = (&self.plan.features, self.process.role);
        if features.has_own_loop(role) {
            return own_loop::run(self, shutdown).await;
        }
        let mut inbox = self.outbox.inbox().with_settings(self.plan.settings.clone());
        if !features.listens(role) {
            inbox = inbox.with_broker(self.broker.clone());
        }
        for topic in &self.plan.topics {
            for handler in consumer::Bookkeeper::handlers(self, topic) {
                inbox = inbox.handle(role.into(), handler);
            }
        }
        inbox.run(shutdown).await
    }
}

/// The ledger feeds every listener. A service knows only of itself, since it runs no other.
fn with_routes<S: Transactional>(
    outbox: Outbox<S>,
    plan: &Plan,
    role: Role,
) -> Result<Outbox<S>, Error> {
    let known =
        plan.features.listeners.iter().filter(|it| role == Role::App || **it == role.name());
    let mut to: Vec<_> = known.map(|listener| To::Listener(listener)).collect();
    if to.is_empty() {
        return Ok(outbox);
    }
    to.extend(plan.publishes().then_some(To::Broker));
    plan.topics.iter().try_fold(outbox, |outbox, topic| outbox.with_topic_route(topic, &to))
}
