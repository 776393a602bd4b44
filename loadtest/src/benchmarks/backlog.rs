//! The method of every benchmark that drains a backlog.
//!
//! The backlog is committed before the subject starts. On PostgreSQL it is loaded once for each
//! case, and vacuumed and analysed as a backlog of some minutes' age would be; Stormbox drains a copy.
//! A server that we started has it in memory, if it fits, and has just made a checkpoint.
//!
//! Only the second half is timed, so that no start or warm-up counts. On Kafka that is the time from
//! the median of the broker's own stamps to the last one. RabbitMQ stamps nothing, so there the
//! queue's length is read every 50 ms. CPU time for each message is that of the same half.

use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result};
use async_trait::async_trait;
use tokio::sync::OnceCell;

use crate::messages::Messages;
use crate::plan::Trial;
use crate::results::{Bound, Measurement, Quantity, Target};
use crate::site::{Broker, Database, Engine, Lifetime, OUTBOX, Site, Topics};
use crate::subjects::debezium::{self, Source, Tuning};
use crate::subjects::{Running, publisher};
use crate::watch::{Outcome, Sample, Watch, second_half};

/// Of payloads alone.
pub const THROUGHPUT: Quantity = Quantity::new("throughput", "MB/s");
const LANDED: Quantity = Quantity::new("landed", "messages");
/// The case whose rate is "the usual rate".
pub const USUAL: (&str, &str) = ("drain", "1000-keys");

pub fn memory_bound() -> Target {
    Target::new(Quantity::MEMORY, Bound::AtMost(100.0))
}

/// The work of one case, which its subjects share.
pub struct Backlog {
    pub engine: Engine,
    pub broker: Broker,
    pub messages: Messages,
    pub count: u64,
    outbox: OnceCell<Database>,
    source: OnceCell<Source>,
}

#[derive(Clone, Copy)]
pub enum Drainer {
    Stormbox { relays: usize },
    Debezium(Tuning),
    Publisher,
}

pub const ONE_RELAY: Drainer = Drainer::Stormbox { relays: 1 };

/// Messages of 256 bytes, with 1,000 keys, for one new topic.
pub fn usual_messages() -> Messages {
    Messages::usual(&Topics::names(1))
}

impl Backlog {
    pub fn new(engine: Engine, broker: Broker, messages: Messages, count: u64) -> Rc<Self> {
        let (outbox, source) = Default::default();
        Rc::new(Self { engine, broker, messages, count, outbox, source })
    }

    pub fn drained_by(self: &Rc<Self>, drainer: Drainer) -> impl Trial + use<> {
        Drain { backlog: self.clone(), drainer }
    }

    /// A database whose outbox holds the backlog, for this run to empty.
    pub async fn outbox(&self, site: &Site) -> Result<Database> {
        let database = if self.engine == Engine::Postgres {
            let original = self.outbox.get_or_try_init(|| self.load(site, Lifetime::Case)).await?;
            if site.is_last_run() { original.clone() } else { site.copy_database(original).await? }
        } else {
            self.load(site, Lifetime::Run).await?
        };
        database.prewarm().await?;
        database.checkpoint().await?;
        Ok(database)
    }

    async fn load(&self, site: &Site, until: Lifetime) -> Result<Database> {
        let database = site.empty_database(self.engine, until).await?;
        site.migrate(&database).await?;
        let began = Instant::now();
        database.load(OUTBOX, &self.messages, self.count).await?;
        database.vacuum().await?;
        eprintln!("         loaded {} rows in {:.1?}", self.count, began.elapsed());
        Ok(database)
    }

    async fn source(&self, site: &Site) -> Result<&Source> {
        let load = async || {
            let source = Source::create(site, self.engine, Lifetime::Case).await?;
            source.database.load(debezium::TABLE, &self.messages, self.count).await?;
            anyhow::Ok(source)
        };
        let source = self.source.get_or_try_init(load).await?;
        source.database.checkpoint().await?;
        Ok(source)
    }

    /// The figures of a run whose first messages were this backlog.
    pub fn measurement(&self, samples: &[Sample], outcome: &Outcome) -> Result<Measurement> {
        let half = second_half(samples, 0..self.count);
        let rate = match &outcome.appended {
            Some(appended) => second_half_rate(&appended[..self.count as usize]),
            None => half.map(|half| half.landed / half.seconds).context("too few rows to time")?,
        };
        let mut measurement = Measurement::default()
            .with(Quantity::RATE, rate)
            .with(THROUGHPUT, rate * self.messages.payload_bytes as f64 / 1e6)
            .with_series(LANDED, samples.iter().map(|it| (it.seconds, it.landed)).collect());
        if let Some(half) = half {
            measurement = half.add_costs(measurement);
        }
        Ok(outcome.add_usage(measurement))
    }
}

struct Drain {
    backlog: Rc<Backlog>,
    drainer: Drainer,
}

#[async_trait(?Send)]
impl Trial for Drain {
    async fn run(&self, site: &Site) -> Result<Measurement> {
        let backlog = &*self.backlog;
        let Backlog { broker, ref messages, count, .. } = *backlog;
        let topics = site.topics(broker, &messages.topics).await?;
        let (subject, database) = match self.drainer {
            Drainer::Stormbox { relays } => {
                let database = backlog.outbox(site).await?;
                (Running::stormbox(site, &database, &topics, relays).await?, Some(database))
            }
            Drainer::Debezium(tuning) => {
                let source = backlog.source(site).await?;
                (source.start(site, tuning, &topics).await?, Some(source.database.clone()))
            }
            Drainer::Publisher => (publisher::start(site, &topics, messages, count)?, None),
        };
        let mut watch = Watch::new(subject, database.as_ref(), &topics).await?;
        let samples = watch.until_landed(count).await?;
        backlog.measurement(&samples, &watch.judge(messages, count).await?)
    }
}

/// Messages a second after the median of these times, which are milliseconds in any order.
pub fn second_half_rate(appended: &[i64]) -> f64 {
    let mut times = appended.to_vec();
    let (_, &mut median, later) = times.select_nth_unstable((appended.len() - 1) / 2);
    let last = later.iter().copied().max().unwrap_or(median);
    later.len() as f64 * 1000.0 / (last - median).max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_is_that_of_the_later_half_to_arrive() {
        assert_eq!(second_half_rate(&[9_200, 0, 9_500, 5_000, 9_000, 9_100]), 6.0);
    }
}
