//! What a relay costs when there is nothing to do.
//!
//! It delivers 32 messages on each topic. Two seconds after the outbox is empty, 30 s are measured.
//! `queries` are statements as `pg_stat_statements` counts them, `BEGIN` and `COMMIT` among them.
//!
//! That takes a server that we started. On the user's own we count the `transactions` of
//! `pg_stat_database`, autovacuum's included, and first wait until it has heard of the busy ones.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

use crate::messages::Messages;
use crate::plan::{Benchmark, Case, Size, Trial};
use crate::results::Bound::AtMost;
use crate::results::{Measurement, Quantity, STORMBOX, Target};
use crate::site::{Broker, Engine, OUTBOX, Site, Topics};
use crate::subjects::Running;
use crate::watch::Watch;

const MESSAGES_PER_TOPIC: u64 = 32;
const ONE_TOPIC: (&str, &str) = ("idle", "1-topic");
/// What counts as a few a second.
const QUERIES_MAX: f64 = 10.0;
/// What counts as the same number.
const QUERIES_RATIO_MAX: f64 = 1.25;

/// An idle connection may keep its counts from `pg_stat_database` for this long.
const STATISTICS_DELAY: Duration = Duration::from_secs(10);

const QUERIES: Quantity = Quantity::new("queries", "1/s");
const TRANSACTIONS: Quantity = Quantity::new("transactions", "1/s");
const LOAD: Quantity = Quantity::new("load", "% of a core");
const DATABASE_LOAD: Quantity = Quantity::new("database_load", "% of a core");

const STATEMENTS_SO_FAR: &str = "(SELECT coalesce(sum(calls), 0) FROM pg_stat_statements
    JOIN pg_database d ON d.oid = dbid WHERE datname = current_database() AND query !~ 'pg_stat_')";
const TRANSACTIONS_SO_FAR: &str = "(SELECT xact_commit + xact_rollback FROM pg_stat_database
    WHERE datname = current_database())";

pub fn benchmark(size: Size) -> Benchmark {
    let seconds = |full, tiny| Duration::from_secs_f64(size.pick(full, tiny));
    let case = |name, topics| {
        Case::new(name)
            .once()
            .subject(STORMBOX, Idle { topics, pause: seconds(2.0, 0.5), timed: seconds(30.0, 1.0) })
            .target(Target::new(QUERIES, AtMost(QUERIES_MAX)))
            .target(Target::new(LOAD, AtMost(1.0)))
            .target(Target::new(DATABASE_LOAD, AtMost(1.0)))
    };
    let the_same = Target::new(QUERIES, AtMost(QUERIES_RATIO_MAX)).times_case(ONE_TOPIC, QUERIES);
    let cases = vec![case(ONE_TOPIC.1, 1), case("500-topics", size.pick(500, 20)).target(the_same)];
    Benchmark { name: ONE_TOPIC.0, about: "A relay with nothing left to deliver", cases }
}

struct Idle {
    topics: usize,
    pause: Duration,
    timed: Duration,
}

#[async_trait(?Send)]
impl Trial for Idle {
    async fn run(&self, site: &Site) -> Result<Measurement> {
        let messages = Messages::usual(&Topics::names(self.topics));
        // No key, so that each topic uses its lanes evenly.
        let (messages, count) =
            (Messages { keys: 0, ..messages }, self.topics as u64 * MESSAGES_PER_TOPIC);
        let topics = site.topics(Broker::Kafka, &messages.topics).await?;
        let database = site.database(Engine::Postgres).await?;
        let (counted, so_far, delay) = if database.process.is_some() {
            let name = &database.name;
            let counting = format!(
                "CREATE EXTENSION pg_stat_statements; ALTER DATABASE {name} SET compute_query_id = on;
                 ALTER DATABASE {name} SET pg_stat_statements.track = top"
            );
            database.script(counting).await?;
            (QUERIES, STATEMENTS_SO_FAR, Duration::ZERO)
        } else {
            (TRANSACTIONS, TRANSACTIONS_SO_FAR, STATISTICS_DELAY)
        };
        database.load(OUTBOX, &messages, count).await?;
        database.checkpoint().await?;
        let relay = Running::stormbox(site, &database, &topics, 1).await?;
        let mut watch = Watch::new(relay, Some(&database), &topics).await?;
        watch.until_landed(count).await?;
        watch.until_outbox_is_empty().await?;
        tokio::time::sleep(self.pause + delay).await;

        let (earlier, before) = (database.number(so_far).await?, watch.sample().await?);
        tokio::time::sleep(self.timed).await;
        let (used, later) = (watch.sample().await?.since(before), database.number(so_far).await?);
        let outcome = watch.judge(&messages, count).await?;

        let [relay, database, _] = used.cpu.map(|cpu| Some(100.0 * cpu? / used.seconds));
        let measurement = Measurement::default()
            .with(counted, (later - earlier) / used.seconds)
            .with(LOAD, relay)
            .with(DATABASE_LOAD, database);
        Ok(outcome.add_usage(measurement))
    }
}
