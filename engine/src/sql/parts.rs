//! Local payloads that are too large for one request.
//!
//! MariaDB can neither take nor put together a value over its `max_allowed_packet`. So the message's
//! row holds the first part, and a table of its own holds the rest. A payload in a local row that is
//! exactly one part long always has a further part, which may be empty.

use super::decode::Record;
use super::dialect::Purpose;
use super::statement::{Statement, Value, sql};
use super::{Dialect, Result, SqlStore};
use crate::Envelope;
use crate::store::{StoreError, StoreErrorKind, Topic};

/// What goes in the message's own row, and the rest if there are to be further parts.
pub fn split<DB: Dialect>(payload: &[u8]) -> (&[u8], Option<&[u8]>) {
    match DB::PART_BYTES.and_then(|bytes| payload.split_at_checked(bytes)) {
        Some((first, rest)) => (first, Some(rest)),
        None => (payload, None),
    }
}

/// Stores the rest of `message`, whose row must be the only one of the last insert.
pub async fn append<DB: Dialect>(
    store: &SqlStore<DB>,
    connection: &mut DB::Connection,
    message: &Envelope,
    rest: &[u8],
) -> sqlx::Result<()> {
    let (mut rest, mut place) = (Some(rest), 0_usize);
    while let Some((part, after)) = rest.map(split::<DB>) {
        (rest, place) = (after, place + 1);
        let insert = sql("INSERT INTO {parts} (sequence, id, place, part)
            VALUES (LAST_INSERT_ID(), :id, :place, :part)");
        let insert = insert.bind("id", message.id).bind("place", place);
        store.execute_on(connection, &insert.bind("part", Value::Bytes(part))).await?;
    }
    Ok(())
}

/// Makes whole a message that was read from its row. Call it with no session in hand.
pub async fn complete<DB: Dialect>(
    store: &SqlStore<DB>,
    topic: &Topic,
    sequence: i64,
    message: &mut Envelope,
) -> Result<()> {
    match query_for_rest::<DB>(topic, sequence, message) {
        Some(query) => join(message, store.query(Purpose::Read, query).await?),
        None => Ok(()),
    }
}

/// The query for a message's further parts, if it has any.
pub fn query_for_rest<DB: Dialect>(
    topic: &Topic,
    sequence: i64,
    message: &Envelope,
) -> Option<Statement<'static>> {
    let has_rest = topic.consumer.is_some() && DB::PART_BYTES == Some(message.payload.len());
    let query = "SELECT part FROM {parts} WHERE {of_row} ORDER BY place";
    has_rest.then(|| of_row(sql(query), sequence, message.id))
}

/// Appends what that query found.
pub fn join<DB: Dialect>(message: &mut Envelope, parts: Vec<Record<DB>>) -> Result<()> {
    if parts.is_empty() {
        let cause = "a large message was deleted while it was being read";
        return Err(StoreError::new(StoreErrorKind::Conflict, cause));
    }
    let mut payload = message.payload.to_vec();
    for part in parts {
        payload.extend_from_slice(part.bytes(0)?.unwrap_or_default());
    }
    message.payload = payload.into();
    Ok(())
}

/// Deletes the parts of messages that have gone, so that deleting a row need not look for any.
pub async fn purge<DB: Dialect>(store: &SqlStore<DB>) -> Result<()> {
    if DB::PART_BYTES.is_none() {
        return Ok(());
    }
    // One statement, so that a row on its way from one table to another is seen in one.
    let gone = sql("SELECT p.sequence, p.id FROM {parts} p WHERE p.place = 1
        AND NOT EXISTS (SELECT 1 FROM {outbox} r WHERE r.sequence = p.sequence)
        AND NOT EXISTS (SELECT 1 FROM {parked} r WHERE r.sequence = p.sequence)
        AND NOT EXISTS (SELECT 1 FROM {archive} r WHERE r.id = p.id AND r.sequence = p.sequence)");
    for record in store.query(Purpose::Read, gone).await? {
        // A transaction each, so that a call that runs out of time keeps what it has done.
        let mut session = store.session(Purpose::Write).await?;
        let delete = sql("DELETE FROM {parts} WHERE {of_row}");
        session.execute(of_row(delete, record.int(0)?, record.id(1)?)).await?;
        session.commit().await?;
    }
    Ok(())
}

fn of_row(statement: Statement, sequence: i64, id: uuid::Uuid) -> Statement {
    let statement = statement.piece("of_row", "sequence = :sequence AND id = :id");
    statement.bind("sequence", sequence).bind("id", id)
}
