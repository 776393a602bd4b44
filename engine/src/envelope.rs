//! A message as it is stored and sent, and the limits on it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use uuid::Uuid;

use crate::broker::header;

/// One message: a payload of bytes and what routes, orders and identifies it.
///
/// ```
/// let message = stormbox::Envelope::new("payments", r#"{"cents":250}"#)
///     .with_key("account-7")
///     .with_kind("payment.requested");
/// assert!(message.check().is_ok());
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Envelope {
    /// Identifies the message across repeats. Enqueue replaces the nil id with a UUIDv7.
    pub id: Uuid,
    /// The Kafka topic or RabbitMQ exchange.
    pub topic: Arc<str>,
    /// Messages with the same topic and key keep their order.
    pub key: Option<String>,
    /// What the payload is. On RabbitMQ it is the routing key.
    pub kind: Option<String>,
    /// The application's own headers.
    pub headers: BTreeMap<String, String>,
    /// The bytes to deliver.
    pub payload: Bytes,
    /// When the message entered its first outbox, by that database's clock. Enqueue ignores it.
    pub enqueued_at: Option<Timestamp>,
}

/// Microseconds since the Unix epoch, on a database's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub i64);

impl Envelope {
    /// The longest topic, kind or header name, in bytes: what AMQP can carry.
    pub const NAME_BYTES_MAX: usize = 255;
    /// The longest key, in bytes.
    pub const KEY_BYTES_MAX: usize = 4096;
    /// The most bytes in all header names and values. AMQP sends them in one frame.
    pub const HEADER_BYTES_MAX: usize = 64 * 1024;
    /// The most headers.
    pub const HEADERS_MAX: usize = 1000;
    /// The largest payload, in bytes. RabbitMQ and MariaDB stop at 16 MiB for the whole message.
    pub const PAYLOAD_BYTES_MAX: usize = 15 * 1024 * 1024;

    /// A message with no key, kind or headers.
    pub fn new(topic: impl Into<Arc<str>>, payload: impl Into<Bytes>) -> Self {
        Self {
            id: Uuid::nil(),
            topic: topic.into(),
            key: None,
            kind: None,
            headers: BTreeMap::new(),
            payload: payload.into(),
            enqueued_at: None,
        }
    }

    /// Uses the caller's own id. Inboxes take two messages with one id for the same message.
    pub fn with_id(mut self, id: Uuid) -> Self {
        self.id = id;
        self
    }

    /// Sets the ordering key.
    pub fn with_key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Sets the kind.
    pub fn with_kind(mut self, kind: impl Into<String>) -> Self {
        self.kind = Some(kind.into());
        self
    }

    /// Adds a header.
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// The bytes in its key, kind, headers and payload: what counts against a batch.
    pub fn size(&self) -> usize {
        let text = |part: &Option<String>| part.as_ref().map_or(0, String::len);
        text(&self.key) + text(&self.kind) + self.header_bytes() + self.payload.len()
    }

    /// Says why no broker could carry this message, if that is so.
    pub fn check(&self) -> Result<(), InvalidMessage> {
        check_name("topic", &self.topic)?;
        check_text("kind", self.kind.as_deref().unwrap_or(""), Self::NAME_BYTES_MAX)?;
        check_text("key", self.key.as_deref().unwrap_or(""), Self::KEY_BYTES_MAX)?;
        check_size("payload", self.payload.len(), Self::PAYLOAD_BYTES_MAX)?;
        check_size("header section", self.header_bytes(), Self::HEADER_BYTES_MAX)?;
        if self.headers.len() > Self::HEADERS_MAX {
            return Err(InvalidMessage::TooManyHeaders(self.headers.len()));
        }
        for (name, value) in &self.headers {
            check_name("header name", name)?;
            check_text("header value", value, Self::HEADER_BYTES_MAX)?;
            if header::RESERVED.contains(&name.as_str()) {
                return Err(InvalidMessage::ReservedHeader(name.clone()));
            }
        }
        Ok(())
    }

