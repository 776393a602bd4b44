//! From a commit to a listener's effect, with no broker.
//!
//! An `Outbox` of the linked library routes its topic to one listener, which runs in this process
//! with the default settings and has the effect of [`super::inbox`]. One connection first commits
//! an event every 4 ms. Of those the second half counts, from the reply to the commit until the
//! listener runs. Then it commits a burst in one transaction, whose rate runs from that commit to
//! the last effect. The table must show each effect once, and each key's in order.

use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use stormbox::sql::sqlx::Connection;
use stormbox::sql::{Dialect, Options, SqlStore};
use stormbox::{Outbox, To};
use stormbox_matrix::on_database;
use tokio::sync::oneshot;

use super::inbox::effects::{self, Apply, now_micros};
use super::writer::percentile;
use crate::linked::{self, Client};
use crate::messages::{KEYS, Messages};
use crate::plan::{Benchmark, Case, Size, Trial};
use crate::results::{Measurement, Quantity, STORMBOX};
use crate::site::{Engine, Site};

const TOPIC: &str = "orders";
const LISTENER: &str = "billing";
const INTERVAL: Duration = Duration::from_millis(4);

pub fn benchmark(size: Size) -> Benchmark {
    // With fewer, no key would have an order to keep.
    let (paced, burst) = (size.pick(1_500, 50), size.count(15_000).max(KEYS));
    let cases =
        [("postgres", Engine::Postgres), ("sqlite", Engine::Sqlite)].map(|(name, engine)| {
            Case::new(name).subject(STORMBOX, Listening { engine, paced, burst })
        });
    let about = "From a commit to the effect of a listener in the same process";
    Benchmark { name: "listeners", about, cases: cases.into() }
}

struct Listening {
    engine: Engine,
    paced: u64,
    burst: u64,
}

#[async_trait(?Send)]
impl Trial for Listening {
    async fn run(&self, site: &Site) -> Result<Measurement> {
        let database = linked::database(site, self.engine).await?;
        database.script(effects::table(self.engine)).await?;
        database.checkpoint().await?;
        let mut client = Client::connect(self.engine, &database.url).await?;
        let committed = on_database!(database.url, listen(self, &database.url, &mut client))?;

        let mut effects = effects::read(&mut client).await?;
        effects::judge(&effects, self.paced + self.burst, KEYS)?;
        effects.sort();
        let delays = effects.iter().zip(committed).map(|(&(_, at), from)| (at - from) as f64 / 1e3);
        let delays = Vec::from_iter(delays);
        let (paced, burst) = delays.split_at(self.paced as usize);
        let paced = &paced[paced.len() / 2..];
        Ok(Measurement::default()
            .with(Quantity::P50, percentile(paced, 0.5))
            .with(Quantity::P99, percentile(paced, 0.99))
            .with(Quantity::MAX, percentile(paced, 1.0))
            .with(Quantity::RATE, self.burst as f64 * 1e3 / percentile(burst, 1.0)))
    }
}

/// Returns the microsecond at which each event had committed, once the listener has stopped.
async fn listen<DB: Dialect<Connection: Apply>>(
    &Listening { paced, burst, .. }: &Listening,
    url: &str,
    client: &mut Client,
) -> Result<Vec<i64>> {
    let outbox = Outbox::<SqlStore<DB>>::new(SqlStore::open(url, &Options::default())?)
        .with_topic_route(TOPIC, &[To::Listener(LISTENER)])?;
    let inbox = outbox.inbox().handle(LISTENER, effects::handler().on_topic(TOPIC));
    let (stop, stopped) = oneshot::channel::<()>();
    let mut inbox = std::pin::pin!(inbox.run(stopped));

    let write = async {
        let mut connection = DB::Connection::connect(url).await?;
        let (messages, mut committed) = (Messages::usual(&[TOPIC.into()]), Vec::new());
        let mut ticks = tokio::time::interval(INTERVAL);
        let singles = (0..paced).map(|number| number..number + 1);
        for numbers in singles.chain(std::iter::once(paced..paced + burst)) {
            ticks.tick().await;
            let mut transaction = connection.begin().await?;
            let events = numbers.clone().map(|number| linked::envelope(&messages, number));
            outbox.enqueue_all(&mut transaction, events).await?;
            transaction.commit().await?;
            committed.resize(numbers.end as usize, now_micros());
            if numbers.end == paced {
                effects::wait(client, paced).await?;
            }
        }
        effects::wait(client, paced + burst).await.map(|()| committed)
    };
    let committed = tokio::select! {
        ended = &mut inbox => bail!("the listener ended early: {ended:?}"),
        committed = write => committed?,
    };
    drop(stop);
    Ok(inbox.await.map(|()| committed)?)
}
