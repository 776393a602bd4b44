//! Recording that a consumer has seen an id.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use super::insert::{self, Addressed};
use super::statement::Value;
use super::{Dialect, Result, SqlStore};

#[derive(Clone, Copy)]
pub struct Sighted<'a> {
    pub consumer: &'a str,
    pub id: Uuid,
    /// When its retention starts, if not now. All of one call have one, or none has.
    pub stamp: Option<i64>,
}

/// Records `ids`, and says of each whether it is new. It waits for any open transaction that has
/// recorded one of them.
pub async fn record<DB: Dialect>(
    store: &SqlStore<DB>,
    connection: &mut DB::Connection,
    ids: &[Sighted<'_>],
) -> Result<Vec<bool>> {
    // In one order, so that two overlapping batches wait for each other and do not deadlock.
    let distinct = BTreeMap::from_iter(ids.iter().map(|&it| ((it.id, it.consumer), it)));
    let mut new = BTreeSet::new();
    for some in Vec::from_iter(distinct.into_values()).chunks(insert::ROWS_MAX) {
        let recorded = match DB::HAS_RETURNING {
            true => insert_returning(store, connection, some).await?,
            false => insert_or_find_known(store, connection, some).await?,
        };
        new.extend(recorded.iter().map(|it| (it.id, it.consumer)));
    }
    Ok(ids.iter().map(|it| new.remove(&(it.id, it.consumer))).collect())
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

fn statement<'a, DB: Dialect>(ids: &[Sighted<'a>]) -> super::statement::Statement<'a> {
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
/// transaction as it was, so its rows are then tried in smaller parts.
async fn insert_or_find_known<'a, DB: Dialect>(
    store: &SqlStore<DB>,
    connection: &mut DB::Connection,
    ids: &[Sighted<'a>],
) -> Result<Vec<Sighted<'a>>> {
    let (mut new, mut parts) = (Vec::new(), vec![ids]);
    while let Some(part) = parts.pop() {
        match store.execute_on(connection, &statement::<DB>(part)).await {
            Ok(_) => new.extend(part),
            Err(sqlx::Error::Database(error)) if error.is_unique_violation() => {
                if part.len() > 1 {
                    parts.extend(part.chunks(part.len().isqrt()).rev());
                }
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(new)
}
