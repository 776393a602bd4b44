//! The bank's processes. They are the same code in every world.

mod app;
mod consumer;
mod observed;
mod operator;
mod shop;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use stormbox::broker::Broker;
use stormbox::store::Transactional;
use stormbox::{Clock, Error, Inbox, Outbox};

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
    let service = Arc::new(Service::new(plan, process, surroundings));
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
    fn new(plan: Arc<Plan>, process: Process, surroundings: Surroundings<C>) -> Self {
        let Surroundings { stage, clock, store, books, broker } = surroundings;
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
        let outbox = Outbox::new(store.clone()).with_clock(clock);
        Self { plan, process, seams, store, outbox, books, broker }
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
        let mut inbox = Inbox::<RecordedStore<C>>::new(self.store.clone())
            .with_broker(self.broker.clone())
            .with_settings(self.plan.settings.clone())
            .with_clock(self.seams.clock.clone());
        for topic in &self.plan.topics {
            inbox = inbox.handle(
                self.process.role.into(),
                consumer::Bookkeeper(self.clone()).handler().on_topic(topic),
            );
        }
        inbox.run(shutdown).await
    }
}
