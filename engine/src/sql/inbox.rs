//! The ids that a consumer has seen, and the local topics that its new messages join.

use std::collections::BTreeSet;
use std::time::Duration;

use uuid::Uuid;

use super::decode::number;
use super::dialect::Purpose;
use super::session::Session;
use super::statement::{LIST_MAX, Value, sql};
use super::{Dialect, Result, SqlStore, insert, parts};
use crate::store::{Admission, Arrival, StoreError, StoreErrorKind, Topic};

/// How often to start again because another intake recorded one of the ids first.
const RACES_MAX: usize = 8;

pub async fn admit<DB: Dialect>(
    store: &SqlStore<DB>,
    topic: &Topic,
    arrivals: &[Arrival],
) -> Result<Vec<Admission>> {
    for _ in 0..RACES_MAX {
        let mut session = store.session(Purpose::Write).await?;
        let now = number(&session.fetch(sql("SELECT {now}")).await?)?;
        let Some(new) = record_new_ids(&mut session, topic, arrivals, now).await? else {
            session.rollback().await?;
            continue;
        };
        let admissions = append(&mut session, topic, arrivals, &new, now).await?;
        session.commit().await?;
        return Ok(admissions);
    }
    Err(StoreError::new(StoreErrorKind::Conflict, "others keep recording the same message ids"))
}

/// Returns the ids that it recorded, or `None` if one turned out to be known after all.
///
/// The insert is a plain one, since MySQL cannot say which rows a lenient one passed over.
async fn record_new_ids<DB: Dialect>(
    session: &mut Session<DB>,
    topic: &Topic,
    arrivals: &[Arrival],
    now: i64,
) -> Result<Option<BTreeSet<Uuid>>> {
    let mut new: BTreeSet<_> = arrivals.iter().map(|arrival| arrival.message.id).collect();
    for some in arrivals.chunks(LIST_MAX) {
        let known = sql("SELECT r.id FROM {inbox} r {by_primary}
            WHERE r.consumer = :consumer AND r.id IN (:ids)")
        .of(topic)
        .bind("ids", Value::list(some.iter().map(|arrival| arrival.message.id)));
        for record in session.fetch(known).await? {
            new.remove(&record.id(0)?);
        }
    }

    let all = arrivals.iter().map(|arrival| &arrival.message);
    let mut messages: Vec<_> = all.filter(|message| new.contains(&message.id)).collect();
    // In one order, so that two overlapping batches wait for each other and do not deadlock.
    messages.sort_by_key(|message| message.id);
    let rows = messages.iter().map(|message| {
        let stamp = message.enqueued_at.map_or(now, |sent| sent.0.max(now));
        vec![message.id.into(), Value::consumer(topic), stamp.into()]
    });
    let (store, connection) = (&session.store, &mut session.link.connection);
    match insert::rows(store, connection, "{inbox}", "id, consumer, stamped_at", rows.collect())
        .await
    {
        Ok(()) => Ok(Some(new)),
        Err(sqlx::Error::Database(error)) if error.is_unique_violation() => Ok(None),
        Err(error) => Err(error.into()),
    }
}

async fn append<DB: Dialect>(
    session: &mut Session<DB>,
    topic: &Topic,
    arrivals: &[Arrival],
    new: &BTreeSet<Uuid>,
    now: i64,
) -> Result<Vec<Admission>> {
    // Only now: a purge that removed one of the ids has raised it in the same transaction.
    let horizon = sql("SELECT max(purged_up_to) FROM {horizons} WHERE consumer = :consumer");
    let horizon = session.fetch(horizon.of(topic)).await?;
    let horizon = horizon.first().map(|record| record.maybe_int(0)).transpose()?.flatten();

    let (mut admissions, mut rows) = (Vec::new(), Vec::new());
    for Arrival { message, defect } in arrivals {
        if !new.contains(&message.id) {
            admissions.push(Admission::Repeat);
            continue;
        }
        let sent = message.enqueued_at.map(|sent| sent.0);
        let (admission, defect) = match sent.is_some() && sent <= horizon {
            true => (Admission::TooOld, Some(Arrival::TOO_OLD)),
            false => (Admission::New, defect.as_deref()),
        };
        admissions.push(admission);
        let (payload, rest) = parts::split::<DB>(&message.payload);
        let mut row = insert::message(&topic.name, message, payload);
        row.extend([Value::consumer(topic), sent.unwrap_or(now).into(), defect.into()]);
        match rest {
            None => rows.push(row),
            Some(rest) => {
                insert_local(session, std::mem::take(&mut rows)).await?;
                insert_local(session, vec![row]).await?;
                parts::append(session, message, rest).await?;
            }
        }
    }
    insert_local(session, rows).await?;
    Ok(admissions)
}

async fn insert_local<DB: Dialect>(
    session: &mut Session<DB>,
    rows: Vec<Vec<Value<'_>>>,
) -> Result<()> {
    let columns = format!("{}, consumer, enqueued_at, defect", insert::MESSAGE_COLUMNS);
    Ok(insert::rows(&session.store, &mut session.link.connection, "{outbox}", &columns, rows)
        .await?)
}

pub async fn backlog<DB: Dialect>(
    store: &SqlStore<DB>,
    topic: &Topic,
    at_most: usize,
) -> Result<usize> {
    let count = sql("SELECT count(*)
        FROM (SELECT 1 AS one FROM {outbox} r {by_lane} WHERE {of_topic} LIMIT :rows) c");
    number(&store.query(Purpose::Read, count.of(topic).bind("rows", at_most)).await?)
}

pub async fn purge_ids<DB: Dialect>(
    store: &SqlStore<DB>,
    consumer: &str,
    retention: Duration,
    at_most: usize,
) -> Result<usize> {
    let of_consumer = |template| sql(template).bind("consumer", consumer);
    let create = of_consumer("INSERT INTO {horizons} (consumer) VALUES (:consumer) {or_keep}");
    // Purgers take turns, or each would choose the same ids.
    let wait = of_consumer("SELECT 1 FROM {horizons} WHERE consumer = :consumer {lock}");
    let expired = of_consumer(
        "SELECT id, stamped_at FROM {inbox}
        WHERE consumer = :consumer AND stamped_at >= 0 AND stamped_at < {now} - :retention
        ORDER BY stamped_at LIMIT :rows",
    );

    let mut session = store.session(Purpose::Write).await?;
    session.execute(create.piece("any_column", "consumer")).await?;
    session.fetch(wait).await?;
    let expired = session.fetch(expired.bind("retention", retention).bind("rows", at_most)).await?;
    for some in expired.chunks(LIST_MAX) {
        let ids = some.iter().map(|record| record.id(0)).collect::<Result<Vec<_>>>()?;
        let delete = of_consumer(
            "{delete_r} FROM {inbox} AS r {by_primary}
            WHERE r.consumer = :consumer AND r.id IN (:ids)",
        );
        session.execute(delete.bind("ids", Value::list(ids))).await?;
    }
    if let Some(latest) = expired.last() {
        let raise = of_consumer(
            "UPDATE {horizons} SET purged_up_to = :stamp
            WHERE consumer = :consumer AND coalesce(purged_up_to, -1) < :stamp",
        );
        session.execute(raise.bind("stamp", latest.int::<i64>(1)?)).await?;
    }
    session.commit().await?;
    parts::purge(store).await?;
    Ok(expired.len())
}