    fn header_bytes(&self) -> usize {
        self.headers.iter().map(|(name, value)| name.len() + value.len()).sum()
    }
}

// By hand, so that a payload or a header's value cannot reach a log.
impl fmt::Debug for Envelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Envelope")
            .field("id", &self.id)
            .field("topic", &self.topic)
            .field("key", &self.key)
            .field("kind", &self.kind)
            .field("headers", &self.headers.keys())
            .field("payload_bytes", &self.payload.len())
            .finish()
    }
}

/// Why a message cannot be sent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidMessage {
    /// A part that needs a value has none.
    #[error("the {0} is empty")]
    Empty(&'static str),
    /// A part is over its limit.
    #[error("the {part} is {bytes} bytes long; the limit is {limit}")]
    TooLong {
        /// Which part.
        part: &'static str,
        /// Its size.
        bytes: usize,
        /// The most that it may be.
        limit: usize,
    },
    /// There are more headers than [`Envelope::HEADERS_MAX`].
    #[error("there are {0} headers; the limit is {limit}", limit = Envelope::HEADERS_MAX)]
    TooManyHeaders(usize),
    /// Text holds a NUL, which PostgreSQL and AMQP refuse.
    #[error("the {0} holds a NUL character")]
    Nul(&'static str),
    /// A header has a name that Stormbox or a broker gives a meaning of its own.
    #[error("the header name {0:?} is reserved")]
    ReservedHeader(String),
}

pub(crate) fn check_name(part: &'static str, name: &str) -> Result<(), InvalidMessage> {
    if name.is_empty() {
        return Err(InvalidMessage::Empty(part));
    }
    check_text(part, name, Envelope::NAME_BYTES_MAX)
}

fn check_text(part: &'static str, text: &str, limit: usize) -> Result<(), InvalidMessage> {
    check_size(part, text.len(), limit)?;
    if text.contains('\0') { Err(InvalidMessage::Nul(part)) } else { Ok(()) }
}

fn check_size(part: &'static str, bytes: usize, limit: usize) -> Result<(), InvalidMessage> {
    if bytes > limit { Err(InvalidMessage::TooLong { part, bytes, limit }) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_admits_its_edge_and_names_itself_past_it() {
        let plain = || Envelope::new("t", "");
        let cases: [(usize, &dyn Fn(usize) -> Envelope); 7] = [
            (255, &|n| Envelope::new("t".repeat(n), "")),
            (255, &|n| plain().with_kind("k".repeat(n))),
            (255, &|n| plain().with_header("h".repeat(n), "")),
            (4096, &|n| plain().with_key("k".repeat(n))),
            (65_536, &|n| plain().with_header("h", "v".repeat(n - 1))),
            (1000, &|n| (0..n).fold(plain(), |all, i| all.with_header(i.to_string(), ""))),
            (15_728_640, &|n| Envelope::new("t", vec![0; n])),
        ];
        for (limit, of_size) in cases {
            assert_eq!(of_size(limit).check(), Ok(()));
            let error = of_size(limit + 1).check().unwrap_err().to_string();
            assert!(error.ends_with(&format!("the limit is {limit}")), "{error}");
        }
    }

    #[test]
    fn refuses_what_a_broker_would_misread() {
        assert_eq!(Envelope::new("", "").check(), Err(InvalidMessage::Empty("topic")));
        assert_eq!(Envelope::new("t", "").with_key("a\0").check(), Err(InvalidMessage::Nul("key")));
        let copied = Envelope::new("t", "").with_header("BCC", "elsewhere");
        assert_eq!(copied.check(), Err(InvalidMessage::ReservedHeader("BCC".into())));
    }

    #[test]
    fn debug_output_holds_no_payload_or_header_value() {
        let shown = format!("{:?}", Envelope::new("t", "card").with_header("auth", "secret"));
        assert!(!shown.contains("card") && !shown.contains("secret"), "{shown}");
    }
}
