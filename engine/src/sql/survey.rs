//! The poll: one statement that finds the lanes with work, whatever the number of rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::dialect::Purpose;
use super::statement::{Value, sql};
use super::{Dialect, Result, SqlStore, chart};
use crate::store::{LANES, Lease, Owner, RelayId, Sighting};

// Subqueries and not joins, so that no planner can decide to read a whole table.
const SURVEY: &str = "
    SELECT w.consumer, w.topic, w.lane, w.due,
        (SELECT r.epoch FROM {lanes} r WHERE {of_lane}),
        (SELECT CASE
            WHEN r.owner = :relay THEN 1
            WHEN (SELECT o.expires_at FROM {relays} o WHERE o.id = r.owner) > {now} THEN 2
        END FROM {lanes} r WHERE {of_lane}),
        w.oldest, w.newest
    FROM (
        SELECT w.consumer, w.topic, w.lane, 0 AS due, {extent} FROM ({with_outbox_rows}) w
        UNION ALL
        SELECT w.consumer, w.topic, w.lane, 1, NULL, NULL FROM ({with_due_rows}) w
        WHERE (SELECT 1 FROM {parked} r {by_due} WHERE {of_lane} AND {is_due_head}
            {in_due_order} LIMIT 1) = 1
    ) w";

pub async fn survey<DB: Dialect>(
    store: &SqlStore<DB>,
    relay: RelayId,
    consumers: &[Option<Arc<str>>],
) -> Result<Vec<Sighting>> {
    if consumers.is_empty() {
        return Ok(Vec::new());
    }
    let names: Vec<_> = consumers.iter().map(|name| name.as_deref().unwrap_or_default()).collect();
    let with_parked_rows = DB::occupied_lanes("{parked} r {by_due}", "{may_be_due}");
    let survey = sql(SURVEY)
        .piece("of_lane", "r.consumer = w.consumer AND r.topic = w.topic AND r.lane = w.lane")
        .piece("with_parked_rows", with_parked_rows)
        .bind("relay", relay.0)
        .bind("list", Value::table::<DB>(&names));

    let mut session = store.session(Purpose::Read).await?;
    let records = match DB::HAS_FLOORS {
        true => chart::survey(&mut session, survey, consumers).await?,
        false => {
            let with_outbox_rows = DB::occupied_lanes("{outbox} r {by_lane}", "TRUE");
            session.fetch(survey.piece("with_outbox_rows", with_outbox_rows)).await?
        }
    };
    session.commit().await?;

    let mut sightings = BTreeMap::new();
    for record in records {
        let (topic, lane) = (record.topic(0)?, record.int(2)?);
        if !consumers.contains(&topic.consumer) {
            continue;
        }
        let lease = Lease { lane, epoch: record.maybe_int(4)?.unwrap_or(0).cast_unsigned() };
        let owner = match record.maybe_int(5)? {
            Some(1) => Owner::Me,
            Some(_) => Owner::Other,
            None => Owner::Nobody,
        };
        let idle = Sighting { topic: topic.clone(), lease, owner, pending: false, due: false };
        let sighting = sightings.entry((topic, lane)).or_insert(idle);
        match record.flag(3)? {
            true => sighting.due = true,
            false => sighting.pending = true,
        }
    }
    Ok(sightings.into_values().collect())
}

/// Hops through the index from one topic to the next, and then looks into each of its lanes.
pub fn skip_scan(source: &str, condition: &str) -> String {
    let rows = format!("FROM {source} WHERE {condition} AND r.consumer =");
    let lanes: Vec<_> = (0..LANES).map(|lane| format!("({lane})")).collect();
    format!(
        "WITH RECURSIVE t (consumer, topic) AS (
            SELECT j.value, (SELECT r.topic {rows} j.value ORDER BY r.topic LIMIT 1) FROM {{each}}
            UNION ALL
            SELECT t.consumer,
                (SELECT r.topic {rows} t.consumer AND r.topic > t.topic ORDER BY r.topic LIMIT 1)
            FROM t WHERE t.topic IS NOT NULL
        )
        SELECT t.consumer, t.topic, n.column1 AS lane FROM t CROSS JOIN (VALUES {}) n
        WHERE t.topic IS NOT NULL
            AND (SELECT 1 {rows} t.consumer AND r.topic = t.topic
                AND r.lane = n.column1 LIMIT 1) = 1",
        lanes.join(", ")
    )
}
