//! The effect that all consumers have, and how it is judged.

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use stormbox::sql::sqlx::{self, QueryBuilder};
use stormbox::{Bytes, Handler, Received};

use crate::linked::{Client, counter_column, with_connection};
use crate::messages::Messages;
use crate::results::Broken;
use crate::site::Engine;

const INSERT: &str = "INSERT INTO effects (number, micros) ";
const POLL: Duration = Duration::from_millis(100);
const STALL: Duration = Duration::from_secs(60);

/// A message's number, and the microsecond at which it was handled.
pub type Effect = (i64, i64);

pub fn table(engine: Engine) -> String {
    let place = counter_column(engine);
    format!("CREATE TABLE effects ({place}, number BIGINT NOT NULL, micros BIGINT NOT NULL)")
}

/// A connection on which a message can take effect.
pub trait Apply: Send + 'static {
    fn apply(&mut self, payload: &[u8]) -> impl Future<Output = sqlx::Result<()>> + Send;

    /// The effects of the messages with these numbers, in one statement.
    fn apply_all(&mut self, numbers: Vec<i64>) -> impl Future<Output = sqlx::Result<()>> + Send;
}

macro_rules! apply {
    ($connection:ty, $values:literal, $insert_all:ident) => {
        impl Apply for $connection {
            async fn apply(&mut self, payload: &[u8]) -> sqlx::Result<()> {
                sqlx::query(concat!("INSERT INTO effects (number, micros) VALUES ", $values))
                    .bind(number(payload))
                    .bind(now_micros())
                    .execute(self)
                    .await
                    .map(drop)
            }

            async fn apply_all(&mut self, numbers: Vec<i64>) -> sqlx::Result<()> {
                $insert_all(numbers).build().execute(self).await.map(drop)
            }
        }
    };
}
apply!(sqlx::PgConnection, "($1, $2)", insert_array);
apply!(sqlx::MySqlConnection, "(?, ?)", insert_rows);
apply!(sqlx::SqliteConnection, "(?, ?)", insert_rows);

fn insert_array(numbers: Vec<i64>) -> QueryBuilder<sqlx::Postgres> {
    let mut insert = QueryBuilder::new(INSERT);
    insert.push("SELECT unnest(").push_bind(numbers).push("), ").push_bind(now_micros());
    insert
}

fn insert_rows<DB: sqlx::Database>(numbers: Vec<i64>) -> QueryBuilder<DB>
where
    i64: sqlx::Type<DB> + for<'q> sqlx::Encode<'q, DB>,
{
    let (mut insert, now) = (QueryBuilder::new(INSERT), now_micros());
    insert.push_values(numbers, |mut row, number| {
        row.push_bind(number).push_bind(now);
    });
    insert
}

/// It has one message's effect in each transaction.
pub fn handler<C: Apply>() -> Handler<C> {
    Handler::new(async |on: &mut C, message: Received<Bytes>| Ok(on.apply(&message).await?))
}

pub fn number(payload: &[u8]) -> i64 {
    Messages::number(payload).map_or(-1, u64::cast_signed)
}

pub fn now_micros() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as i64)
}

/// Until there are `count`, or until none has come for a long time, which the judging then finds.
pub async fn wait(client: &mut Client, count: u64) -> Result<()> {
    let (mut seen, mut progressed) = (0, Instant::now());
    while seen < count && progressed.elapsed() < STALL {
        tokio::time::sleep(POLL).await;
        let made = made(client, count).await?;
        if made != seen {
            (seen, progressed) = (made, Instant::now());
        }
    }
    Ok(())
}

/// About how many there are. It reads the whole table only when there may be `wanted`.
async fn made(client: &mut Client, wanted: u64) -> Result<u64> {
    match client.integer("SELECT max(place) FROM effects").await? {
        at_most if at_most < wanted => Ok(at_most),
        _ => client.integer("SELECT count(*) FROM effects").await,
    }
}

/// In the order in which they were made.
pub async fn read(client: &mut Client) -> Result<Vec<Effect>> {
    let query = "SELECT number, micros FROM effects ORDER BY place";
    Ok(with_connection!(client, on => sqlx::query_as(query).fetch_all(on).await?))
}

/// The time from the first effect to the last, if each of `count` messages had one, in key order.
pub fn judge(effects: &[Effect], count: u64, keys: u64) -> Result<Duration, Broken> {
    let mut seen = vec![false; count as usize];
    let mut highest = vec![0; keys as usize];
    let (mut unknown, mut repeated, mut reordered) = (0, 0, 0);
    for &(number, _) in effects {
        let Some(number) = usize::try_from(number).ok().filter(|&it| it < seen.len()) else {
            unknown += 1;
            continue;
        };
        let highest = &mut highest[number % keys as usize];
        if std::mem::replace(&mut seen[number], true) {
            repeated += 1;
        } else if number < *highest {
            reordered += 1;
        }
        *highest = number.max(*highest);
    }
    let missing = seen.iter().filter(|&&seen| !seen).count();
    if missing + unknown + repeated + reordered > 0 {
        return Err(Broken(format!(
            "of {count} effects, {missing} are missing, {repeated} repeated, \
             {reordered} out of key order and {unknown} of no message"
        )));
    }
    let times = effects.iter().map(|&(_, micros)| micros);
    let micros = times.clone().max().zip(times.min()).map(|(last, first)| last.abs_diff(first));
    Ok(Duration::from_micros(micros.unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four messages on two keys, handled 10 µs apart.
    fn judged(numbers: &[i64]) -> Result<Duration, Broken> {
        judge(&Vec::from_iter(numbers.iter().copied().zip((100..).step_by(10))), 4, 2)
    }

    #[test]
    fn keys_may_pass_one_another() {
        assert_eq!(judged(&[1, 3, 0, 2]), Ok(Duration::from_micros(30)));
    }

    #[test]
    fn a_loss_a_repeat_a_reordering_or_a_stranger_leaves_no_figure() {
        let cases: [(&[i64], &str); 4] = [
            (&[0, 1, 2], "1 are missing"),
            (&[0, 1, 2, 3, 3], "1 repeated"),
            (&[2, 1, 0, 3], "1 out of key order"),
            (&[0, 1, 2, 3, 4, -1], "2 of no message"),
        ];
        for (numbers, complaint) in cases {
            let Broken(reason) = judged(numbers).unwrap_err();
            assert!(reason.contains(complaint), "{reason}");
        }
    }
}
