//! Reading a batch, without ever fetching much more than its limit in bytes.

use std::collections::{BTreeMap, BTreeSet};

use super::decode::{Record, with_columns};
use super::dialect::Purpose;
use super::session::Session;
use super::statement::{LIST_MAX, Statement, Value, sql};
use super::{Dialect, Result, SqlStore, packed, parts};
use crate::store::{Limit, Row, RowId, Table, Topic};

pub async fn pending<DB: Dialect>(
    store: &SqlStore<DB>,
    topic: &Topic,
    lanes: &[u8],
    leaving: &[RowId],
    limit: Limit,
) -> Result<Vec<Row>> {
    let lanes = Vec::from_iter(BTreeSet::from_iter(lanes.iter().copied()));
    if lanes.is_empty() {
        return Ok(Vec::new());
    }
    let (basis, floors) = store.shared.floors.of_topic(topic);
    let bound = |read| {
        with_columns(read, Table::Outbox)
            .of(topic)
            .piece("stays", if leaving.is_empty() { "TRUE" } else { "{is_not_leaving}" })
            .bind("sequences", Value::list(leaving.iter().map(|row| row.sequence)))
            .bind("ids", Value::list(leaving.iter().map(|row| row.message)))
            .bind("rows", limit.rows)
            .bind("bytes", limit.bytes.max(1))
            .bind("incarnation", basis.incarnation)
            .bind("floors", Value::list(floors))
    };
    // A backlog is read lane by lane, and only a backlog needs the shortcuts.
    let lone_lane = lanes.first().copied().filter(|_| lanes.len() == 1);
    let small_topics = &store.shared.small_topics;

    let mut session = store.session(Purpose::Read).await?;
    let mut packed = None;
    if let (Some(template), Some(lane)) = (DB::PACKED, lone_lane)
        && small_topics.includes(topic)
    {
        let records = session.fetch(bound(packed::statement(template, lane, limit))).await?;
        packed = records.first().and_then(|record| packed::unpack(record, topic, lane));
    }
    let mut rows = match packed {
        Some(rows) => rows,
        None => {
            let decode = |record: Record<DB>| record.row(topic, Table::Outbox);
            session.fetch_as(bound(DB::pending(&lanes)), decode).await?
        }
    };
    session.commit().await?;
    // Here, since the server would have to sort the payloads along with them.
    rows.sort_by_key(|row| row.sequence);
    let rows = whole_within(store, topic, rows, limit).await?;
    if lone_lane.is_some() && DB::PACKED.is_some() {
        small_topics.note(topic, &rows, limit);
    }
    if let Some(lane) = lone_lane.filter(|_| DB::HAS_FLOORS) {
        let mut sequences: Vec<_> = rows.iter().map(|row| row.sequence).collect();
        let end = sequences.last().copied().unwrap_or(i64::MAX);
        sequences.extend(leaving.iter().map(|row| row.sequence).filter(|&passed| passed < end));
        sequences.sort();
        store.shared.floors.read(basis, topic, lane, &sequences);
    }
    Ok(rows)
}

/// Chooses the rows by their sizes alone, and then fetches those.
pub fn sizes_then_rows<'a>(lanes: &[u8]) -> Statement<'a> {
    let oldest = |place| {
        format!(
            "SELECT * FROM (SELECT r.lane, r.sequence, {{size}} AS size
                FROM {{outbox}} r {{by_lane}} WHERE {{of_topic}} AND r.lane = :lane{place}
                AND {{stays}} ORDER BY r.sequence LIMIT :rows) l{place}"
        )
    };
    let read = sql("SELECT {columns} FROM (
            SELECT c.lane, c.sequence,
                sum(c.size) OVER (ORDER BY c.sequence ROWS UNBOUNDED PRECEDING)
                    - c.size AS bytes_ahead
            FROM ({oldest}) c
        ) w {then_join} {outbox} r {by_primary}
        WHERE w.bytes_ahead < :bytes AND {of_topic}
            AND r.lane = w.lane AND r.sequence = w.sequence")
    .piece("oldest", (0..lanes.len()).map(oldest).collect::<Vec<_>>().join(" UNION ALL "));
    lanes
        .iter()
        .enumerate()
        .fold(read, |read, (place, &lane)| read.bind(format!("lane{place}"), lane))
}

/// A parked row that may go now.
struct Candidate {
    sequence: i64,
    line: String,
    size: usize,
}

