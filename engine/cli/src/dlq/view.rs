//! How a dead letter is shown.

use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use stormbox::Timestamp;
use stormbox::store::DeadLetter;
use uuid::Uuid;

use crate::output::inert;

/// All but the headers and the payload.
#[derive(Serialize)]
pub struct Summary {
    id: Uuid,
    topic: String,
    /// Whose inbox it is in. Without one, it was going to the broker.
    consumer: Option<String>,
    key: Option<String>,
    kind: Option<String>,
    enqueued_at: Option<String>,
    attempts: u32,
    reason: String,
}

#[derive(Serialize)]
pub struct Details {
    #[serde(flatten)]
    summary: Summary,
    headers: BTreeMap<String, String>,
    #[serde(flatten)]
    payload: Payload,
}

#[derive(Serialize)]
enum Payload {
    #[serde(rename = "payload")]
    Text(String),
    #[serde(rename = "payload_base64")]
    Base64(String),
}

impl From<DeadLetter> for Summary {
    fn from(DeadLetter { topic, message, tries, reason, .. }: DeadLetter) -> Self {
        Self {
            id: message.id,
            topic: topic.name.to_string(),
            consumer: topic.consumer.map(|name| name.to_string()),
            key: message.key,
            kind: message.kind,
            enqueued_at: message.enqueued_at.and_then(rfc3339),
            attempts: tries.attempts,
            reason,
        }
    }
}

impl From<DeadLetter> for Details {
    fn from(mut letter: DeadLetter) -> Self {
        let payload = match str::from_utf8(&letter.message.payload) {
            Ok(text) => Payload::Text(text.to_owned()),
            Err(_) => Payload::Base64(BASE64_STANDARD.encode(&letter.message.payload)),
        };
        let headers = std::mem::take(&mut letter.message.headers);
        Self { summary: letter.into(), headers, payload }
    }
}

impl Summary {
    const FIELDS: [&str; 8] =
        ["id", "topic", "consumer", "key", "kind", "enqueued", "attempts", "reason"];

    fn values(&self) -> [String; 8] {
        let optional = |text: &Option<String>| text.as_deref().map_or("-".to_owned(), inert);
        [
            self.id.to_string(),
            inert(&self.topic),
            optional(&self.consumer),
            optional(&self.key),
            optional(&self.kind),
            optional(&self.enqueued_at),
            self.attempts.to_string(),
            inert(&self.reason),
        ]
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (field, value) in Summary::FIELDS.iter().zip(self.summary.values()) {
            writeln!(f, "{field:9} {value}")?;
        }
        for (name, value) in &self.headers {
            writeln!(f, "header    {}: {}", inert(name), inert(value))?;
        }
        match &self.payload {
            Payload::Text(text) => write!(f, "payload   {}", inert(text)),
            Payload::Base64(bytes) => write!(f, "base64    {bytes}"),
        }
    }
}

pub fn table(letters: &[Summary]) -> String {
    if letters.is_empty() {
        return "no dead letters".to_owned();
    }
    let heading = Summary::FIELDS.map(str::to_uppercase);
    let rows: Vec<_> = [heading].into_iter().chain(letters.iter().map(Summary::values)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    // One long key should not push every other row off the screen.
    let widths: [_; 8] = std::array::from_fn(|column| width(column).unwrap_or(0).min(40));
    let line = |row: &[String; 8]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn rfc3339(Timestamp(micros): Timestamp) -> Option<String> {
    let time = UNIX_EPOCH.checked_add(Duration::from_micros(micros.try_into().ok()?))?;
    // It fails past the year 9999, where `to_string` would panic.
    let mut text = String::new();
    fmt::write(&mut text, format_args!("{}", humantime::format_rfc3339_seconds(time))).ok()?;
    Some(text)
}
