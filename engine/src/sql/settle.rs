//! Deleting and parking rows under a lease. Each statement names its rows by sequence and id.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use serde_json::json;

use super::decode::Record;
use super::dialect::Purpose;
use super::leases::{Lock, lock};
use super::session::Session;
use super::statement::{LIST_MAX, Statement, Value, micros, sql};
use super::{Dialect, Result, SqlStore};
use crate::store::{Change, Confirmed, Fence, Lease, RowId, Table, Topic, Tries};

/// With a reason of 2,000 bytes each, these still fit in one request.
const PARKED_AT_ONCE_MAX: usize = 1000;
const DELETED_AT_ONCE_MAX: usize = 10_000;

/// The delay of a dead row. A waiting row has none.
const FOREVER: i64 = -1;
const NEW_DUE_AT: &str = "CASE WHEN {new_delay} < 0 THEN {never} ELSE {now} + {new_delay} END";
const NEW_DEFECT: &str = "CASE WHEN {new_delay} < 0 THEN NULL ELSE r.defect END";

const MOVE: &str = "
    INSERT INTO {parked} (sequence, id, consumer, topic, lane, message_key, kind, headers, payload,
        enqueued_at, line, defect, due_at, attempts, crashes, reason)
    SELECT r.sequence, r.id, r.consumer, r.topic, r.lane, r.message_key, r.kind, r.headers,
        r.payload, r.enqueued_at, coalesce({line}, {own_line}), {new_defect}, {new_due_at},
        coalesce({new_attempts}, 0), coalesce({new_crashes}, 0), {new_reason}
    FROM {named} WHERE {is_named}";

const UPDATE: &str = "{update_named}";
const CHANGES: &str = "defect = {new_defect}, due_at = {new_due_at}, verdict = NULL,
    attempts = coalesce({new_attempts}, r.attempts), crashes = coalesce({new_crashes}, r.crashes),
    reason = coalesce({new_reason}, r.reason)";

/// A row, and what it is to be parked with. What is `None` stays as it is, except for the delay.
#[derive(Clone, Copy)]
struct Named<'a> {
    lane: u8,
    row: RowId,
    tries: Option<Tries>,
    delay: Option<i64>,
    reason: Option<&'a str>,
}

impl<'a> Named<'a> {
    fn plain(lane: u8, row: RowId) -> Self {
        Self { lane, row, tries: None, delay: None, reason: None }
    }

    /// `None` if the change deletes its row.
    fn to_park(lane: u8, change: &'a Change) -> Option<Self> {
        let (tries, delay, reason) = match change {
            Change::Delivered(_) | Change::Discarded(_) => return None,
            Change::Waiting(row) => return Some(Self::plain(lane, *row)),
            Change::Retry { tries, delay, reason, .. } => (tries, micros(*delay), reason),
            Change::Dead { tries, reason, .. } => (tries, FOREVER, reason),
        };
        let (tries, delay, reason) = (Some(*tries), Some(delay), Some(reason.as_str()));
        Some(Self { lane, row: change.row(), tries, delay, reason })
    }

    fn attempts(&self) -> Option<i64> {
        self.tries.map(|tries| tries.attempts.into())
    }

    fn crashes(&self) -> Option<i64> {
        self.tries.map(|tries| tries.crashes.into())
    }
}

pub async fn remove_if_leased<DB: Dialect>(
    store: &SqlStore<DB>,
    topic: &Topic,
    confirmed: &[Confirmed],
) -> Result<Vec<Fence>> {
    let mut session = store.session(Purpose::Remove).await?;
    let held = remove(&mut session, topic, confirmed).await?;
    session.commit().await?;
    let mut fences = Vec::new();
    for Confirmed { lease, rows } in confirmed {
        let is_held = held.contains(lease);
        if is_held && DB::HAS_FLOORS {
            let sequences: Vec<_> = rows.iter().map(|row| row.sequence).collect();
            store.shared.floors.removed(topic, lease.lane, &sequences);
        }
        fences.push(if is_held { Fence::Held } else { Fence::Lost });
    }
    Ok(fences)
}