impl Candidate {
    const COLUMNS: &str = "r.sequence, r.line, {size}, r.due_at";

    fn new<DB: Dialect>(record: &Record<DB>) -> Result<Self> {
        let line = record.text(1)?.unwrap_or_default();
        Ok(Self { sequence: record.int(0)?, line, size: record.int(2)? })
    }
}

pub async fn due<DB: Dialect>(
    store: &SqlStore<DB>,
    topic: &Topic,
    lane: u8,
    limit: Limit,
) -> Result<Vec<Row>> {
    let heads = sql("SELECT {candidate} FROM {parked} r {by_due}
        WHERE {of_topic} AND r.lane = :lane AND {is_due_head}
        ORDER BY r.due_at, r.sequence LIMIT :rows")
    .piece("candidate", Candidate::COLUMNS)
    .of(topic)
    .bind("lane", lane)
    .bind("rows", limit.rows);

    let mut session = store.session(Purpose::Snapshot).await?;
    let heads = session.fetch(heads).await?;
    let mut chosen = heads.iter().map(Candidate::new).collect::<Result<Vec<_>>>()?;
    let followers = followers(&mut session, &chosen, limit.rows - chosen.len()).await?;
    chosen.extend(followers);
    cut(&mut chosen, limit, |candidate| candidate.size);

    let mut rows = Vec::with_capacity(chosen.len());
    for some in chosen.chunks(LIST_MAX) {
        let fetch = sql("SELECT {columns} FROM {parked} r {by_primary} WHERE {is_among_parked}")
            .bind("lane", lane)
            .bind("sequences", Value::list(some.iter().map(|candidate| candidate.sequence)));
        let fetch = with_columns(fetch, Table::Parked);
        rows.extend(session.fetch_as(fetch, |record| record.row(topic, Table::Parked)).await?);
    }
    session.commit().await?;

    let places: BTreeMap<_, _> = chosen.iter().map(|chosen| chosen.sequence).zip(0..).collect();
    rows.sort_by_key(|row| places.get(&row.sequence).copied().unwrap_or(usize::MAX));
    whole_within(store, topic, rows, limit).await
}

/// Up to `room` of the rows that wait in an unbroken line behind `heads`.
async fn followers<DB: Dialect>(
    session: &mut Session<DB>,
    heads: &[Candidate],
    room: usize,
) -> Result<Vec<Candidate>> {
    let mut followers = Vec::new();
    for heads in heads.chunks(LIST_MAX) {
        if followers.len() >= room {
            break;
        }
        let lines = sql("SELECT {candidate} FROM {parked} r {by_line} WHERE r.line IN (:lines)
            ORDER BY r.line, r.sequence LIMIT :rows")
        .piece("candidate", Candidate::COLUMNS)
        .bind("lines", Value::list(heads.iter().map(|head| head.line.as_str())))
        .bind("rows", (room - followers.len()).saturating_add(heads.len()));
        let (mut line, mut is_unbroken) = (String::new(), true);
        for record in session.fetch(lines).await? {
            let candidate = Candidate::new(&record)?;
            if candidate.line != line {
                // Each line starts with its head.
                (line, is_unbroken) = (candidate.line, true);
                continue;
            }
            is_unbroken &= record.maybe_int(3)?.is_none();
            followers.extend(is_unbroken.then_some(candidate));
        }
    }
    followers.truncate(room);
    Ok(followers)
}

/// The first of `rows` that reach the limit in bytes, with all of their payloads.
async fn whole_within<DB: Dialect>(
    store: &SqlStore<DB>,
    topic: &Topic,
    mut rows: Vec<Row>,
    limit: Limit,
) -> Result<Vec<Row>> {
    for row in rows.iter_mut().filter(|_| DB::PART_BYTES.is_some()) {
        parts::complete(store, topic, row.sequence, &mut row.message).await?;
    }
    cut(&mut rows, limit, |row| row.message.size());
    Ok(rows)
}

/// Drops all after the item that brings the size to the limit.
pub fn cut<T>(items: &mut Vec<T>, limit: Limit, size: impl Fn(&T) -> usize) {
    let mut total = 0;
    let last = items.iter().position(|item| {
        total += size(item);
        total >= limit.bytes
    });
    items.truncate(last.map_or(usize::MAX, |last| last + 1));
}
