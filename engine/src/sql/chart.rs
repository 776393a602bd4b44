//! The poll of a database that has [`floors`](super::floors): it starts from them, and raises them.

use std::sync::Arc;

use super::decode::Record;
use super::floors::{Chart, DEAD_ROWS_MIN, LaneFloors, Observation, PREPARED, Seen};
use super::session::Session;
use super::statement::{Statement, Value, sql};
use super::{Dialect, Result};

/// A backlog's newest rows are looked up once its oldest come this close to the highest known.
const NEARLY_DRAWN: i64 = 500_000;

/// Runs `survey`, whose columns start with a lane and end with its oldest and newest sequence.
pub async fn survey<DB: Dialect>(
    session: &mut Session<DB>,
    survey: Statement<'_>,
    consumers: &[Option<Arc<str>>],
) -> Result<Vec<Record<DB>>> {
    let store = session.store.clone();
    let floors = &store.shared.floors;
    let basis = floors.basis();
    if basis.drawn > 0 {
        let dead_rows_min = if basis.needs_writers() { DEAD_ROWS_MIN } else { i64::MAX };
        let observe = sql("{observe}").bind("dead_rows_min", dead_rows_min);
        for record in session.fetch(observe.bind("prepared", PREPARED)).await? {
            floors.observed(basis, observation(&record)?);
        }
    }

    let (basis, charts) = floors.charts(consumers);
    let nearly_drawn = if basis.drawn > 0 { basis.drawn - NEARLY_DRAWN } else { i64::MAX };
    let survey = survey.piece("with_outbox_rows", "{charted_lanes}");
    let survey = with_charts(survey, consumers, &charts).bind("nearly_drawn", nearly_drawn);
    let records = session.fetch(survey).await?;

    let mut occupied = Vec::new();
    for record in &records {
        if let (Some(first), Some(last)) = (record.maybe_int(6)?, record.maybe_int(7)?) {
            occupied.push((record.topic(0)?, Seen { lane: record.int(2)?, first, last }));
        }
    }
    for consumer in consumers {
        let own = occupied.iter().filter(|(topic, _)| topic.consumer == *consumer);
        floors.surveyed(basis, consumer, own.map(|(topic, seen)| (&topic.name, seen)));
    }
    Ok(records)
}

fn observation<DB: Dialect>(record: &Record<DB>) -> Result<Observation> {
    let writers = record.text(2)?.unwrap_or_default();
    let writers = writers.split_whitespace().map(str::to_owned).collect();
    let last_drawn = record.maybe_int(3)?;
    Ok(Observation { incarnation: record.int(0)?, dead_rows: record.int(1)?, writers, last_drawn })
}

/// Binds a row for each listed topic, and one before each consumer's first.
fn with_charts<'a>(
    statement: Statement<'a>,
    consumers: &'a [Option<Arc<str>>],
    charts: &'a [Chart],
) -> Statement<'a> {
    let [mut names, mut topics, mut nexts, mut gap_floors, mut floors] = Default::default();
    let add = |column: &mut Vec<Value<'a>>, value| column.push(value);
    for (consumer, Chart { listed, floor }) in consumers.iter().zip(charts) {
        let name = |place: Option<usize>| listed.get(place?).map(|(name, _)| &**name);
        for place in 0..=listed.len() {
            let own = place.checked_sub(1);
            add(&mut names, consumer.as_deref().unwrap_or_default().into());
            add(&mut topics, name(own).into());
            add(&mut nexts, name(Some(place)).into());
            add(&mut gap_floors, (*floor).into());
            let lanes = own.map_or(LaneFloors::default(), |own| listed[own].1);
            lanes.into_iter().for_each(|floor| add(&mut floors, floor.into()));
        }
    }
    statement
        .bind("consumers", Value::List(names))
        .bind("topics", Value::List(topics))
        .bind("nexts", Value::List(nexts))
        .bind("gap_floors", Value::List(gap_floors))
        .bind("floors", Value::List(floors))
}