/// Returns the leases that hold.
async fn remove<DB: Dialect>(
    session: &mut Session<DB>,
    topic: &Topic,
    confirmed: &[Confirmed],
) -> Result<Vec<Lease>> {
    let rows_under = |leases: &[Lease]| {
        let mut rows = Vec::with_capacity(confirmed.iter().map(|some| some.rows.len()).sum());
        for some in confirmed.iter().filter(|some| leases.contains(&some.lease)) {
            rows.extend(some.rows.iter().map(|&row| Named::plain(some.lease.lane, row)));
        }
        in_order(rows, Table::Outbox)
    };
    // Of two leases on one lane, only the later can hold.
    let mut leases: Vec<_> = confirmed.iter().map(|some| some.lease).collect();
    leases.sort_by_key(|lease| (lease.lane, Reverse(lease.epoch)));
    leases.dedup_by_key(|lease| lease.lane);

    // With arrays there may be no transaction, so the fence must be in the statement that deletes.
    let rows = if DB::HAS_ARRAYS { rows_under(&leases) } else { Vec::new() };
    if rows.is_empty() {
        let current = lock(session, topic, &leases, Lock::Shared).await?;
        leases.retain(|lease| current.contains_key(&lease.lane));
        delete(session, topic, Table::Outbox, &rows_under(&leases)).await?;
        return Ok(leases);
    }
    let remove = naming::<DB>("{remove_if_leased}", topic, Table::Outbox, &rows)
        .bind("leased", Value::list(leases.iter().map(|lease| lease.lane)))
        .bind("epochs", Value::list(leases.iter().map(|lease| lease.epoch.cast_signed())));
    let lease = |record: &Record<DB>| Ok(Lease { lane: record.int(0)?, epoch: record.int(1)? });
    session.fetch(remove).await?.iter().map(lease).collect()
}

pub async fn revise_if_leased<DB: Dialect>(
    store: &SqlStore<DB>,
    topic: &Topic,
    lease: Lease,
    changes: &[Change],
) -> Result<Fence> {
    let mut session = store.session(Purpose::Write).await?;
    if lock(&mut session, topic, &[lease], Lock::Exclusive).await?.is_empty() {
        session.rollback().await?;
        return Ok(Fence::Lost);
    }
    for changes in changes.chunks(PARKED_AT_ONCE_MAX) {
        apply(&mut session, topic, lease.lane, changes).await?;
    }
    session.commit().await?;
    Ok(Fence::Held)
}

/// Applies `changes` to a locked lane, and returns how many rows it deleted from either table.
pub async fn apply<DB: Dialect>(
    session: &mut Session<DB>,
    topic: &Topic,
    lane: u8,
    changes: &[Change],
) -> Result<u64> {
    let (mut to_park, mut to_delete) = (Vec::new(), Vec::new());
    for change in changes {
        match Named::to_park(lane, change) {
            Some(named) => to_park.push(named),
            None => to_delete.push(Named::plain(lane, change.row())),
        }
    }
    let moved = in_order(to_park.clone(), Table::Outbox);
    let updated = in_order(to_park.clone(), Table::Parked);
    for (template, table, rows) in
        [(MOVE, Table::Outbox, &moved), (UPDATE, Table::Parked, &updated)]
    {
        if !rows.is_empty() {
            let park = naming::<DB>(template, topic, table, rows).piece("changes", CHANGES);
            let park = park.piece("new_due_at", NEW_DUE_AT).piece("new_defect", NEW_DEFECT);
            session.execute(park).await?;
        }
    }

    // A line gets a waiting row at its head in two ways: one is added, or the head is deleted.
    let ended = in_order(to_delete.clone(), Table::Parked);
    to_park.retain(|named| named.delay.is_none());
    to_park.iter_mut().for_each(|named| named.row.table = Table::Parked);
    let unsettled = in_order([&*to_park, &*ended].concat(), Table::Parked);
    let lines = lines(session, topic, &unsettled).await?;

    let leaving = in_order([moved, to_delete].concat(), Table::Outbox);
    let deleted = delete(session, topic, Table::Outbox, &leaving).await?
        + delete(session, topic, Table::Parked, &ended).await?;
    make_heads_due(session, lane, &lines).await?;
    Ok(deleted)
}

