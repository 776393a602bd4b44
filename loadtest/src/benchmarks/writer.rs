//! What the benchmarks with live writers share: a writer, and the arithmetic of delays.

use std::time::{Instant, SystemTime};

use anyhow::Result;
use stormbox::sql::sqlx::{self, AssertSqlSafe, Connection, PgConnection, SqlSafeStr, SqlStr};

use crate::messages::{KIND, Messages};
use crate::site::OUTBOX;

/// An application's connection to PostgreSQL.
pub struct Writer<'a> {
    pub connection: PgConnection,
    insert: SqlStr,
    has_text_payload: bool,
    messages: &'a Messages,
}

impl<'a> Writer<'a> {
    /// `table` is Stormbox's or Debezium's.
    pub async fn connect(url: &str, table: &str, messages: &'a Messages) -> Result<Self> {
        let insert = format!(
            "INSERT INTO {table} (topic, message_key, kind, payload) VALUES ($1, $2, $3, $4)"
        );
        Ok(Self {
            connection: PgConnection::connect(url).await?,
            insert: AssertSqlSafe(std::sync::Arc::<str>::from(insert)).into_sql_str(),
            has_text_payload: table != OUTBOX,
            messages,
        })
    }

    /// One prepared INSERT, which commits unless a transaction is open.
    pub async fn enqueue(&mut self, number: u64) -> Result<()> {
        let Self { connection, insert, has_text_payload, messages } = self;
        let query = sqlx::query(insert.clone()).bind(messages.topic(number));
        let (query, payload) =
            (query.bind(messages.key(number)).bind(KIND), messages.payload(number));
        let query =
            if *has_text_payload { query.bind(payload) } else { query.bind(payload.as_bytes()) };
        query.execute(connection).await?;
        Ok(())
    }
}

/// It is negative if `to` came first: a message can arrive before its writer hears of the commit.
pub fn milliseconds(from: Instant, to: Instant) -> f64 {
    ((to - from).as_secs_f64() - (from - to).as_secs_f64()) * 1000.0
}

/// Milliseconds from a commit to the middle of the millisecond in which Kafka appended its message.
pub fn since_commit(committed: SystemTime, appended: i64) -> f64 {
    let committed = committed.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    appended as f64 + 0.5 - committed.as_secs_f64() * 1000.0
}

/// The least value that `share` of them do not exceed. NaN if there are none.
pub fn percentile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (share * sorted.len() as f64).ceil() as usize;
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_percentile_is_one_of_the_values() {
        let values = Vec::from_iter((1..=200).rev().map(f64::from));
        assert_eq!([0.5, 0.99, 1.0].map(|share| percentile(&values, share)), [100.0, 198.0, 200.0]);
        assert!(percentile(&[], 0.5).is_nan());
    }

    #[test]
    fn a_delay_keeps_its_fraction_and_its_sign() {
        let (earlier, gap) = (Instant::now(), Duration::from_micros(250));
        assert_eq!(milliseconds(earlier, earlier + gap), 0.25);
        assert_eq!(milliseconds(earlier + gap, earlier), -0.25);
        assert_eq!(since_commit(SystemTime::UNIX_EPOCH + gap, 2), 2.25);
    }
}
