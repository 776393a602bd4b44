//! Whether anything builds up while writers run at full speed for ten minutes.
//!
//! Four connections each commit one small transaction after another: an UPDATE of an account, and
//! a message. Autovacuum has its default settings. In each of 120 windows we note the backlog
//! (committed, and not yet in Kafka), the size of Stormbox's tables with their indexes, and the p99
//! from commit to the broker's stamp.
//!
//! A series is flat if its growth is at most 1.25. Growth leaves out the first fifth of the run, and
//! is the median of the last two fifths over that of the two before; a steady rise from zero gives
//! 2. A median below 1,000 messages, 10 MB or 10 ms counts as that much, since it is mostly noise.

use std::cell::Cell;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::future::try_join_all;
use stormbox::sql::sqlx::{self, Executor};

use super::backlog::usual_messages;
use super::writer::{Writer, percentile, since_commit};
use crate::messages::{KEYS, Messages};
use crate::plan::{Benchmark, Case, Size, Trial};
use crate::results::{Bound, Measurement, Quantity, STORMBOX, Target};
use crate::site::{Broker, Database, Engine, OUTBOX, Site};
use crate::subjects::Running;
use crate::watch::Watch;

const WRITERS: u64 = 4;
const _: () = assert!(KEYS.is_multiple_of(WRITERS), "each key must have one writer");
const GROWTH_MAX: f64 = 1.25;
const TABLE_BYTES: &str = "(SELECT sum(pg_total_relation_size(oid)) FROM pg_class
    WHERE relkind = 'r' AND relname LIKE 'stormbox%')";

/// Something that must stay flat.
struct Level {
    quantity: Quantity,
    growth: Quantity,
    noise: f64,
}

const LEVELS: [Level; 3] = [
    Level {
        quantity: Quantity::new("backlog", "messages"),
        growth: Quantity::new("backlog_growth", "x"),
        noise: 1_000.0,
    },
    Level {
        quantity: Quantity::new("table_size", "MB"),
        growth: Quantity::new("table_size_growth", "x"),
        noise: 10.0,
    },
    Level { quantity: Quantity::P99, growth: Quantity::new("p99_growth", "x"), noise: 10.0 },
];

pub fn benchmark(size: Size) -> Benchmark {
    let duration = size.soak.unwrap_or(Duration::from_secs(size.pick(600, 2)));
    let windows = (duration.as_secs() as u32).clamp(10, 120);
    let case = Case::new("full-speed").once().subject(STORMBOX, Soak { duration, windows });
    let flat = LEVELS.map(|level| Target::new(level.growth, Bound::AtMost(GROWTH_MAX)));
    let about = "Writers at full speed for minutes, with autovacuum running";
    Benchmark { name: "soak", about, cases: vec![flat.into_iter().fold(case, Case::target)] }
}

struct Soak {
    duration: Duration,
    windows: u32,
}

/// What the writers share.
struct Writing<'a> {
    database: &'a Database,
    messages: &'a Messages,
    deadline: Instant,
    committed: Cell<u64>,
    /// The most that any has begun. The others catch up at the end, so that no number is left out.
    rounds: Cell<u64>,
}

