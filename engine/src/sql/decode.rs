//! Reading stored rows. Plain SQL may have written them, so a message that does not decode is a
//! defect of that one row, and never an error of the read.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use uuid::Uuid;

use super::statement::Statement;
use super::{Dialect, Result};
use crate::store::{Row, StoreError, StoreErrorKind, Table, Topic, Tries, Verdict};
use crate::{Envelope, InvalidMessage, Timestamp};

/// A payload that no broker could carry stays in the database, however large it is.
const MESSAGE: &str = "r.lane, r.sequence, r.id, r.message_key, r.kind, r.headers,
    CASE WHEN r.consumer <> '' OR octet_length(r.payload) <= :payload_max THEN r.payload END,
    CASE WHEN octet_length(r.payload) > :payload_max THEN octet_length(r.payload) END,
    r.enqueued_at, r.defect";

/// Probing the parked table costs a digest for each row, so it is skipped if the topic has none.
const HELD: &str = "CASE WHEN NOT {has_parked} THEN NULL WHEN {is_held} THEN 1 ELSE 0 END";
const HAS_PARKED: &str = "((SELECT 1 FROM {parked} r {by_due} WHERE {of_topic} AND {is_not_waiting}
    {in_due_order} LIMIT 1) IS NOT NULL)";
const IS_HELD: &str = "({first_of_line} {line} {in_line_order}) IS NOT NULL";

/// The place of the first column that a query adds to those of a parked row.
pub const AFTER_PARKED: usize = 13;

/// The same for a row of neither table.
pub const AFTER_MESSAGE: usize = 11;

/// Defines `{columns}` for a table that has no lanes, so that its rows read like the outbox's.
pub fn with_unqueued_columns<'a>(
    statement: Statement<'a>,
    sequence: &str,
    enqueued_at: &str,
) -> Statement<'a> {
    let message = "r.id, r.message_key, r.kind, r.headers, r.payload";
    statement.piece("columns", format!("0, {sequence}, {message}, NULL, {enqueued_at}, NULL, 0"))
}

/// Defines the piece `{columns}`, which [`Record::row`] reads.
pub fn with_columns(statement: Statement, table: Table) -> Statement {
    let columns = match table {
        Table::Outbox => "{message}, {held}",
        Table::Parked => "{message}, r.attempts, r.crashes, r.verdict",
    };
    let statement = statement.piece("columns", columns).piece("message", MESSAGE);
    let statement = statement.piece("has_parked", HAS_PARKED).piece("is_held", IS_HELD);
    statement.piece("held", HELD).bind("payload_max", Envelope::PAYLOAD_BYTES_MAX)
}

pub fn verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Replay => "replay",
        Verdict::Discard => "discard",
    }
}

/// A topic that is not text still needs a name, so that its rows can be found and parked. It is
/// a NUL, which no broker takes, and then one character for each byte.
fn topic_name(bytes: &[u8]) -> Arc<str> {
    match str::from_utf8(bytes) {
        Ok(name) if !name.starts_with('\0') => name.into(),
        _ => [0].iter().chain(bytes).copied().map(char::from).collect::<String>().into(),
    }
}

/// The reverse of `topic_name`.
pub fn topic_bytes(name: &str) -> Cow<'_, [u8]> {
    match name.strip_prefix('\0') {
        Some(escaped) => escaped.chars().map(|byte| byte as u8).collect(),
        None => name.as_bytes().into(),
    }
}

/// One row of a query's result.
pub struct Record<DB: Dialect>(pub DB::Row);

impl<DB: Dialect> Record<DB> {
    pub fn maybe_int(&self, column: usize) -> Result<Option<i64>> {
        Ok(DB::int(&self.0, column)?)
    }

    pub fn int<T: TryFrom<i64>>(&self, column: usize) -> Result<T> {
        self.maybe_int(column)?.and_then(|number| number.try_into().ok()).ok_or_else(altered)
    }

    pub fn flag(&self, column: usize) -> Result<bool> {
        Ok(self.maybe_int(column)? == Some(1))
    }

    pub fn bytes(&self, column: usize) -> Result<Option<&[u8]>> {
        Ok(DB::bytes(&self.0, column)?)
    }

