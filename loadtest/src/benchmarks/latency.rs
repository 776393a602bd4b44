//! The time from a commit on PostgreSQL to Kafka, at a fixed 1,000 messages a second.
//!
//! Each message is due at a random moment of its own millisecond, so that it cannot fall into step
//! with a poll, and is one INSERT on one of eight connections of this process. The subject first
//! warms up on a burst of 3 million messages and on 15 s at the fixed rate. The next 15 s count.
//!
//! A message has arrived when a waiting consumer has it, on the writers' own clock. That includes a
//! fetch, the same for every subject. `p50`, `p99` and `max` count from the reply to the commit. The
//! `scheduled_` figures count from when the message was due, so a stall of the writers shows too.
//! `appended_p50` leaves out the fetch: it ends at the middle of the millisecond with which the
//! broker stamped the record, so it is coarse, and needs a broker on this machine's clock.

use std::ops::Range;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use async_trait::async_trait;
use futures_util::future::try_join_all;
use tokio::sync::mpsc;

use super::backlog::usual_messages;
use super::writer::{Writer, milliseconds, percentile, since_commit};
use crate::messages::{KEYS, Messages};
use crate::plan::{Benchmark, Case, Size, Trial};
use crate::results::{Bound, Measurement, Quantity, STORMBOX, Target};
use crate::site::{Broker, Engine, Lifetime, OUTBOX, Site};
use crate::subjects::Running;
use crate::subjects::debezium::{self, DEFAULT, Source, TUNED, Tuning};
use crate::watch::Watch;
use crate::witness::Listener;

const INTERVAL: Duration = Duration::from_millis(1);
const BURST: u64 = 3_000_000;
const WRITERS: u64 = 8;
const _: () = assert!(KEYS.is_multiple_of(WRITERS), "each key must have one writer");
/// For the writers to connect.
const LEAD: Duration = Duration::from_millis(200);

const SCHEDULED_P50: Quantity = Quantity::new("scheduled_p50", "ms");
const SCHEDULED_P99: Quantity = Quantity::new("scheduled_p99", "ms");
const SCHEDULED_MAX: Quantity = Quantity::new("scheduled_max", "ms");
const APPENDED_P50: Quantity = Quantity::new("appended_p50", "ms");

pub fn benchmark(size: Size) -> Benchmark {
    let (burst, paced) = (size.count(BURST), size.pick(15_000, 500));
    let trial = |debezium| Latency { debezium, burst, warm_up: paced, timed: paced };
    let at_most = |quantity, ratio| Target::new(quantity, Bound::AtMost(ratio)).times(TUNED);
    let case = Case::new("1000-per-second")
        .subject(STORMBOX, trial(None))
        .subject(TUNED, trial(Some(Tuning::Latency)))
        .bystander(DEFAULT, trial(Some(Tuning::Default)))
        .target(at_most(Quantity::P50, 0.5))
        .target(at_most(Quantity::P99, 1.0))
        .target(at_most(SCHEDULED_P99, 1.0))
        .target(at_most(Quantity::CPU, 0.25));
    let about = "From a commit on PostgreSQL to Kafka, at a fixed rate";
    Benchmark { name: "latency", about, cases: vec![case] }
}

struct Latency {
    /// `None` for Stormbox.
    debezium: Option<Tuning>,
    burst: u64,
    warm_up: u64,
    timed: u64,
}

#[derive(Clone, Copy)]
struct Sent {
    number: u64,
    due: Instant,
    committed: SystemTime,
    replied: Instant,
}

