//! Recording that a consumer has seen an id.

use std::collections::{BTreeMap, BTreeSet};

use sqlx::Connection;
use uuid::Uuid;

use super::insert::{self, Addressed};
use super::named::with_ids;
use super::statement::{Statement, Value};
use super::{Dialect, Result, SqlStore};
use crate::store::{StoreError, StoreErrorKind};

#[derive(Clone, Copy)]
pub struct Sighted<'a> {
    pub consumer: &'a str,
    pub id: Uuid,
    /// When its retention starts, if not now. All of one call have one, or none has.
    pub stamp: Option<i64>,
}

impl<'a> Sighted<'a> {
    fn key(&self) -> (Uuid, &'a str) {
        (self.id, self.consumer)
    }
}

/// Refuses a connection on which an id would be committed without its effect.
pub async fn require_transaction<DB: Dialect>(
    connection: &mut DB::Connection,
    what: &str,
) -> Result<()> {
    // SQLite's thread rolls back a dropped transaction later, and only then counts it as ended.
    if DB::HAS_ONE_WRITER {
        connection.ping().await?;
    }
    if connection.is_in_transaction() {
        return Ok(());
    }
    let cause =
        format!("{what} can only be recorded in a transaction; open one with sqlx's `begin`");
    Err(StoreError::new(StoreErrorKind::Refused, cause))
}

/// Records `ids`, and says of each whether it is new. It waits for any open transaction that has
/// recorded one of them.
pub async fn record<DB: Dialect>(
    store: &SqlStore<DB>,
    connection: &mut DB::Connection,
    ids: &[Sighted<'_>],
) -> Result<Vec<bool>> {
    // In one order, so that two overlapping batches wait for each other and do not deadlock.
    let distinct = BTreeMap::from_iter(ids.iter().map(|&it| (it.key(), it)));
    let mut new = BTreeSet::new();
    for some in Vec::from_iter(distinct.into_values()).chunks(insert::ROWS_MAX) {
        let recorded = match DB::HAS_RETURNING {
            true => insert_returning(store, connection, some).await?,
            false => insert_or_find_known(store, connection, some).await?,
        };
        new.extend(recorded.iter().map(Sighted::key));
    }
    Ok(ids.iter().map(|it| new.remove(&it.key())).collect())
}

/// Records the ids of the local rows among `rows`, and drops those that were known.
pub async fn without_repeats<'a, DB: Dialect>(
    store: &SqlStore<DB>,
    connection: &mut DB::Connection,
    mut rows: Vec<Addressed<'a>>,
) -> Result<Vec<Addressed<'a>>> {
    let sighted = |row: &Addressed<'a>| {
        let Addressed { consumer, message, .. } = *row;
        (!consumer.is_empty()).then_some(Sighted { consumer, id: message.id, stamp: None })
    };
    let ids: Vec<_> = rows.iter().filter_map(sighted).collect();
    let mut are_new = record(store, connection, &ids).await?.into_iter();
    rows.retain(|row| row.consumer.is_empty() || are_new.next() == Some(true));
    Ok(rows)
}

fn statement<'a, DB: Dialect>(ids: &[Sighted<'a>]) -> Statement<'a> {
    let columns = match ids.iter().any(|it| it.stamp.is_some()) {
        true => "id, consumer, stamped_at",
        false => "id, consumer",
    };
    let row = |it: &Sighted<'a>| {
        [it.id.into(), it.consumer.into()].into_iter().chain(it.stamp.map(Value::from)).collect()
    };
    insert::statement::<DB>("{inbox}", columns, ids.iter().map(row).collect())
}

async fn insert_returning<'a, DB: Dialect>(
    store: &SqlStore<DB>,
    connection: &mut DB::Connection,
    ids: &[Sighted<'a>],
) -> Result<Vec<Sighted<'a>>> {
    let insert = statement::<DB>(ids).piece("then", "{or_keep} RETURNING id, consumer");
    let records = store.fetch_on(connection, &insert).await?;
    if records.len() == ids.len() {
        return Ok(ids.to_vec());
    }
    let pairs = records.iter().map(|record| Ok((record.id(0)?, record.bytes(1)?)));
    let new = pairs.collect::<Result<BTreeSet<_>>>()?;
    Ok(ids
        .iter()
        .filter(|it| new.contains(&(it.id, Some(it.consumer.as_bytes()))))
        .copied()
        .collect())
}

/// MySQL cannot say which rows a lenient insert passed over. A plain one that fails leaves the
/// transaction as it was, so it is tried again without the ids that are known.
async fn insert_or_find_known<'a, DB: Dialect>(
    store: &SqlStore<DB>,
    connection: &mut DB::Connection,
    ids: &[Sighted<'a>],
) -> Result<Vec<Sighted<'a>>> {
    if insert_all_or_none(store, connection, ids).await? {
        return Ok(ids.to_vec());
    }
    if ids.len() == 1 {
        return Ok(Vec::new());
    }
    // The first read may show an id that is yet to be rolled back, so the second waits to be sure.
    // On its own it would also lock the gap of each id that is missing.
    let seemingly_known = find(store, connection, ids, "").await?;
    let known = find(store, connection, &seemingly_known, "{lock_shared}").await?;
    let known = BTreeSet::from_iter(known.iter().map(Sighted::key));
    let rest = Vec::from_iter(ids.iter().filter(|it| !known.contains(&it.key())).copied());

    // Ids that are newer than the caller's snapshot only show as smaller parts fail.
    let (mut new, mut parts) = (Vec::new(), Vec::from_iter(rest.chunks(ids.len())));
    while let Some(part) = parts.pop() {
        if insert_all_or_none(store, connection, part).await? {
            new.extend(part);
        } else if part.len() > 1 {
            parts.extend(part.chunks(part.len().isqrt()).rev());
        }
    }
    Ok(new)
}

async fn insert_all_or_none<DB: Dialect>(
    store: &SqlStore<DB>,
    connection: &mut DB::Connection,
    ids: &[Sighted<'_>],
) -> Result<bool> {
    match store.execute_on(connection, &statement::<DB>(ids)).await {
        Ok(_) => Ok(true),
        Err(sqlx::Error::Database(error)) if error.is_unique_violation() => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// Those of `ids` that a read finds, which ends with `locking`.
async fn find<'a, DB: Dialect>(
    store: &SqlStore<DB>,
    connection: &mut DB::Connection,
    ids: &[Sighted<'a>],
    locking: &'static str,
) -> Result<Vec<Sighted<'a>>> {
    let mut found = Vec::new();
    for consumer in BTreeSet::from_iter(ids.iter().map(|it| it.consumer)) {
        let own = ids.iter().filter(|it| it.consumer == consumer).map(|it| it.id);
        // A subquery, since MySQL refuses to lock in a join with a table function.
        let read = "SELECT (SELECT r.id FROM {table} r {by_primary}
            WHERE r.id = CONVERT(j.value USING ascii) AND r.consumer = :consumer {then}) FROM {each}";
        let read = with_ids(read, "{inbox}", own).bind("consumer", consumer).piece("then", locking);
        for record in store.fetch_on(connection, &read).await? {
            found.extend(record.maybe_id(0)?.map(|id| Sighted { consumer, id, stamp: None }));
        }
    }
    Ok(found)
}
