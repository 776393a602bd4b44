//! Models of the servers, at the level of store and broker operations.

mod broker;
mod database;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use stormbox::broker::Broker;
use stormbox::{Clock, Settings};
use stormbox_scenarios::{BrokerKind, Name, Plan};

use self::broker::{BrokerClient, Cluster};
use self::database::Database;
pub use self::database::DatabaseClient;
use crate::runtime::{self, Layout, RuntimeKind};
use crate::world::clock::{Dial, HostClock};
use crate::world::gate::Gate;
use crate::world::journal::Journal;
use crate::world::network::{Network, Port, SERVER_HOSTS};

/// The longest that a model takes to give up on a client that has vanished, and to tell the others.
pub(crate) const SERVER_PATIENCE: Duration = Duration::from_secs(8);

pub(crate) struct Servers {
    pub database: Arc<Mutex<Database>>,
    pub broker: Arc<Mutex<Cluster>>,
    /// It has no topic unless the plan gives it one.
    pub second_broker: Arc<Mutex<Cluster>>,
}

impl Servers {
    /// The database ends an engine's transaction that stays idle for `idle_max`.
    pub fn new(network: &Arc<Network>, kind: BrokerKind, idle_max: Duration, seed: u64) -> Self {
        Self {
            database: Arc::new(Mutex::new(Database::new(network.runtime.clone(), idle_max))),
            broker: Arc::new(Mutex::new(Cluster::new(kind, network.clone(), seed))),
            second_broker: Arc::new(Mutex::new(Cluster::new(kind, network.clone(), !seed))),
        }
    }

    pub fn database_client(&self, port: Port) -> DatabaseClient {
        DatabaseClient::new(self.database.clone(), port)
    }

    /// The broker that has `topic`.
    pub fn broker_of(&self, plan: &Plan, topic: &str) -> &Mutex<Cluster> {
        let is_second = plan.features.second_broker.as_deref() == Some(topic);
        if is_second { &self.second_broker } else { &self.broker }
    }

    pub fn second_broker_client(&self, port: Port, clock: Arc<dyn Clock>) -> Arc<dyn Broker> {
        Arc::new(BrokerClient { cluster: self.second_broker.clone(), port, clock })
    }

    pub fn broker_client(&self, port: Port, clock: Arc<dyn Clock>) -> BrokerClient {
        BrokerClient { cluster: self.broker.clone(), port, clock }
    }
}

/// One process's clients of models that no fault hits.
pub struct Models {
    /// The database's client.
    pub store: Arc<DatabaseClient>,
    /// The broker's client.
    pub broker: Arc<dyn Broker>,
    /// Simulated time.
    pub clock: Arc<dyn Clock>,
}

impl Models {
    /// The largest payload that the broker takes.
    pub const PAYLOAD_BYTES_MAX: usize = broker::PAYLOAD_BYTES_MAX;
}

/// Runs `test` against fresh models, with these topics on the broker.
///
/// # Panics
///
/// If `test` does.
pub fn with_models(
    (runtime, seed): (RuntimeKind, u64),
    (kind, topics): (BrokerKind, Vec<Name>),
    test: impl FnOnce(Models) -> BoxFuture<'static, ()> + Send + 'static,
) {
    let (journal, (passed, has_passed)) = (Arc::<Journal>::default(), mpsc::channel());
    let layout = Layout { hosts: SERVER_HOSTS + 1, main: 0 };
    let shared = journal.clone();
    let main = move |runtime: Arc<dyn runtime::Runtime>| -> runtime::Task {
        let network = Network::new(runtime.clone(), shared.clone(), layout.hosts);
        let servers = Servers::new(&network, kind, Settings::default().store_timeout, seed);
        topics.iter().for_each(|topic| servers.broker.lock().create_topic(topic, &[]));
        let gate = Gate::new(shared.clone());
        let port = Port { network, host: SERVER_HOSTS, gate: gate.clone() };
        let clock = Arc::new(HostClock {
            runtime: runtime.clone(),
            gate: gate.clone(),
            dial: Dial::new(seed),
        });
        let broker = Arc::new(servers.broker_client(port.clone(), clock.clone()));
        let models = Models { store: Arc::new(servers.database_client(port)), broker, clock };
        let ending = shared.clone();
        let test = gate.guard(Box::pin(async move {
            test(models).await;
            passed.send(()).expect("the caller waits");
            ending.close();
        }));
        Box::pin(async move {
            runtime.reboot(SERVER_HOSTS, Some(test));
            while !shared.is_closed() {
                shared.beat(runtime.now());
                runtime.sleep(Duration::from_millis(100)).await;
            }
        })
    };
    let thread = std::thread::spawn(move || runtime::simulate(runtime, seed, layout, main));
    thread.join().expect("the models do not panic");
    assert!(has_passed.try_recv().is_ok(), "{:?}", journal.pages.lock().abort);
}