#[async_trait(?Send)]
impl Trial for Latency {
    async fn run(&self, site: &Site) -> Result<Measurement> {
        let messages = usual_messages();
        let topics = site.topics(Broker::Kafka, &messages.topics).await?;
        let (subject, database, table) = if let Some(tuning) = self.debezium {
            let source = Source::create(site, Engine::Postgres, Lifetime::Run).await?;
            (source.start(site, tuning, &topics).await?, source.database, debezium::TABLE)
        } else {
            let database = site.database(Engine::Postgres).await?;
            (Running::stormbox(site, &database, &topics, 1).await?, database, OUTBOX)
        };
        let mut watch = Watch::new(subject, Some(&database), &topics).await?;
        database.load(table, &messages, self.burst).await?;
        watch.until_landed(self.burst).await?;
        watch.until_outbox_is_empty().await?;
        database.vacuum().await?;
        database.checkpoint().await?;

        let first = self.burst + self.warm_up;
        let end = first + self.timed;
        let listener = Listener::start(&topics, first..end).await?;
        let start = Instant::now() + LEAD;
        let writing = write_on_schedule(&database.url, table, &messages, self.burst..end, start);
        let warm = async {
            tokio::time::sleep_until((start + INTERVAL * self.warm_up as u32).into()).await;
            watch.sample().await
        };
        let (sent, before) = tokio::try_join!(writing, warm)?;
        let costs = watch.sample().await?.since(before);
        let outcome = watch.judge(&messages, end).await?;

        let (sent, heard) = (&sent[self.warm_up as usize..], listener.finish().await?);
        let from = |moment: fn(&Sent) -> Instant| {
            Vec::from_iter(sent.iter().zip(&heard).map(|(it, &at)| milliseconds(moment(it), at)))
        };
        let (committed, scheduled) = (from(|it| it.replied), from(|it| it.due));
        let appended = outcome.appended.as_ref().filter(|_| topics.process.is_some()).map(|all| {
            Vec::from_iter(
                sent.iter().map(|it| since_commit(it.committed, all[it.number as usize])),
            )
        });
        let each_second = scheduled.chunks(1_000).zip(1..);
        let each_second = each_second.map(|(it, second)| (second.into(), percentile(it, 0.99)));
        let measurement = Measurement::default()
            .with(Quantity::P50, percentile(&committed, 0.5))
            .with(Quantity::P99, percentile(&committed, 0.99))
            .with(Quantity::MAX, percentile(&committed, 1.0))
            .with(SCHEDULED_P50, percentile(&scheduled, 0.5))
            .with(SCHEDULED_P99, percentile(&scheduled, 0.99))
            .with(SCHEDULED_MAX, percentile(&scheduled, 1.0))
            .with(APPENDED_P50, appended.map(|it| percentile(&it, 0.5)))
            .with_series(SCHEDULED_P99, each_second.collect());
        Ok(outcome.add_usage(costs.add_costs(measurement)))
    }
}

/// Each writer has a thread, since tokio's timers have only whole milliseconds.
async fn write_on_schedule(
    url: &str,
    table: &'static str,
    messages: &Messages,
    numbers: Range<u64>,
    start: Instant,
) -> Result<Vec<Sent>> {
    // The threads stop when this future is dropped, and this receiver with it.
    let (wanted, _receiver) = mpsc::channel::<()>(1);
    let writers = (0..WRITERS).map(|index| {
        let (url, messages, wanted) = (url.to_owned(), messages.clone(), wanted.clone());
        let Range { start: first, end } = numbers;
        let write = async move {
            let mut writer = Writer::connect(&url, table, &messages).await?;
            let mut sent = Vec::new();
            let own = (first + index..end).step_by(WRITERS as usize);
            for number in own.take_while(|_| !wanted.is_closed()) {
                let due = start + INTERVAL.mul_f64((number - first) as f64 + fastrand::f64());
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                writer.enqueue(number).await?;
                sent.push(Sent {
                    number,
                    due,
                    replied: Instant::now(),
                    committed: SystemTime::now(),
                });
            }
            anyhow::Ok(sent)
        };
        let thread = tokio::task::spawn_blocking(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(write)
        });
        async { thread.await? }
    });
    let mut sent = try_join_all(writers).await?.concat();
    sent.sort_by_key(|it| it.number);
    Ok(sent)
}
