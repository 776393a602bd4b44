//! Fills a table with a backlog, quickly.

use std::fmt::Write;
use std::ops::Range;

use anyhow::Result;
use futures_util::future::try_join_all;
use stormbox::sql::sqlx::{Connection, PgConnection};
use stormbox_matrix::on_database;
use stormbox_matrix::script::Database as Scripted;

use super::{Database, Engine};
use crate::messages::{KIND, Messages};

pub const OUTBOX: &str = "stormbox_outbox";
const COLUMNS: &str = "(topic, message_key, kind, payload)";
/// Small enough that PostgreSQL decodes a transaction for Debezium in memory.
const TRANSACTION_BYTES: usize = 1 << 20;

impl Database {
    /// Commits the first `count` of `messages` to `table`, which has the outbox's public columns.
    /// Each key's are in the order of their numbers.
    pub async fn load(&self, table: &str, messages: &Messages, count: u64) -> Result<()> {
        // With an even number of keys, the even messages and the odd ones share none.
        let is_parallel = self.engine != Engine::Sqlite && messages.keys.is_multiple_of(2);
        let loaders = if is_parallel { 2 } else { 1 };
        let load = |first| async move {
            let batches = batches(messages, (first..count).step_by(loaders));
            if self.engine == Engine::Postgres {
                let mut connection = PgConnection::connect(&self.url).await?;
                copy(&mut connection, table, messages, batches).await?;
                return Ok(connection.close().await?);
            }
            let inserts =
                batches.map(|batch| insert_statement(self.engine, table, messages, &batch));
            on_database!(self.url, execute(&self.url, inserts))
        };
        try_join_all((0..loaders as u64).map(load)).await.map(drop)
    }

    /// Adds messages to an outbox on PostgreSQL, so that a running relay sees all of them at once.
    pub async fn load_in_one_transaction(
        &self,
        messages: &Messages,
        numbers: Range<u64>,
    ) -> Result<()> {
        let mut connection = PgConnection::connect(&self.url).await?;
        let mut transaction = connection.begin().await?;
        copy(&mut transaction, OUTBOX, messages, batches(messages, numbers)).await?;
        transaction.commit().await?;
        Ok(connection.close().await?)
    }
}

fn batches(
    messages: &Messages,
    mut numbers: impl Iterator<Item = u64>,
) -> impl Iterator<Item = Vec<u64>> {
    let rows = (TRANSACTION_BYTES / messages.payload_bytes).max(1);
    std::iter::from_fn(move || {
        Some(Vec::from_iter(numbers.by_ref().take(rows))).filter(|it| !it.is_empty())
    })
}

/// One INSERT of the messages with these numbers.
pub fn insert_statement(
    engine: Engine,
    table: &str,
    messages: &Messages,
    numbers: &[u64],
) -> String {
    let (before, after) = if engine == Engine::Sqlite { ("CAST(", " AS BLOB)") } else { ("", "") };
    let mut sql = format!("INSERT INTO {table} {COLUMNS} VALUES ");
    for &number in numbers {
        let key = messages.key(number).map_or("NULL".into(), |key| format!("'{key}'"));
        let (topic, payload) = (messages.topic(number), messages.payload(number));
        let _ = write!(sql, "('{topic}', {key}, '{KIND}', {before}'{payload}'{after}),");
    }
    sql.pop();
    sql
}

async fn execute<DB: Scripted>(url: &str, statements: impl Iterator<Item = String>) -> Result<()> {
    let mut connection = DB::Connection::connect(url).await?;
    for statement in statements {
        DB::script(&mut connection, statement).await?;
    }
    Ok(connection.close().await?)
}

async fn copy(
    connection: &mut PgConnection,
    table: &str,
    messages: &Messages,
    batches: impl Iterator<Item = Vec<u64>>,
) -> Result<()> {
    for batch in batches {
        let mut lines = String::new();
        for number in batch {
            let key = messages.key(number).unwrap_or_else(|| r"\N".into());
            let (topic, payload) = (messages.topic(number), messages.payload(number));
            let _ = writeln!(lines, "{topic}\t{key}\t{KIND}\t{payload}");
        }
        let mut copy =
            connection.copy_in_raw(&format!("COPY {table} {COLUMNS} FROM STDIN")).await?;
        copy.send(lines.as_bytes()).await?;
        copy.finish().await?;
    }
    Ok(())
}
