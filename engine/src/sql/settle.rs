//! Deleting, archiving and parking rows under a lease. Each statement names its rows by sequence and id.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::decode::Record;
use super::dialect::Purpose;
use super::leases::{Lock, lock};
use super::named::{Named, giving, in_order, naming};
use super::session::Session;
use super::statement::{LIST_MAX, Value, micros, sql};
use super::{Dialect, Result, SqlStore, archive};
use crate::store::{Change, Confirmed, Fence, Lease, RowId, Table, Topic, Tries};

/// With a reason of 2,000 bytes each, these still fit in one request.
const PARKED_AT_ONCE_MAX: usize = 1000;
const DELETED_AT_ONCE_MAX: usize = 10_000;

/// The delay of a dead row. A waiting row has none.
const FOREVER: i64 = -1;

const MOVE: &str = "
    INSERT INTO {parked} (sequence, id, consumer, topic, lane, message_key, kind, headers, payload,
        enqueued_at, line, defect, due_at, attempts, crashes, reason)
    SELECT r.sequence, r.id, r.consumer, r.topic, r.lane, r.message_key, r.kind, r.headers,
        r.payload, r.enqueued_at, coalesce({line}, {own_line}), {new_defect}, {new_due_at},
        coalesce({new_attempts}, 0), coalesce({new_crashes}, 0), {new_reason}
    FROM {named} WHERE {is_named}";

const CHANGES: &str = "defect = {new_defect}, due_at = {new_due_at}, verdict = NULL,
    attempts = coalesce({new_attempts}, r.attempts), crashes = coalesce({new_crashes}, r.crashes),
    reason = coalesce({new_reason}, r.reason)";

/// What a row is parked with. A value that is not given stays as it is, except for the delay.
const PARKING: [(&str, &str); 7] = [
    ("new_attempts", "{given_0}"),
    ("new_crashes", "{given_1}"),
    ("new_delay", "{given_2}"),
    ("new_reason", "{given_text}"),
    ("new_due_at", "CASE WHEN {new_delay} < 0 THEN {never} ELSE {now} + {new_delay} END"),
    ("new_defect", "CASE WHEN {new_delay} < 0 THEN NULL ELSE r.defect END"),
    ("changes", CHANGES),
];

/// One lane's changes, by the statements that they need.
#[derive(Default)]
struct Sorted<'a> {
    to_park: Vec<Named<'a>>,
    to_archive: Vec<Named<'a>>,
    to_delete: Vec<Named<'a>>,
    /// These two are named as they will be once they are parked.
    waiting: Vec<Named<'a>>,
    leaving_line: Vec<Named<'a>>,
}

impl<'a> Sorted<'a> {
    fn add(&mut self, lane: u8, change: &'a Change) {
        let plain = Named::plain(lane, change.row());
        let once_parked = Named::plain(lane, RowId { table: Table::Parked, ..plain.row });
        let with = |tries: Tries, delay, reason: &'a String| Named {
            numbers: [tries.attempts.into(), tries.crashes.into(), delay].map(Some),
            text: Some(reason),
            ..plain
        };
        match change {
            Change::Delivered(_) | Change::Discarded(_) => self.to_delete.push(plain),
            &Change::Archived { row, position, retention } => {
                self.to_archive.push(archive::to_copy(lane, row, position, retention));
                self.to_delete.push(plain);
            }
            Change::Waiting(_) => {
                self.to_park.push(plain);
                self.waiting.push(once_parked);
            }
            Change::Retry { tries, delay, reason, .. } => {
                self.to_park.push(with(*tries, micros(*delay), reason));
            }
            Change::Dead { tries, reason, holds_key, .. } => {
                self.to_park.push(with(*tries, FOREVER, reason));
                self.leaving_line.extend((!holds_key).then_some(once_parked));
            }
        }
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
    let mut sorted = Sorted::default();
    changes.iter().for_each(|change| sorted.add(lane, change));
    let Sorted { to_park, to_archive, to_delete, waiting, leaving_line } = sorted;

    let moved = in_order(to_park.clone(), Table::Outbox);
    let updated = in_order(to_park, Table::Parked);
    for (template, table, rows) in
        [(MOVE, Table::Outbox, &moved), ("{update_named}", Table::Parked, &updated)]
    {
        if !rows.is_empty() {
            let park = giving::<DB>(template, topic, table, rows);
            let park = PARKING.into_iter().fold(park, |park, (name, text)| park.piece(name, text));
            session.execute(park).await?;
        }
    }
    archive::copy(session, topic, &to_archive).await?;

    // A line gets a waiting row at its head in two ways: one is added, or the head leaves.
    let ended = in_order(to_delete.clone(), Table::Parked);
    let unsettled = in_order([&*waiting, &*ended, &*leaving_line].concat(), Table::Parked);
    let lines = lines(session, topic, &unsettled).await?;
    if !leaving_line.is_empty() {
        let rows = in_order(leaving_line, Table::Parked);
        let leave = naming::<DB>("{update_named}", topic, Table::Parked, &rows);
        session.execute(leave.piece("changes", "line = {own_line}")).await?;
    }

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