#[async_trait(?Send)]
impl Trial for Soak {
    async fn run(&self, site: &Site) -> Result<Measurement> {
        let messages = &usual_messages();
        let topics = site.topics(Broker::Kafka, &messages.topics).await?;
        let database = &site.database(Engine::Postgres).await?;
        let accounts = format!(
            "CREATE TABLE accounts (id bigint PRIMARY KEY, cents bigint NOT NULL);
             INSERT INTO accounts SELECT generate_series(0, {KEYS}), 0"
        );
        database.script(accounts).await?;
        database.checkpoint().await?;
        let relay = Running::stormbox(site, database, &topics, 1).await?;
        let mut watch = Watch::new(relay, Some(database), &topics).await?;

        let (before, window) = (watch.sample().await?, self.duration / self.windows);
        let (began, began_at) = (Instant::now(), SystemTime::now());
        let (deadline, (committed, rounds)) = (began + self.duration, Default::default());
        let writing = Writing { database, messages, deadline, committed, rounds };
        let sampling = async {
            let (mut backlogs, mut sizes) = (Vec::new(), Vec::new());
            for index in 1..=self.windows {
                tokio::time::sleep_until((began + window * index).into()).await;
                let committed = writing.committed.get() as f64;
                backlogs.push((committed - watch.sample().await?.landed).max(0.0));
                sizes.push(database.number(TABLE_BYTES).await? / 1e6);
            }
            Ok((backlogs, sizes, watch.sample().await?.since(before)))
        };
        let writers = try_join_all((0..WRITERS).map(|index| writing.write(index)));
        let (commits, (backlogs, sizes, costs)) = tokio::try_join!(writers, sampling)?;
        let outcome = watch.judge(messages, writing.committed.get()).await?;

        let appended = outcome.appended.as_ref().context("Kafka stamps its records")?;
        let mut delays = vec![Vec::new(); self.windows as usize];
        for (number, committed) in commits.into_iter().flatten() {
            let index = committed.duration_since(began_at)?.div_duration_f64(window) as usize;
            if let Some(delays) = delays.get_mut(index) {
                delays.push(since_commit(committed, appended[number as usize]));
            }
        }
        let p99s = delays.iter().map(|delays| percentile(delays, 0.99)).collect();
        let timed = |values: &[f64]| {
            let ends = (1..).map(|index| (window * index).as_secs_f64());
            Vec::from_iter(ends.zip(values.iter().copied()).filter(|(_, value)| value.is_finite()))
        };
        let rates = Vec::from_iter(delays.iter().map(|it| it.len() as f64 / window.as_secs_f64()));
        let mut measurement = Measurement::default()
            .with(Quantity::RATE, rates.iter().sum::<f64>() / f64::from(self.windows))
            .with_series(Quantity::RATE, timed(&rates));
        for (level, values) in LEVELS.iter().zip([backlogs, sizes, p99s]) {
            measurement = measurement
                .with(level.quantity, percentile(&values, 0.5))
                .with(level.growth, growth(&values, level.noise))
                .with_series(level.quantity, timed(&values));
        }
        Ok(outcome.add_usage(costs.add_costs(measurement)))
    }
}

impl Writing<'_> {
    /// Returns the number of each message that it committed, and when.
    async fn write(&self, index: u64) -> Result<Vec<(u64, SystemTime)>> {
        let mut writer = Writer::connect(&self.database.url, OUTBOX, self.messages).await?;
        let mut commits = Vec::new();
        for round in
            (0..).take_while(|&it| Instant::now() < self.deadline || it < self.rounds.get())
        {
            self.rounds.update(|rounds| rounds.max(round + 1));
            let number = round * WRITERS + index;
            writer.connection.execute("BEGIN").await?;
            let update = sqlx::query("UPDATE accounts SET cents = cents + 1 WHERE id = $1");
            update.bind((number % KEYS).cast_signed()).execute(&mut writer.connection).await?;
            writer.enqueue(number).await?;
            writer.connection.execute("COMMIT").await?;
            commits.push((number, SystemTime::now()));
            self.committed.update(|committed| committed + 1);
        }
        Ok(commits)
    }
}

fn growth(values: &[f64], noise: f64) -> f64 {
    let settled = &values[values.len() / 5..];
    let (earlier, later) = settled.split_at(settled.len() / 2);
    // A median that is NaN stays so, and gives no figure.
    let level = |values| percentile(values, 0.5).clamp(noise, f64::INFINITY);
    level(later) / level(earlier)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_flat(value: fn(f64) -> f64) -> bool {
        growth(&Vec::from_iter((0..120).map(f64::from).map(value)), 10.0) <= GROWTH_MAX
    }

    #[test]
    fn a_steady_rise_is_not_flat() {
        assert!(!is_flat(|window| window));
        assert!(!is_flat(|window| 100.0 + window));
        assert!(!is_flat(|window| if window < 60.0 { 1.0 } else { f64::NAN }));
    }

    #[test]
    fn a_warm_up_a_sawtooth_and_noise_are_flat() {
        assert!(is_flat(|window| window.min(24.0) * 10.0));
        assert!(is_flat(|window| window % 12.0 * 100.0));
        assert!(is_flat(|window| window / 20.0));
    }
}
