//! A drain during which PostgreSQL can remove no deleted row, and one soon after.
//!
//! A `REPEATABLE READ` transaction takes its snapshot before the relay starts, and ends when the
//! backlog has passed. At once a second backlog, half as large, is loaded in one transaction, and
//! the same relay drains that. Only autovacuum cleans up. Each rate is that of a backlog's second
//! half, as in [`super::backlog`].

use std::rc::Rc;
use std::time::Instant;

use anyhow::{Context, Result};
use async_trait::async_trait;
use stormbox::sql::sqlx::{Connection, Executor, PgConnection};

use super::backlog::{Backlog, USUAL, second_half_rate, usual_messages};
use crate::plan::{Benchmark, Case, Size, Trial};
use crate::results::{Bound, Measurement, Quantity, STORMBOX, Target};
use crate::site::{Broker, Engine, Site};
use crate::subjects::Running;
use crate::watch::Watch;

const RATE_AFTER: Quantity = Quantity::new("rate_after", "msg/s");
/// From the snapshot's end to the commit of the second backlog.
const PAUSE: Quantity = Quantity::new("pause", "s");
/// What counts as the full rate, since repeats of one run differ by more than this allows.
const FULL: f64 = 0.9;

pub fn benchmark(size: Size) -> Benchmark {
    let count = size.count(Size::USUAL_ROWS);
    let backlog = Backlog::new(Engine::Postgres, Broker::Kafka, usual_messages(), count);
    let of_usual = |quantity, share| {
        Target::new(quantity, Bound::AtLeast(share)).times_case(USUAL, Quantity::RATE)
    };
    let case = Case::new("held")
        .subject(STORMBOX, OldSnapshot(backlog))
        .target(of_usual(Quantity::RATE, 0.5))
        .target(of_usual(RATE_AFTER, FULL));
    let about = "A drain while an old snapshot is open, and soon after it ends";
    Benchmark { name: "old-snapshot", about, cases: vec![case] }
}

struct OldSnapshot(Rc<Backlog>);

#[async_trait(?Send)]
impl Trial for OldSnapshot {
    async fn run(&self, site: &Site) -> Result<Measurement> {
        let Backlog { broker, ref messages, count, .. } = *self.0;
        let topics = site.topics(broker, &messages.topics).await?;
        let database = self.0.outbox(site).await?;
        let mut holder = PgConnection::connect(&database.url).await?;
        holder.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await?;

        let relay = Running::stormbox(site, &database, &topics, 1).await?;
        let mut watch = Watch::new(relay, Some(&database), &topics).await?;
        let samples = watch.until_landed(count).await?;
        holder.execute("COMMIT").await.context("the snapshot did not last")?;
        let ended = Instant::now();

        let total = count + count / 2;
        database.load_in_one_transaction(messages, count..total).await?;
        let pause = ended.elapsed().as_secs_f64();
        let outcome = watch.judge(messages, total).await?;
        let after = outcome.appended.as_ref().map(|all| second_half_rate(&all[count as usize..]));
        Ok(self.0.measurement(&samples, &outcome)?.with(RATE_AFTER, after).with(PAUSE, pause))
    }
}
