//! The ids that a consumer has seen, and the local topics that its new messages join.

use std::time::Duration;

use super::decode::number;
use super::dialect::Purpose;
use super::ids::{self, Sighted};
use super::insert::{self, Addressed};
use super::named::with_ids;
use super::statement::{LIST_MAX, sql};
use super::{Dialect, Result, SqlStore, parts};
use crate::store::{Admission, Arrival, Topic};

pub async fn admit<DB: Dialect>(
    store: &SqlStore<DB>,
    topic: &Topic,
    arrivals: &[Arrival],
) -> Result<Vec<Admission>> {
    let consumer = topic.consumer.as_deref().unwrap_or_default();
    let mut session = store.session(Purpose::Write).await?;
    let now: i64 = number(&session.fetch(sql("SELECT {now}")).await?)?;
    let sighted = |Arrival { message, .. }: &Arrival| {
        let stamp = message.enqueued_at.map_or(now, |sent| sent.0.max(now));
        Sighted { consumer, id: message.id, stamp: Some(stamp) }
    };
    let ids: Vec<_> = arrivals.iter().map(sighted).collect();
    let are_new = ids::record(store, &mut session.link.connection, &ids).await?;

    // Only now: a purge that removed one of the ids has raised it in the same transaction.
    let horizon = sql("SELECT max(purged_up_to) FROM {horizons} WHERE consumer = :consumer");
    let horizon = session.fetch(horizon.of(topic)).await?;
    let horizon = horizon.first().map(|record| record.maybe_int(0)).transpose()?.flatten();

    let (mut admissions, mut rows) = (Vec::new(), Vec::new());
    for (Arrival { message, defect }, is_new) in arrivals.iter().zip(are_new) {
        if !is_new {
            admissions.push(Admission::Repeat);
            continue;
        }
        let sent = message.enqueued_at.map(|sent| sent.0);
        let (admission, defect) = match sent.is_some() && sent <= horizon {
            true => (Admission::TooOld, Some(Arrival::TOO_OLD)),
            false => (Admission::New, defect.as_deref()),
        };
        admissions.push(admission);
        let further = vec![sent.unwrap_or(now).into(), defect.into()];
        rows.push(Addressed { consumer, topic: &topic.name, message, further });
    }
    insert::addressed(store, &mut session.link.connection, ", enqueued_at, defect", rows).await?;
    session.commit().await?;
    Ok(admissions)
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
        let delete = "{delete_r} FROM {with_ids} WHERE {has_id} AND r.consumer = :consumer";
        session.execute(with_ids(delete, "{inbox}", ids).bind("consumer", consumer)).await?;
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
