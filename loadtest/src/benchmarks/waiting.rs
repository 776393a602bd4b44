//! Messages that wait on PostgreSQL: what they cost a live backlog, and how they leave when due.
//!
//! They are written into the engine's tables by SQL, and have the usual 256 bytes.
//!
//! Beside a backlog they have its topic. The scheduled ones are due in a day. The parked ones are in
//! pairs, each with a key that no live message has: the first is dead or has a retry in a day, and the
//! second waits behind it. The method is that of [`super::backlog`], and all must still be there after.
//!
//! Due messages have the usual keys, and come due in the order of their numbers: all before the relay
//! starts, or one each millisecond. Only the second half counts. A message is late by the time from
//! when it was due to the middle of the millisecond with which Kafka stamped it, so that needs both
//! servers on this machine's clock. One that comes early leaves the run with no figure.

use std::rc::Rc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use stormbox::sql::Options;
use stormbox::store::Counts;

use super::backlog::{Backlog, USUAL, memory_bound, usual_messages};
use super::writer::{percentile, since_commit};
use crate::messages::Messages;
use crate::plan::{Benchmark, Case, Size, Trial};
use crate::results::{Bound, Broken, Measurement, Quantity, STORMBOX, Target};
use crate::site::{Broker, Database, Engine, OUTBOX, Site};
use crate::subjects::Running;
use crate::watch::Watch;

const WAITING: u64 = 1_000_000;
const DAY: Duration = Duration::from_hours(24);
/// An id that rises with the number, as the library's own do with time.
const ID: &str = "lpad(to_hex(number + 1), 32, '0')::uuid";

/// The usual drain, beside a million scheduled messages and beside a million parked ones.
pub fn beside_a_backlog(size: Size) -> [Case; 2] {
    [("million-scheduled", false), ("million-parked", true)].map(|(name, are_parked)| {
        let backlog = usual_backlog(size.count(Size::USUAL_ROWS));
        let target = Target::new(Quantity::RATE, Bound::AtLeast(0.8));
        Case::new(name)
            .subject(STORMBOX, Crowded { backlog, are_parked, waiting: size.count(WAITING) })
            .target(target.times_case(USUAL, Quantity::RATE))
            .target(memory_bound())
    })
}

pub fn benchmark(size: Size) -> Benchmark {
    let overdue = Due { backlog: usual_backlog(size.count(500_000)), lead: None };
    let lead = size.pick(Duration::from_secs(2), Duration::from_millis(500));
    let paced = Due { backlog: usual_backlog(size.pick(10_000, 500)), lead: Some(lead) };
    let cases = [("all-due", overdue), ("1000-per-second", paced)]
        .map(|(name, trial)| Case::new(name).subject(STORMBOX, trial));
    let about = "Scheduled messages, from their time on PostgreSQL to Kafka";
    Benchmark { name: "scheduled", about, cases: cases.into() }
}

fn usual_backlog(count: u64) -> Rc<Backlog> {
    Backlog::new(Engine::Postgres, Broker::Kafka, usual_messages(), count)
}

struct Crowded {
    backlog: Rc<Backlog>,
    are_parked: bool,
    waiting: u64,
}

#[async_trait(?Send)]
impl Trial for Crowded {
    async fn run(&self, site: &Site) -> Result<Measurement> {
        let Backlog { broker, ref messages, count, .. } = *self.backlog;
        let topics = site.topics(broker, &messages.topics).await?;
        let database = self.backlog.outbox(site).await?;
        let tomorrow = micros(SystemTime::now() + DAY)?;
        let (insert, dead, scheduled) = match self.are_parked {
            true => (park(count, tomorrow), self.waiting.div_ceil(4), 0),
            false => (schedule(tomorrow, 1), 0, self.waiting),
        };
        load(&database, messages, self.waiting, &insert).await?;
        database.prewarm().await?;

        let relay = Running::stormbox(site, &database, &topics, 1).await?;
        let mut watch = Watch::new(relay, Some(&database), &topics).await?;
        let samples = watch.until_landed(count).await?;
        let outcome = watch.judge(messages, count).await?;
        let parked = self.waiting - dead;
        ensure_left(&database, Counts { pending: 0, parked, dead, scheduled }).await?;
        self.backlog.measurement(&samples, &outcome)
    }
}

struct Due {
    backlog: Rc<Backlog>,
    /// How long until the first is due, unless all are overdue.
    lead: Option<Duration>,
}

