//! Times, ids and digests.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de};
use stormbox::Envelope;
use uuid::Uuid;
use uuid::fmt::Hyphenated;

/// Microseconds: since the run began, or as a length of time.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Time(pub u64);

impl Time {
    /// After every other time.
    pub const NEVER: Self = Self(u64::MAX);

    /// This time, `length` later.
    pub fn plus(self, length: Self) -> Self {
        Self(self.0.saturating_add(length.0))
    }

    /// How long after `earlier` it is, or zero.
    pub fn since(self, earlier: Self) -> Self {
        Self(self.0.saturating_sub(earlier.0))
    }
}

impl From<Duration> for Time {
    fn from(duration: Duration) -> Self {
        Self(duration.as_micros() as u64)
    }
}

impl From<Time> for Duration {
    fn from(time: Time) -> Self {
        Self::from_micros(time.0)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}.{:03}s", self.0 / 1_000_000, self.0 / 1000 % 1000))
    }
}

/// A message's id. In a file it is any string.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Id {
    /// One that reads as a hyphenated UUID.
    Uuid(Uuid),
    /// Any other.
    Text(Arc<str>),
}

impl From<Uuid> for Id {
    fn from(id: Uuid) -> Self {
        Self::Uuid(id)
    }
}

impl From<&str> for Id {
    fn from(text: &str) -> Self {
        let uuid = (text.len() == Hyphenated::LENGTH).then(|| Uuid::try_parse(text).ok());
        uuid.flatten().map_or_else(|| Self::Text(text.into()), Self::Uuid)
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Text;
        impl de::Visitor<'_> for Text {
            type Value = Id;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an id, as a string")
            }

            fn visit_str<E>(self, text: &str) -> Result<Id, E> {
                Ok(text.into())
            }
        }
        deserializer.deserialize_str(Text)
    }
}

/// Shortens a UUID to the digits that tell it from its neighbours.
impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uuid(id) => {
                write!(f, "{:04x}..{:06x}", id.as_u128() >> 112, id.as_u128() & 0xff_ffff)
            }
            Self::Text(id) => id.escape_debug().fmt(f),
        }
    }
}

/// Since the Unix epoch, when this UUIDv7 was made.
pub(crate) fn time_of(id: Uuid) -> Duration {
    Duration::from_millis((id.as_u128() >> 80) as u64)
}

pub(crate) const TRACE_HEADER: &str = "traceparent";

/// The id of the trace that `message` carries.
pub(crate) fn trace(message: &Envelope) -> Option<crate::Name> {
    message.headers.get(TRACE_HEADER)?.split('-').nth(1).map(Into::into)
}

/// Stands for all that `intact` promises about a message. It fits a JSON number in any language.
pub fn digest(message: &Envelope) -> u64 {
    let Envelope { id, topic, key, kind, headers, payload, enqueued_at: _ } = message;
    let mut hasher = rustc_hash::FxHasher::default();
    (id, topic, key, kind, headers, xxhash_rust::xxh3::xxh3_64(payload)).hash(&mut hasher);
    hasher.finish() >> 11
}
