//! Delivered messages that are kept for a time.

use std::time::Duration;

use uuid::Uuid;

use super::decode::{AFTER_MESSAGE, with_unqueued_columns};
use super::dialect::Purpose;
use super::named::{Named, giving, in_order, with_ids};
use super::session::Session;
use super::statement::{LIST_MAX, micros, sql};
use super::{Dialect, Result, SqlStore, parts};
use crate::Timestamp;
use crate::broker::Position;
use crate::store::{Archived, Row, RowId, Table, Topic};

/// A failover can give a message's sequence to another copy of it, and that must not stall a lane.
const COPY: &str = "
    INSERT INTO {archive} (sequence, id, consumer, topic, message_key, kind, headers, payload,
        enqueued_at, delivered_at, broker_partition, broker_offset, expires_at)
    SELECT r.sequence, r.id, r.consumer, r.topic, r.message_key, r.kind, r.headers, r.payload,
        r.enqueued_at, {now}, {given_0}, {given_1}, {now} + {given_2}
    FROM {named} WHERE {is_named} {or_keep}";

pub fn to_copy<'a>(lane: u8, row: RowId, at: Option<Position>, retention: Duration) -> Named<'a> {
    let (partition, offset) = at.map(|at| (at.partition.into(), at.offset)).unzip();
    Named { numbers: [partition, offset, Some(micros(retention))], ..Named::plain(lane, row) }
}

pub async fn copy<DB: Dialect>(
    session: &mut Session<DB>,
    topic: &Topic,
    rows: &[Named<'_>],
) -> Result<()> {
    for table in [Table::Outbox, Table::Parked] {
        let rows = in_order(rows.iter().copied(), table);
        if !rows.is_empty() {
            let copy = giving::<DB>(COPY, topic, table, &rows);
            session.execute(copy.piece("any_column", "expires_at")).await?;
        }
    }
    Ok(())
}

pub async fn find<DB: Dialect>(store: &SqlStore<DB>, id: Uuid) -> Result<Vec<Archived>> {
    let find = sql("SELECT {columns}, r.consumer, r.topic, r.delivered_at, r.broker_partition,
        r.broker_offset FROM {archive} r WHERE r.id = :id ORDER BY r.sequence");
    let find = with_unqueued_columns(find.bind("id", id), "r.sequence", "r.enqueued_at");
    let mut copies = Vec::new();
    for record in store.query(Purpose::Inspect, find).await? {
        let topic = record.topic(AFTER_MESSAGE)?;
        let Row { sequence, mut message, .. } = record.row(&topic, Table::Outbox)?;
        parts::complete(store, &topic, sequence, &mut message).await?;
        let delivered_at = Timestamp(record.int(AFTER_MESSAGE + 2)?);
        let position = match record.maybe_int(AFTER_MESSAGE + 4)? {
            Some(offset) => Some(Position { partition: record.int(AFTER_MESSAGE + 3)?, offset }),
            None => None,
        };
        copies.push(Archived { topic, message, delivered_at, position });
    }
    Ok(copies)
}

pub async fn purge<DB: Dialect>(store: &SqlStore<DB>, at_most: usize) -> Result<usize> {
    let expired =
        sql("SELECT id FROM {archive} WHERE expires_at <= {now} ORDER BY expires_at LIMIT :rows");
    let expired = store.query(Purpose::Read, expired.bind("rows", at_most)).await?;
    // A transaction each, so that a call that runs out of time keeps what it has done.
    for some in expired.chunks(LIST_MAX) {
        let ids = some.iter().map(|record| record.id(0)).collect::<Result<Vec<_>>>()?;
        // The sum keeps the planner from searching by that condition.
        let delete = "{delete_r} FROM {with_ids} WHERE {has_id} AND r.expires_at + 0 <= {now}";
        let mut session = store.session(Purpose::Write).await?;
        session.execute(with_ids(delete, "{archive}", ids)).await?;
        session.commit().await?;
    }
    Ok(expired.len())
}
