//! Inserting many rows, in order, with few statements.

use std::sync::atomic::Ordering;

use super::session::request;
use super::statement::{Statement, Value, sql};
use super::{Dialect, SqlStore};
use crate::Envelope;

pub const MESSAGE_COLUMNS: &str = "id, topic, message_key, kind, headers, payload";

/// SQLite takes 32,766 parameters.
const ROWS_MAX: usize = 2000;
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

pub async fn rows<DB: Dialect>(
    store: &SqlStore<DB>,
    connection: &mut DB::Connection,
    table: &str,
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
        let insert = statement::<DB>(table, batch).piece("table", table).piece("columns", columns);
        let mut request = request(&insert, &store.shared.names)?;
        request.recurs |= recurs;
        DB::execute(connection, request).await?;
    }
    Ok(())
}

fn statement<'a, DB: Dialect>(table: &str, rows: Vec<Vec<Value<'a>>>) -> Statement<'a> {
    if !DB::HAS_ARRAYS {
        let rows = Value::list(rows.into_iter().map(Value::List));
        return sql("INSERT INTO {table} ({columns}) VALUES :rows").bind("rows", rows);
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
    let names: Vec<_> = (0..values.len()).map(|place| format!("v{place}")).collect();
    let insert = sql(match table {
        "{outbox}" => "INSERT INTO {table} ({columns}, lane) SELECT *, {own_lane} FROM {source}",
        _ => "INSERT INTO {table} ({columns}) SELECT * FROM {source}",
    });
    let insert = insert.piece("source", format!("{source} AS r ({{columns}})"));
    let insert = insert.piece("values", format!(":{}", names.join(", :")));
    names.into_iter().zip(values).fold(insert, |insert, (name, value)| insert.bind(name, value))
}
