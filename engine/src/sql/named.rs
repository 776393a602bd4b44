//! Naming rows exactly, by id or by sequence and id, with any values that a statement gives each.

use std::collections::BTreeSet;

use serde_json::json;
use uuid::Uuid;

use super::Dialect;
use super::statement::{Statement, Value, sql};
use crate::store::{RowId, Table, Topic};

#[derive(Clone, Copy)]
pub struct Named<'a> {
    pub lane: u8,
    pub row: RowId,
    /// The pieces `{given_0}` to `{given_2}`.
    pub numbers: [Option<i64>; 3],
    /// The piece `{given_text}`.
    pub text: Option<&'a str>,
}

impl Named<'_> {
    pub fn plain(lane: u8, row: RowId) -> Self {
        Self { lane, row, numbers: [None; 3], text: None }
    }
}

/// The rows that are named in `table`, each once, by sequence.
pub fn in_order<'a>(rows: impl IntoIterator<Item = Named<'a>>, table: Table) -> Vec<Named<'a>> {
    let mut rows = Vec::from_iter(rows);
    rows.retain(|named| named.row.table == table);
    rows.sort_by_key(|named| named.row.sequence);
    rows.dedup_by_key(|named| (named.lane, named.row));
    rows
}

/// Binds what the dialect's pieces for named rows need.
pub fn naming<'a, DB: Dialect>(
    template: &'static str,
    topic: &'a Topic,
    table: Table,
    rows: &[Named<'a>],
) -> Statement<'a> {
    let statement = on_table(template, topic, table).piece("given_columns", "");
    if !DB::HAS_ARRAYS {
        return as_json(statement, rows, |Named { lane, row, .. }| {
            format!("[{lane},{},\"{}\"]", row.sequence, row.message)
        });
    }
    // One lane's outbox rows come from one read, so they lie close together in the index.
    let is_range = table == Table::Outbox && rows.windows(2).all(|two| two[0].lane == two[1].lane);
    let (statement, lanes) = match is_range {
        true => (statement.piece("is_named", "{is_named_in_range}"), 1),
        false => (statement, rows.len()),
    };
    statement
        .bind("lanes", Value::list(rows.iter().take(lanes).map(|named| named.lane)))
        .bind("sequences", Value::list(rows.iter().map(|named| named.row.sequence)))
        .bind("ids", Value::list(rows.iter().map(|named| named.row.message)))
}

/// The same, with each row's values.
pub fn giving<'a, DB: Dialect>(
    template: &'static str,
    topic: &'a Topic,
    table: Table,
    rows: &[Named<'a>],
) -> Statement<'a> {
    if !DB::HAS_ARRAYS {
        return as_json(on_table(template, topic, table), rows, |named| {
            let Named { lane, row, numbers: [first, second, third], text } = named;
            json!([lane, row.sequence, row.message, first, second, third, text]).to_string()
        });
    }
    let numbers = |place: usize| Value::list(rows.iter().map(|named| named.numbers[place]));
    naming::<DB>(template, topic, table, rows)
        .bind("given_0", numbers(0))
        .bind("given_1", numbers(1))
        .bind("given_2", numbers(2))
        .bind("given_texts", Value::list(rows.iter().map(|named| named.text)))
}

/// Binds what `FROM {with_ids} WHERE {has_id}` needs to find the rows of `table` with these ids.
pub fn with_ids<'a>(
    template: &'static str,
    table: &'static str,
    ids: impl IntoIterator<Item = Uuid>,
) -> Statement<'a> {
    let ids = BTreeSet::from_iter(ids);
    let statement = sql(template).piece("table", table);
    statement.bind("list", Value::Json(json!(ids).to_string())).bind("ids", Value::list(ids))
}

fn on_table<'a>(template: &'static str, topic: &'a Topic, table: Table) -> Statement<'a> {
    let name = match table {
        Table::Outbox => "{outbox}",
        Table::Parked => "{parked}",
    };
    sql(template).of(topic).piece("table", name)
}

fn as_json<'a>(
    statement: Statement<'a>,
    rows: &[Named],
    tuple: impl Fn(&Named) -> String,
) -> Statement<'a> {
    let tuples: Vec<_> = rows.iter().map(tuple).collect();
    statement.bind("named", Value::Json(format!("[{}]", tuples.join(","))))
}
