//! Messages that wait for their time in a table of their own, where they cost live ones nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use uuid::Uuid;

use super::decode::{AFTER_MESSAGE, with_unqueued_columns};
use super::dialect::Purpose;
use super::insert::{self, Addressed};
use super::named::with_ids;
use super::statement::{LIST_MAX, micros, sql};
use super::{Dialect, Result, SqlStore, ids, read};
use crate::store::{Due, Limit, Promotion, Scheduled, Table};

/// What stands for the broker among a row's consumers.
const BROKER: &str = "";

pub async fn schedule<DB: Dialect>(
    store: &SqlStore<DB>,
    connection: &mut DB::Connection,
    Scheduled { message, due, to_broker, listeners }: &Scheduled,
) -> Result<()> {
    let consumers = listeners.iter().map(|name| &**name).chain(to_broker.then_some(BROKER));
    let (start, time) = match *due {
        Due::After(delay) => ("{now}", micros(delay)),
        Due::At(time) => ("0", time.0.max(0)),
    };
    let insert = sql("INSERT INTO {scheduled} ({columns}, consumers, due_at)
        VALUES ({values}, :consumers, {start} + :time)")
    .piece("columns", insert::MESSAGE_COLUMNS)
    .piece("start", start)
    .bind("consumers", serde_json::Value::from_iter(consumers).to_string())
    .bind("time", time);
    let values = insert::message(&message.topic, message, &message.payload);
    store.execute_on(connection, &insert::with_values(insert, values)).await?;
    Ok(())
}

pub async fn cancel<DB: Dialect>(
    store: &SqlStore<DB>,
    connection: &mut DB::Connection,
    id: Uuid,
) -> Result<bool> {
    let delete = sql("DELETE FROM {scheduled} WHERE id = :id").bind("id", id);
    Ok(store.execute_on(connection, &delete).await? == 1)
}

pub async fn promote_due<DB: Dialect>(store: &SqlStore<DB>, limit: Limit) -> Result<Promotion> {
    let first = sql("SELECT r.due_at - {now} FROM {scheduled} r ORDER BY r.due_at LIMIT 1");
    let first = store.query(Purpose::Read, first).await?;
    let first = first.first().map(|record| record.int::<i64>(0)).transpose()?;
    let first_due_in = first.map(|wait| Duration::from_micros(wait.max(0).cast_unsigned()));
    let messages = match first_due_in {
        Some(Duration::ZERO) => promote(store, limit).await?,
        _ => 0,
    };
    Ok(Promotion { messages, first_due_in })
}

async fn promote<DB: Dialect>(store: &SqlStore<DB>, limit: Limit) -> Result<usize> {
    let due = sql("SELECT r.id, {size} FROM {scheduled} r {by_time} WHERE r.due_at <= {now}
        ORDER BY r.due_at, r.id LIMIT :rows {lock_or_skip}");
    let mut session = store.session(Purpose::Write).await?;
    let due = session.fetch(due.bind("rows", limit.rows)).await?;
    let due = due.iter().map(|record| Ok((record.id(0)?, record.int(1)?)));
    let mut due: Vec<(Uuid, usize)> = due.collect::<Result<_>>()?;
    read::cut(&mut due, limit, |&(_, size)| size);

    let mut rows = BTreeMap::new();
    for some in due.chunks(LIST_MAX) {
        let named = |template| with_ids(template, "{scheduled}", some.iter().map(|it| it.0));
        let fetch = "SELECT {columns}, '', r.topic, r.consumers FROM {with_ids} WHERE {has_id}";
        for record in session.fetch(with_unqueued_columns(named(fetch), "0", "NULL")).await? {
            let row = record.row(&record.topic(AFTER_MESSAGE)?, Table::Outbox)?;
            let consumers: Vec<String> = record.json(AFTER_MESSAGE + 2)?;
            rows.insert(row.message.id, (row, consumers));
        }
        session.execute(named("{delete_r} FROM {with_ids} WHERE {has_id}")).await?;
    }

    let mut copies = Vec::new();
    for (row, consumers) in due.iter().filter_map(|(id, _)| rows.get(id)) {
        copies.extend(consumers.iter().map(|consumer| Addressed {
            further: vec![row.defect.as_deref().into()],
            ..Addressed::new(consumer, &row.message)
        }));
    }
    let connection = &mut session.link.connection;
    let all = copies.len();
    let copies = ids::without_repeats(store, connection, copies).await?;
    if let repeats @ 1.. = all - copies.len() {
        tracing::warn!(repeats, "dropped scheduled messages whose ids their listeners had seen");
    }
    insert::addressed(store, connection, ", defect", copies).await?;
    session.commit().await?;
    Ok(due.len())
}