    /// Text that the store wrote itself.
    pub fn text(&self, column: usize) -> Result<Option<String>> {
        Ok(self.bytes(column)?.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
    }

    /// JSON that the store wrote itself.
    pub fn json<T: serde::de::DeserializeOwned>(&self, column: usize) -> Result<T> {
        serde_json::from_slice(self.bytes(column)?.unwrap_or_default()).map_err(|_| altered())
    }

    pub fn maybe_id(&self, column: usize) -> Result<Option<Uuid>> {
        let read = |bytes| Uuid::from_slice(bytes).or_else(|_| Uuid::try_parse_ascii(bytes));
        self.bytes(column)?.map(read).transpose().map_err(|_| altered())
    }

    pub fn id(&self, column: usize) -> Result<Uuid> {
        self.maybe_id(column)?.ok_or_else(altered)
    }

    /// From a consumer's column and the topic's after it.
    pub fn topic(&self, column: usize) -> Result<Topic> {
        let consumer = self.text(column)?.filter(|consumer| !consumer.is_empty()).map(Arc::from);
        Ok(Topic { consumer, name: topic_name(self.bytes(column + 1)?.unwrap_or_default()) })
    }

    /// From the columns that [`with_columns`] defines.
    pub fn row(&self, topic: &Topic, table: Table) -> Result<Row> {
        let mut defect = self.text(9)?;
        let mut note = |problem: String| _ = defect.get_or_insert(problem);
        let mut text = |column, part| -> Result<_> {
            let text = self.bytes(column)?.map(str::from_utf8).transpose();
            let text = text.inspect_err(|_| note(format!("the {part} is not UTF-8")));
            Ok(text.unwrap_or_default().map(str::to_owned))
        };
        let (key, kind) = (text(3, "key")?, text(4, "kind")?);
        // serde's own error would quote a value.
        let headers = self.bytes(5)?.map_or(Ok(None), serde_json::from_slice);
        let headers: Option<BTreeMap<_, _>> = headers.unwrap_or_else(|_| {
            note("the headers are not a JSON object of strings".into());
            None
        });
        let payload = self.bytes(6)?.map(Bytes::copy_from_slice);
        if payload.is_none() {
            let (bytes, limit) = (self.int(7)?, Envelope::PAYLOAD_BYTES_MAX);
            note(InvalidMessage::TooLong { part: "payload", bytes, limit }.to_string());
        }
        if topic.name.starts_with('\0') {
            note("the topic is not UTF-8, or holds a NUL".into());
        }
        let message = Envelope {
            id: self.id(2)?,
            topic: topic.name.clone(),
            key,
            kind,
            headers: headers.unwrap_or_default(),
            payload: payload.unwrap_or_default(),
            enqueued_at: self.maybe_int(8)?.map(Timestamp),
        };
        let (held, tries, verdict) = match table {
            Table::Outbox => (self.flag(10)?, Tries::default(), None),
            Table::Parked => {
                let name = self.bytes(12)?;
                let is_named = |&verdict: &_| name == Some(verdict_name(verdict).as_bytes());
                let verdict = [Verdict::Replay, Verdict::Discard].into_iter().find(is_named);
                (false, Tries { attempts: self.int(10)?, crashes: self.int(11)? }, verdict)
            }
        };
        let (lane, sequence) = (self.int(0)?, self.int(1)?);
        Ok(Row { table, lane, sequence, message, defect, held, tries, verdict })
    }
}

/// The first column of a query's only row.
pub fn number<DB: Dialect, T: TryFrom<i64>>(records: &[Record<DB>]) -> Result<T> {
    records.first().ok_or_else(altered)?.int(0)
}

fn altered() -> StoreError {
    let text = "a column holds what its definition rules out; have the tables been altered?";
    StoreError::new(StoreErrorKind::Schema, text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_stored_topic_has_a_name_that_finds_it_again() {
        for stored in ["orders".as_bytes(), "é".as_bytes(), b"", b"\xff\xfe", b"\0a", b"a\0"] {
            assert_eq!(topic_bytes(&topic_name(stored)), stored);
        }
        assert_eq!(&*topic_name("é".as_bytes()), "é");
    }
}
