//! Reading a lane of small messages from PostgreSQL as one row, with a column for each part.
//!
//! A row for each message costs both sides more than the message does, and so does counting the
//! bytes. Here no message may be much over its share of them, and so nothing need be counted.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use uuid::Uuid;

use super::Dialect;
use super::decode::Record;
use super::statement::{Statement, sql};
use crate::store::{Limit, Row, Table, Topic, Tries};
use crate::{Envelope, Timestamp};

/// The lengths of a message's four parts share one number. All ones stands for NULL.
const LENGTH_BITS: u32 = 14;
const NULL: usize = (1 << LENGTH_BITS) - 1;

const PACKED: &str = "SELECT bool_and(r.is_small)::int,
        string_agg(int8send(r.sequence), ''), string_agg(int8send(r.enqueued_at), ''),
        string_agg(uuid_send(r.id), ''),
        string_agg(int8send(coalesce({held}, 0)::bigint << 56
            | (coalesce(octet_length(r.message_key), 16383)::bigint << 42)
            | (coalesce(octet_length(r.kind), 16383)::bigint << 28)
            | (coalesce(octet_length(r.headers), 16383)::bigint << 14)
            | octet_length(r.payload)), ''),
        string_agg(r.message_key, '') FILTER (WHERE r.is_small),
        string_agg(r.kind, '') FILTER (WHERE r.is_small),
        string_agg(r.headers, '') FILTER (WHERE r.is_small),
        string_agg(r.payload, '') FILTER (WHERE r.is_small)
    FROM (SELECT r.*, r.defect IS NULL AND octet_length(r.payload)::bigint
            + coalesce(octet_length(r.message_key), 0) + coalesce(octet_length(r.kind), 0)
            + coalesce(octet_length(r.headers), 0) <= :size_max AS is_small {oldest_of_lane}) r";

/// The topics whose last read of one lane found only small messages.
#[derive(Default)]
pub struct SmallTopics(Mutex<BTreeSet<Topic>>);

impl SmallTopics {
    pub fn includes(&self, topic: &Topic) -> bool {
        self.topics().contains(topic)
    }

    pub fn note(&self, topic: &Topic, rows: &[Row], limit: Limit) {
        // With room to spare, since stored headers are longer than their contents.
        let is_small =
            |row: &Row| row.defect.is_none() && row.message.size() * 5 <= size_max(limit) * 4;
        if !rows.iter().all(is_small) {
            self.topics().remove(topic);
        } else if !rows.is_empty() {
            self.topics().insert(topic.clone());
        }
    }

    fn topics(&self) -> MutexGuard<'_, BTreeSet<Topic>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Such a read holds twice its limit in bytes at most.
fn size_max(limit: Limit) -> usize {
    (limit.bytes / limit.rows.max(1)).saturating_mul(2).min(NULL - 1)
}

pub fn statement<'a>(lane: u8, limit: Limit) -> Statement<'a> {
    sql(PACKED).piece("lane", ":lane").bind("lane", lane).bind("size_max", size_max(limit))
}

/// `None` if a message is large or unsound, which the usual read then deals with.
pub fn unpack<DB: Dialect>(record: &Record<DB>, topic: &Topic, lane: u8) -> Option<Vec<Row>> {
    if record.maybe_int(0).ok()? == Some(0) {
        return None;
    }
    let column = |place| Some(record.bytes(place).ok()?.unwrap_or_default());
    let numbers =
        |place| Some(column(place)?.as_chunks().0.iter().map(|&bytes| i64::from_be_bytes(bytes)));
    let text = |place| str::from_utf8(column(place)?).ok();
    let ids = column(3)?.as_chunks().0.iter().map(|&bytes| Uuid::from_bytes(bytes));
    let mut texts = [text(5)?, text(6)?, text(7)?];
    let mut payloads = Bytes::copy_from_slice(column(8)?);

    let mut rows = Vec::with_capacity(ids.len());
    for (((sequence, enqueued_at), id), lengths) in
        numbers(1)?.zip(numbers(2)?).zip(ids).zip(numbers(4)?)
    {
        let length = |part: usize| (lengths >> (LENGTH_BITS * (3 - part as u32))) as usize & NULL;
        let mut take = |part: usize| match length(part) {
            NULL => Some(None),
            length => {
                let own;
                (own, texts[part]) = texts[part].split_at_checked(length)?;
                Some(Some(own))
            }
        };
        let (key, kind, headers) = (take(0)?, take(1)?, take(2)?);
        let message = Envelope {
            id,
            topic: topic.name.clone(),
            key: key.map(str::to_owned),
            kind: kind.map(str::to_owned),
            headers: headers.map(serde_json::from_str).transpose().ok()?.unwrap_or_default(),
            payload: (length(3) <= payloads.len()).then(|| payloads.split_to(length(3)))?,
            enqueued_at: Some(Timestamp(enqueued_at)),
        };
        let (held, tries) = (lengths >> (4 * LENGTH_BITS) == 1, Tries::default());
        rows.push(Row {
            table: Table::Outbox,
            lane,
            sequence,
            message,
            defect: None,
            held,
            tries,
            verdict: None,
        });
    }
    // The lengths are the server's, and would not add up if it had changed the text's encoding.
    texts.iter().all(|rest| rest.is_empty()).then_some(rows)
}
