//! Inserting many rows, in order, with few statements.

use std::sync::atomic::Ordering;

use super::session::request;
use super::statement::{Statement, Value, sql};
use super::{Dialect, SqlStore, parts};
use crate::Envelope;

pub const MESSAGE_COLUMNS: &str = "id, topic, message_key, kind, headers, payload";

/// SQLite takes 32,766 parameters.
pub const ROWS_MAX: usize = 2000;
/// Too large a request ends a MySQL connection, which would look like an outage.
const BYTES_MAX: usize = 2 * 1024 * 1024;

/// The values for [`MESSAGE_COLUMNS`]. `payload` is as much of the message's as its row holds.
pub fn message<'a>(topic: &'a str, message: &'a Envelope, payload: &'a [u8]) -> Vec<Value<'a>> {
    let Envelope { id, key, kind, headers, .. } = message;
    let headers = (!headers.is_empty()).then(|| serde_json::Value::from_iter(headers.clone()));
    vec![
        (*id).into(),
        Value::topic(topic),
        key.as_deref().into(),
        kind.as_deref().into(),
        headers.map_or(Value::Text(None), |headers| headers.to_string().into()),
        Value::Bytes(payload),
    ]
}

/// A message on its way into the outbox table.
pub struct Addressed<'a> {
    /// Empty for the broker.
    pub consumer: &'a str,
    pub topic: &'a str,
    pub message: &'a Envelope,
    /// The values for the insert's further columns.
    pub further: Vec<Value<'a>>,
}

impl<'a> Addressed<'a> {
    pub fn new(consumer: &'a str, message: &'a Envelope) -> Self {
        Self { consumer, topic: &message.topic, message, further: Vec::new() }
    }
}

/// Inserts messages for any consumers. `further` names more columns, each after a comma.
pub async fn addressed<DB: Dialect>(
    store: &SqlStore<DB>,
    connection: &mut DB::Connection,
    further: &str,
    messages: Vec<Addressed<'_>>,
) -> sqlx::Result<()> {
    let (columns, mut whole) = (format!("{MESSAGE_COLUMNS}, consumer{further}"), Vec::new());
    for Addressed { consumer, topic, message: envelope, further } in messages {
        let (payload, rest) = match consumer {
            "" => (&*envelope.payload, None),
            _ => parts::split::<DB>(&envelope.payload),
        };
        let mut row = message(topic, envelope, payload);
        row.extend([consumer.into()].into_iter().chain(further));
        match rest {
            None => whole.push(row),
            Some(rest) => {
                rows(store, connection, &columns, std::mem::take(&mut whole)).await?;
                rows(store, connection, &columns, vec![row]).await?;
                parts::append(store, connection, envelope, rest).await?;
            }
        }
    }
    rows(store, connection, &columns, whole).await
}

/// Inserts into the outbox table.
pub async fn rows<DB: Dialect>(
    store: &SqlStore<DB>,
    connection: &mut DB::Connection,
    columns: &str,
    rows: Vec<Vec<Value<'_>>>,
) -> sqlx::Result<()> {
    let mut rows = rows.into_iter().peekable();
    while rows.peek().is_some() {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while let Some(row) = rows.next_if(|row| {
            bytes += row.iter().map(Value::size).sum::<usize>();
            batch.is_empty() || (batch.len() < ROWS_MAX && bytes <= BYTES_MAX)
        }) {
            batch.push(row);
        }
        // Preparing a long statement costs as much as running it, so one that comes again is kept.
        let last_rows = &store.shared.inserted_rows;
        let recurs =
            batch.len() > 1 && last_rows.swap(batch.len(), Ordering::Relaxed) == batch.len();
        let insert = statement::<DB>("{outbox}", columns, batch);
        let insert = insert.piece("lane_column", ", lane").piece("lane_value", ", {own_lane}");
        let mut request = request(&insert, &store.shared.names)?;
        request.recurs |= recurs;
        DB::execute(connection, request).await?;
    }
    Ok(())
}

/// One insert, which ends with the piece `{then}`.
pub fn statement<'a, DB: Dialect>(
    table: &'a str,
    columns: &'a str,
    rows: Vec<Vec<Value<'a>>>,
) -> Statement<'a> {
    let insert = |template| sql(template).piece("table", table).piece("columns", columns);
    if !DB::HAS_ARRAYS {
        let rows = Value::list(rows.into_iter().map(Value::List));
        return insert("INSERT INTO {table} ({columns}) VALUES :rows {then}").bind("rows", rows);
    }
    // One array for each column, so that one prepared statement serves any number of rows.
    let (count, mut rows) = (rows.len(), rows.into_iter());
    let mut values = rows.next().unwrap_or_default();
    let mut source = "(SELECT {values})";
    if count > 1 {
        let mut columns: Vec<_> = values.into_iter().map(|first| vec![first]).collect();
        for row in rows {
            columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
        }
        values = columns.into_iter().map(Value::List).collect();
        source = "unnest({values})";
    }
    let insert = insert(
        "INSERT INTO {table} ({columns}{lane_column})
        SELECT *{lane_value} FROM {source} AS r ({columns}) {then}",
    );
    with_values(insert.piece("source", source), values)
}

/// Defines the piece `{values}`, with a parameter for each.
pub fn with_values<'a>(statement: Statement<'a>, values: Vec<Value<'a>>) -> Statement<'a> {
    let names: Vec<_> = (0..values.len()).map(|place| format!("v{place}")).collect();
    let statement = statement.piece("values", format!(":{}", names.join(", :")));
    names.into_iter().zip(values).fold(statement, |all, (name, value)| all.bind(name, value))
}