#[async_trait(?Send)]
impl Trial for Due {
    async fn run(&self, site: &Site) -> Result<Measurement> {
        let Backlog { engine, broker, ref messages, count, .. } = *self.backlog;
        let topics = site.topics(broker, &messages.topics).await?;
        let database = site.database(engine).await?;
        // So that the one after the load, which takes from the lead, has little to write.
        database.checkpoint().await?;
        let (first, spacing) = match self.lead {
            Some(lead) => (SystemTime::now() + lead, 1_000),
            None => (SystemTime::now() - DAY, 1),
        };
        load(&database, messages, count, &schedule(micros(first)?, spacing)).await?;

        let relay = Running::stormbox(site, &database, &topics, 1).await?;
        let mut watch = Watch::new(relay, Some(&database), &topics).await?;
        let samples = watch.until_landed(count).await?;
        let outcome = watch.judge(messages, count).await?;
        ensure_left(&database, Counts::default()).await?;
        if self.lead.is_none() || database.process.and(topics.process).is_none() {
            return self.backlog.measurement(&samples, &outcome);
        }
        let late = lateness(outcome.appended.as_ref().context("Kafka stamped nothing")?, first)?;
        let late = &late[late.len() / 2..];
        let measurement = Measurement::default()
            .with(Quantity::P50, percentile(late, 0.5))
            .with(Quantity::P99, percentile(late, 0.99))
            .with(Quantity::MAX, percentile(late, 1.0));
        Ok(outcome.add_usage(measurement))
    }
}

/// In milliseconds, of messages that were due a millisecond apart from `first` on.
fn lateness(appended: &[i64], first: SystemTime) -> Result<Vec<f64>, Broken> {
    let late = |(&stamp, number): (&i64, u64)| {
        match since_commit(first + Duration::from_millis(number), stamp) {
            // A stamp's middle may be half a millisecond before the moment that it stands for.
            ..-0.5 => Err(Broken(format!("message {number} arrived before it was due"))),
            late => Ok(late),
        }
    };
    appended.iter().zip(0..).map(late).collect()
}

/// Runs `insert` on the first `count` of `messages`, which it finds in `numbered`.
async fn load(database: &Database, messages: &Messages, count: u64, insert: &str) -> Result<()> {
    let columns = "topic, message_key, kind, payload";
    let staged = format!("CREATE UNLOGGED TABLE staged AS SELECT {columns} FROM {OUTBOX} LIMIT 0");
    database.script(staged).await?;
    database.load("staged", messages, count).await?;
    let numbered = format!("SELECT {} AS number, * FROM staged", Messages::NUMBER_IN_POSTGRES);
    database.script(format!("WITH numbered AS ({numbered}) {insert}; DROP TABLE staged")).await?;
    database.vacuum().await?;
    database.checkpoint().await
}

/// Both times are in microseconds.
fn schedule(first_due_at: u128, spacing: u64) -> String {
    format!(
        r#"INSERT INTO stormbox_scheduled (due_at, id, consumers, topic, message_key, kind, payload)
        SELECT {first_due_at} + number * {spacing}, {ID}, '[""]', topic, message_key, kind, payload
        FROM numbered"#
    )
}

/// Their lanes and lines are as the engine makes them, and their sequences follow the backlog's.
fn park(backlog: u64, retry_at: u128) -> String {
    let never = i64::MAX;
    format!(
        "INSERT INTO stormbox_parked (sequence, enqueued_at, due_at, attempts, crashes, id, lane,
            consumer, topic, line, reason, message_key, kind, payload)
        SELECT {backlog} + 1 + number, 0,
            CASE number % 4 WHEN 0 THEN {never} WHEN 2 THEN {retry_at} + number END,
            1 - number % 2, 0, {ID}, hashtext(key) & 15, '', topic,
            encode(sha256(convert_to('0 ' || length(topic) || ' ' || topic || key, 'UTF8')), 'hex'),
            CASE number % 2 WHEN 0 THEN 'the broker refused it' END, key, kind, payload
        FROM numbered, concat('parked-', number / 2) AS key"
    )
}

/// Fails unless the engine counts these, once its relay has stopped.
async fn ensure_left(database: &Database, expected: Counts) -> Result<()> {
    let store = stormbox::sql::open(&database.url, &Options::default())?;
    let left = store.counts().await?;
    store.close().await;
    ensure!(left == expected, Broken(format!("the tables hold {left:?}, and not {expected:?}")));
    Ok(())
}

fn micros(time: SystemTime) -> Result<u128> {
    Ok(time.duration_since(SystemTime::UNIX_EPOCH)?.as_micros())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_may_come_in_the_millisecond_in_which_it_is_due_and_no_sooner() {
        let first = SystemTime::UNIX_EPOCH + Duration::from_micros(125_750);
        let late = lateness(&[125, 136], first).unwrap();
        assert!((late[0] + 0.25).abs() < 1e-6 && (late[1] - 9.75).abs() < 1e-6, "{late:?}");
        let early = Broken("message 1 arrived before it was due".into());
        assert_eq!(lateness(&[125, 125], first), Err(early));
    }
}
