//! Drains of PostgreSQL by a relay that does not have the defaults, from the linked library.
//!
//! `archived` has the method of [`super::backlog`]. Afterwards the archive must hold each message
//! once, and its partitions and offsets must be all of a topic's, with no gap.
//!
//! In `routed`, one outbox holds a backlog for RabbitMQ and one five times as large for Kafka, so
//! that both brokers are busy for a similar time. `rate` counts both, from the relay's start until
//! the last message has landed. `kafka_rate` is that of Kafka's second half. Both are judged.

use std::rc::Rc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;

use super::backlog::{Backlog, second_half_rate, usual_messages};
use super::writer::since_commit;
use crate::messages::Messages;
use crate::plan::{Case, Size, Trial};
use crate::results::{Broken, Measurement, Quantity, STORMBOX};
use crate::site::{Broker, Engine, OUTBOX, Site};
use crate::subjects::relay::LinkedRelay;
use crate::watch::Watch;
use crate::witness::Witness;

const ROWS: u64 = 1_000_000;
const KAFKA_RATE: Quantity = Quantity::new("kafka_rate", "msg/s");

pub fn archived(size: Size) -> Case {
    let backlog = Backlog::new(Engine::Postgres, Broker::Kafka, usual_messages(), size.count(ROWS));
    Case::new("archived").subject(STORMBOX, Archived(backlog))
}

pub fn routed(size: Size) -> Case {
    let counts = [ROWS / 5, ROWS].map(|full| size.count(full));
    Case::new("routed").subject(STORMBOX, Routed(counts))
}

struct Archived(Rc<Backlog>);

#[async_trait(?Send)]
impl Trial for Archived {
    async fn run(&self, site: &Site) -> Result<Measurement> {
        let Backlog { broker, ref messages, count, .. } = *self.0;
        let topics = site.topics(broker, &messages.topics).await?;
        let database = self.0.outbox(site).await?;
        let relay = LinkedRelay::start(site, &database, &topics, None, Duration::from_hours(24))?;
        let mut watch = Watch::new(relay, Some(&database), &topics).await?;
        let samples = watch.until_landed(count).await?;
        let outcome = watch.judge(messages, count).await?;

        let (number, Messages { keys, payload_bytes, .. }) =
            (Messages::NUMBER_IN_POSTGRES, messages);
        let intact = format!(
            "SELECT count(DISTINCT {number}) FROM stormbox_archive
            WHERE length(payload) = {payload_bytes} AND message_key = 'key-' || {number} % {keys}"
        );
        let positions = "SELECT coalesce(sum(offsets), 0) FROM (
            SELECT max(broker_offset) + 1 AS offsets FROM stormbox_archive GROUP BY broker_partition
            HAVING count(DISTINCT broker_offset) = max(broker_offset) + 1) AS with_no_gap";
        for (what, query) in [
            ("rows", "SELECT count(*) FROM stormbox_archive"),
            ("intact messages", &intact),
            ("positions", positions),
        ] {
            let held = database.number(&format!("({query})")).await? as u64;
            ensure!(held == count, Broken(format!("the archive holds {held} {what} of {count}")));
        }
        self.0.measurement(&samples, &outcome)
    }
}

/// How many go to RabbitMQ, and how many to Kafka.
struct Routed([u64; 2]);

#[async_trait(?Send)]
impl Trial for Routed {
    async fn run(&self, site: &Site) -> Result<Measurement> {
        let Self([rabbitmq_count, kafka_count]) = *self;
        let (for_rabbitmq, for_kafka) = (usual_messages(), usual_messages());
        let rabbitmq = site.topics(Broker::RabbitMq, &for_rabbitmq.topics).await?;
        let kafka = site.topics(Broker::Kafka, &for_kafka.topics).await?;
        let database = site.database(Engine::Postgres).await?;
        database.load(OUTBOX, &for_rabbitmq, rabbitmq_count).await?;
        database.load(OUTBOX, &for_kafka, kafka_count).await?;
        database.vacuum().await?;
        database.prewarm().await?;
        database.checkpoint().await?;

        let relay = LinkedRelay::start(site, &database, &kafka, Some(&rabbitmq), Duration::ZERO)?;
        let began = SystemTime::now();
        let mut watch = Watch::new(relay, Some(&database), &rabbitmq).await?;
        watch.until_landed(rabbitmq_count).await?;
        let rabbitmq_seconds = began.elapsed()?.as_secs_f64();
        watch.turn_to(&kafka).await?;
        let outcome = watch.judge(&for_kafka, kafka_count).await?;
        Witness::connect(&rabbitmq).await?.judge(&for_rabbitmq, rabbitmq_count).await?;

        let appended = outcome.appended.as_ref().context("Kafka stamped nothing")?;
        let ends = appended.iter().map(|&stamp| since_commit(began, stamp) / 1e3);
        let seconds = ends.fold(rabbitmq_seconds, f64::max);
        // Another machine's stamps may be by another clock.
        let rate = kafka.process.map(|_| (rabbitmq_count + kafka_count) as f64 / seconds);
        let measurement = Measurement::default()
            .with(Quantity::RATE, rate)
            .with(KAFKA_RATE, second_half_rate(appended));
        Ok(outcome.add_usage(measurement))
    }
}
