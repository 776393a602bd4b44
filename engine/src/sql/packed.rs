//! Reading a lane of small messages as one row, with a column for each part.
//!
//! A row for each message costs both sides more than the message does, and so does counting the
//! bytes. Here no message may be much over its share of them, and so nothing need be counted.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard};

use bytes::Bytes;
use uuid::Uuid;

use super::Dialect;
use super::decode::Record;
use super::statement::{Statement, sql};
use crate::lock::lock;
use crate::store::{Limit, Row, Table, Topic, Tries};
use crate::{Envelope, Timestamp};

/// The lengths of a message's four parts share one number. All ones stands for NULL.
const LENGTH_BITS: u32 = 14;
const NULL: usize = (1 << LENGTH_BITS) - 1;

/// Far below the largest value that a server can put together.
const BYTES_MAX: usize = 64 * 1024 * 1024;
const TOPICS_MAX: usize = 4096;

const LENGTHS: &str = "(CAST(coalesce(octet_length(r.message_key), 16383) AS bigint) << 42)
    | (CAST(coalesce(octet_length(r.kind), 16383) AS bigint) << 28)
    | (CAST(coalesce(octet_length(r.headers), 16383) AS bigint) << 14) | octet_length(r.payload)";

const IS_SMALL: &str = "(r.defect IS NULL AND CAST(octet_length(r.payload) AS bigint)
    + coalesce(octet_length(r.message_key), 0) + coalesce(octet_length(r.kind), 0)
    + coalesce(octet_length(r.headers), 0) <= :size_max)";

/// The topics whose last read of one lane found only small messages, within the limit in bytes.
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
        let bytes: usize = rows.iter().map(|row| row.message.size()).sum();
        if bytes >= limit.bytes || !rows.iter().all(is_small) {
            self.topics().remove(topic);
        } else if !rows.is_empty() {
            let mut topics = self.topics();
            if topics.len() >= TOPICS_MAX {
                topics.clear();
            }
            topics.insert(topic.clone());
        }
    }

    fn topics(&self) -> MutexGuard<'_, BTreeSet<Topic>> {
        lock(&self.0)
    }
}

/// Such a read holds twice its limit in bytes at most.
fn size_max(limit: Limit) -> usize {
    (limit.bytes.saturating_mul(2).min(BYTES_MAX) / limit.rows.max(1)).min(NULL - 1)
}

/// The dialect's query gives 0 unless all are small, and then one column each for the sequences,
/// times, ids, lengths, keys, kinds, headers and payloads. Numbers take eight bytes, highest first.
/// The last column is a JSON array of the keys that are held, or NULL.
pub fn statement<'a>(template: &'static str, lane: u8, limit: Limit) -> Statement<'a> {
    sql(template)
        .piece("lengths", LENGTHS)
        .piece("is_small", IS_SMALL)
        .piece("lane", ":lane")
        .bind("lane", lane)
        .bind("size_max", size_max(limit))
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

    let held_keys = record.bytes(9).ok()?.map(serde_json::from_slice::<BTreeSet<String>>);
    let held_keys = held_keys.transpose().ok()?.unwrap_or_default();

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
        let (held, tries) = (key.is_some_and(|key| held_keys.contains(key)), Tries::default());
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
    (texts.iter().all(|rest| rest.is_empty()) && payloads.is_empty()).then_some(rows)
}
