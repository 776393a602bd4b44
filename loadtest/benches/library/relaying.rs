//! Relays in this process, and backlogs for them to drain.
//!
//! The relays keep running between backlogs, so their start is not timed, and several have time to
//! share the lanes out. Each backlog appears at once, copied from another table in one transaction.
//! The clock runs from that commit until the broker has confirmed it all and the outbox is empty.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use stormbox::broker::{Broker, Run, RunOutcome, Subscription};
use stormbox::sql::Options;
use stormbox::{Failure, Relay, Settings, async_trait};
use stormbox_loadtest::linked::{self, Client};
use stormbox_loadtest::messages::Messages;
use stormbox_loadtest::site::{self, Database, Engine, OUTBOX, Site, Topics};
use tokio::sync::watch;
use tokio::task::JoinSet;

const COLUMNS: &str = "topic, message_key, kind, payload";
const DRAIN_TIME_MAX: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Plan {
    pub engine: Engine,
    /// With none, every message is confirmed at once.
    pub broker: Option<site::Broker>,
    pub batch_rows: usize,
    pub relays: usize,
    pub backlog: u64,
}

pub struct Relays {
    database: Database,
    client: Client,
    backlog: u64,
    confirmed: watch::Sender<u64>,
    running: JoinSet<Result<(), stormbox::Error>>,
    stop: watch::Sender<()>,
}

impl Relays {
    pub async fn start(site: &Site, plan: Plan) -> Result<Self> {
        let names = Topics::names(1);
        let broker_url = match plan.broker {
            Some(broker) => Some(site.topics(broker, &names).await?.url),
            None => None,
        };
        let database = linked::database(site, plan.engine).await?;
        let copy = format!("CREATE TABLE backlog AS SELECT {COLUMNS} FROM {OUTBOX}");
        database.script(copy).await?;
        database.load("backlog", &Messages::usual(&names), plan.backlog).await?;

        let mut settings = Settings::default();
        settings.batch_rows = plan.batch_rows;
        // Or most of a short drain would be the pause of a relay that has been idle.
        settings.poll_max = Duration::from_millis(5);
        let (confirmed, stop) = (watch::Sender::new(0), watch::Sender::new(()));
        let mut running = JoinSet::new();
        for _ in 0..plan.relays {
            let store = stormbox::sql::open(&database.url, &Options::default())?;
            let real = broker_url.as_deref().map(stormbox::broker::open).transpose()?;
            let broker = Arc::new(Counting { real, confirmed: confirmed.clone() });
            let relay = Relay::new(store, broker).with_settings(settings.clone());
            let mut stop = stop.subscribe();
            running.spawn(relay.run(async move { stop.changed().await }));
        }
        let client = Client::connect(plan.engine, &database.url).await?;
        Ok(Self { database, client, backlog: plan.backlog, confirmed, running, stop })
    }

    /// How long one backlog takes.
    pub async fn drain(&mut self) -> Result<Duration> {
        if self.database.engine == Engine::Postgres {
            // Autovacuum comes once a minute, and each backlog would be slower than the last.
            self.database.script(format!("VACUUM {OUTBOX}")).await?;
        }
        self.confirmed.send_replace(0);
        let copy = format!("INSERT INTO {OUTBOX} ({COLUMNS}) SELECT {COLUMNS} FROM backlog");
        self.client.execute(&copy).await?;
        let began = Instant::now();
        let emptied = tokio::time::timeout(DRAIN_TIME_MAX, self.wait_until_empty()).await;
        let (time, confirmed) = (began.elapsed(), *self.confirmed.borrow());
        let tally = format!("the broker confirmed {confirmed} messages of {}", self.backlog);
        emptied.context(tally.clone())??;
        ensure!(confirmed == self.backlog, tally);
        Ok(time)
    }

    pub async fn stop(self) -> Result<()> {
        self.stop.send_replace(());
        Ok(self.running.join_all().await.into_iter().collect::<Result<(), _>>()?)
    }

    async fn wait_until_empty(&mut self) -> Result<()> {
        self.confirmed.subscribe().wait_for(|&count| count >= self.backlog).await?;
        let any = format!("SELECT count(*) FROM (SELECT 1 FROM {OUTBOX} LIMIT 1) AS one");
        while self.client.integer(&any).await? > 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }
}

/// Counts what a real broker confirms, or confirms everything itself.
struct Counting {
    real: Option<Arc<dyn Broker>>,
    confirmed: watch::Sender<u64>,
}

#[async_trait]
impl Broker for Counting {
    async fn probe(&self, topic: &str) -> Result<(), Failure> {
        match &self.real {
            Some(broker) => broker.probe(topic).await,
            None => Ok(()),
        }
    }

    async fn publish(&self, topic: &str, runs: &[Run<'_>], patience: Duration) -> Vec<RunOutcome> {
        let confirm = |run: &Run| RunOutcome::new(run.len(), None);
        let outcomes = match &self.real {
            Some(broker) => broker.publish(topic, runs, patience).await,
            None => runs.iter().map(confirm).collect(),
        };
        let count: usize = outcomes.iter().map(|outcome| outcome.confirmed).sum();
        self.confirmed.send_modify(|total| *total += count as u64);
        outcomes
    }

    async fn subscribe(&self, _: &str, _: &str) -> Result<Box<dyn Subscription>, Failure> {
        Err(Failure::unavailable("this broker only publishes"))
    }
}