async fn delete<DB: Dialect>(
    session: &mut Session<DB>,
    topic: &Topic,
    table: Table,
    rows: &[Named<'_>],
) -> Result<u64> {
    let mut deleted = 0;
    for rows in rows.chunks(DELETED_AT_ONCE_MAX) {
        deleted += session.execute(naming::<DB>("{delete_named}", topic, table, rows)).await?;
    }
    Ok(deleted)
}

async fn lines<DB: Dialect>(
    session: &mut Session<DB>,
    topic: &Topic,
    rows: &[Named<'_>],
) -> Result<BTreeSet<String>> {
    if rows.is_empty() {
        return Ok(BTreeSet::new());
    }
    let select = "SELECT r.line FROM {named} WHERE {is_named}";
    let records = session.fetch(naming::<DB>(select, topic, Table::Parked, rows)).await?;
    records.iter().filter_map(|record| record.text(0).transpose()).collect()
}

async fn make_heads_due<DB: Dialect>(
    session: &mut Session<DB>,
    lane: u8,
    lines: &BTreeSet<String>,
) -> Result<()> {
    for lines in Vec::from_iter(lines.iter().map(String::as_str)).chunks(LIST_MAX) {
        let select = sql("SELECT ({first_of_line} j.value {in_line_order}) FROM {each}");
        let records = session.fetch(select.bind("list", Value::table::<DB>(lines))).await?;
        let heads = records.iter().filter_map(|record| record.maybe_int(0).transpose());
        let heads = heads.collect::<Result<Vec<_>>>()?;
        if !heads.is_empty() {
            let update = sql("UPDATE {parked} AS r {by_primary} SET due_at = {now}
                WHERE {is_among_parked} AND r.due_at IS NULL");
            let update = update.bind("lane", lane).bind("sequences", Value::list(heads));
            session.execute(update).await?;
        }
    }
    Ok(())
}

/// The rows that are named in `table`, each once, by sequence.
fn in_order(mut rows: Vec<Named>, table: Table) -> Vec<Named> {
    rows.retain(|named| named.row.table == table);
    rows.sort_by_key(|named| named.row.sequence);
    rows.dedup_by_key(|named| (named.lane, named.row));
    rows
}

/// Binds what the dialect's pieces for named rows need.
fn naming<'a, DB: Dialect>(
    template: &'static str,
    topic: &'a Topic,
    table: Table,
    rows: &[Named<'a>],
) -> Statement<'a> {
    let name = match table {
        Table::Outbox => "{outbox}",
        Table::Parked => "{parked}",
    };
    let mut statement = sql(template).of(topic).piece("table", name);
    let parks = matches!(template, MOVE | UPDATE);
    if !DB::HAS_ARRAYS {
        let tuple = |named: &Named| {
            let Named { lane, row: RowId { sequence, message, .. }, delay, reason, .. } = *named;
            match parks {
                true => json!([
                    lane,
                    sequence,
                    message,
                    named.attempts(),
                    named.crashes(),
                    delay,
                    reason
                ])
                .to_string(),
                false => format!("[{lane},{sequence},\"{message}\"]"),
            }
        };
        let tuples: Vec<_> = rows.iter().map(tuple).collect();
        let statement =
            statement.piece("new_columns", if parks { "{parking_columns}" } else { "" });
        return statement.bind("named", Value::Json(format!("[{}]", tuples.join(","))));
    }
    // One lane's outbox rows come from one read, so they lie close together in the index.
    let mut lanes = rows.len();
    if table == Table::Outbox && rows.windows(2).all(|pair| pair[0].lane == pair[1].lane) {
        (statement, lanes) = (statement.piece("is_named", "{is_named_in_range}"), 1);
    }
    let column = |value: fn(&Named<'a>) -> Value<'a>| Value::list(rows.iter().map(value));
    statement = statement
        .bind("lanes", Value::list(rows.iter().take(lanes).map(|named| named.lane)))
        .bind("sequences", column(|named| named.row.sequence.into()))
        .bind("ids", column(|named| named.row.message.into()));
    if !parks {
        return statement;
    }
    statement
        .bind("attempts", column(|named| named.attempts().into()))
        .bind("crashes", column(|named| named.crashes().into()))
        .bind("delays", column(|named| named.delay.into()))
        .bind("reasons", column(|named| named.reason.into()))
}
