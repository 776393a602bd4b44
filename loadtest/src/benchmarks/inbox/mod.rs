//! From the broker to a committed effect, beside a consumer written by hand.
//!
//! A Kafka topic of 8 partitions is filled through Stormbox's own adapter, with 1,000 keys and 256
//! bytes a message. Then one consumer process starts: an `Inbox` with its default settings, from the
//! library linked into this program, or the hand-written one. The effect is the same for all, an
//! INSERT of the message's number and the time. Each has 16 transactions at once, or one on SQLite.
//!
//! | Subject | Is |
//! |---|---|
//! | `stormbox` | A handler, with one transaction for each message. |
//! | `hand-written` | The loop of `hand_written`, with one transaction for each message. |
//! | `batch` | A batch handler that runs the same statement for each message. It has the target, since any effect can be written so. |
//! | `batch-one-statement` | A batch handler that writes its batch in one statement. |
//! | `no-transaction` | A handler whose outside service is that INSERT, through a pool of its own. |
//! | `bare-check`, `bare-check-batch` | The hand-written loop with `SeenIds`, for one message or a batch. |
//!
//! The last three run only on PostgreSQL.
//!
//! The rate runs from the first effect to the last, and by default the topic holds more than
//! `inbox_backlog_max`. So the clock covers all of intake but what precedes the first effect, and
//! intake has to wait for room. CPU time is that of the process's whole life.
//!
//! Once the consumer has stopped, the table must show each effect once, and each key's in order.

pub(crate) mod consumer;
pub(super) mod effects;
mod hand_written;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use stormbox::{Envelope, Settings, Timestamp};
use stormbox_servers::Process;
use uuid::Uuid;

use self::consumer::{Consumer, Way};
use self::effects::now_micros;
use crate::linked::{self, Client};
use crate::messages::{KEYS, Messages};
use crate::plan::{Benchmark, Case, Size, Trial};
use crate::results::{Bound, Measurement, Quantity, STORMBOX, Target};
use crate::site::{Broker, Engine, Site, Topics};
use crate::subjects::job::Job;
use crate::usage::{cpu_seconds, peak_megabytes};

const HAND_WRITTEN: &str = "hand-written";
const BATCH: &str = "batch";
const MESSAGES: u64 = 120_000;
const PUBLISHED_AT_ONCE: u64 = 10_000;
/// For a confirmation, and for the consumer to stop.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn benchmark(size: Size) -> Benchmark {
    let engines =
        [("postgres", Engine::Postgres), ("mysql", Engine::MySql), ("sqlite", Engine::Sqlite)];
    let cases = engines.map(|(name, engine)| {
        // With fewer, no key would have an order to keep.
        let count = size.count(MESSAGES).max(2 * KEYS);
        let trial = |way| Consumption { engine, way, count, program: None };
        let at_least =
            |ratio| Target::new(Quantity::RATE, Bound::AtLeast(ratio)).times(HAND_WRITTEN);
        let case = Case::new(name)
            .subject(STORMBOX, trial(Way::Handler))
            .subject(HAND_WRITTEN, trial(Way::HandWritten))
            .subject(BATCH, trial(Way::BatchHandler))
            .bystander("batch-one-statement", trial(Way::BulkHandler))
            .target(at_least(0.7))
            .target(Target { subject: BATCH, ..at_least(2.0) });
        if engine != Engine::Postgres {
            return case;
        }
        let batch_max = Settings::default().handler_batch_max;
        case.bystander("no-transaction", trial(Way::WithoutTransaction))
            .bystander("bare-check", trial(Way::BareCheck(1)))
            .bystander("bare-check-batch", trial(Way::BareCheck(batch_max)))
    });
    let about = "From Kafka to a committed effect, beside a hand-written consumer";
    Benchmark { name: "inbox", about, cases: cases.into() }
}

/// One consumer's way through a full topic.
pub struct Consumption {
    engine: Engine,
    way: Way,
    count: u64,
    /// The load test's binary, unless that is the running program.
    program: Option<PathBuf>,
}

impl Consumption {
    /// By Stormbox's inbox, in a process of `program`, which is the load test's binary.
    pub fn by_stormbox(engine: Engine, count: u64, program: impl Into<PathBuf>) -> Self {
        Self { engine, way: Way::Handler, count, program: Some(program.into()) }
    }
}

#[async_trait(?Send)]
impl Trial for Consumption {
    async fn run(&self, site: &Site) -> Result<Measurement> {
        let database = linked::database(site, self.engine).await?;
        database.script(effects::table(self.engine)).await?;
        database.script(hand_written::table(self.engine)).await?;
        let topics = site.topics(Broker::Kafka, &Topics::names(1)).await?;
        let messages = Messages::usual(&topics.names);
        fill(&topics, &messages, self.count).await?;
        database.checkpoint().await?;
        let mut client = Client::connect(self.engine, &database.url).await?;

        let job = Job::Consume(Consumer {
            way: self.way,
            database: database.url.clone(),
            broker: topics.url.clone(),
            topic: topics.names[0].clone(),
        });
        let program = self.program.clone().map_or_else(std::env::current_exe, Ok)?;
        let (log, path) = site.log("consumer")?;
        let mut command = job.command(&program)?;
        command.stdout(log.try_clone()?).stderr(log);
        let database_before = database.process.and_then(cpu_seconds);
        let mut process = Process::spawn(command)?;
        let see_log = || format!("see {}", path.display());
        tokio::select! {
            status = process.wait() => bail!("the consumer ended early, with {}; {}", status?, see_log()),
            made = effects::wait(&mut client, self.count) => made?,
        }

        let cpu = process.id().and_then(cpu_seconds);
        let memory = process.id().and_then(peak_megabytes);
        let database_cpu = database.process.and_then(cpu_seconds).zip(database_before);
        process.terminate()?;
        let status = tokio::time::timeout(PATIENCE, process.wait()).await;
        let status = status.context("the consumer did not stop").with_context(see_log)??;
        ensure!(status.success(), "the consumer ended with {status}; {}", see_log());

        let effects = effects::read(&mut client).await?;
        let time = effects::judge(&effects, self.count, messages.keys)?;
        let for_each = |seconds: f64| seconds * 1e6 / self.count as f64;
        Ok(Measurement::default()
            .with(Quantity::RATE, (self.count - 1) as f64 / time.as_secs_f64())
            .with(Quantity::CPU, cpu.map(for_each))
            .with(Quantity::DATABASE_CPU, database_cpu.map(|(now, then)| for_each(now - then)))
            .with(Quantity::MEMORY, memory))
    }
}

/// Publishes the first `count` of `messages`, as a relay would.
async fn fill(topics: &Topics, messages: &Messages, count: u64) -> Result<()> {
    let broker = stormbox::broker::open(&topics.url)?;
    for first in (0..count).step_by(PUBLISHED_AT_ONCE as usize) {
        let numbers = first..count.min(first + PUBLISHED_AT_ONCE);
        let batch = Vec::from_iter(numbers.map(|number| Envelope {
            enqueued_at: Some(Timestamp(now_micros())),
            ..linked::envelope(messages, number).with_id(Uuid::now_v7())
        }));
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        batch.iter().for_each(|message| by_key.entry(&message.key).or_default().push(message));
        let runs = Vec::from_iter(by_key.values().map(Vec::as_slice));
        for (run, outcome) in
            runs.iter().zip(broker.publish(&topics.names[0], &runs, PATIENCE).await)
        {
            ensure!(outcome.confirmed == run.len(), "cannot fill the topic: {:?}", outcome.failure);
        }
    }
    Ok(())
}
