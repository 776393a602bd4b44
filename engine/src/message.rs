//! Types that are messages, and how they become bytes.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{BoxError, Envelope, Error};

/// A type that is sent as a message. It is usually [derived](derive@crate::Message).
///
/// ```
/// use serde::{Deserialize, Serialize};
/// use stormbox::Message;
///
/// #[derive(Serialize, Deserialize, Message)]
/// #[message(topic = "payments", kind = "payment.requested")]
/// struct Requested { #[key] account: u32, cents: i64 }
///
/// let envelope = Requested { account: 7, cents: 250 }.envelope()?.with_header("tenant", "a");
/// assert_eq!(envelope.key.as_deref(), Some("7"));
/// assert_eq!(envelope.payload, r#"{"account":7,"cents":250}"#);
/// # Ok::<(), stormbox::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a message",
    note = "add #[derive(stormbox::Message)] and #[message(topic = \"..\", kind = \"..\")] to it"
)]
pub trait Message: Sized {
    /// The Kafka topic or RabbitMQ exchange.
    const TOPIC: &'static str;
    /// What tells it from the topic's other messages, and so chooses its handler.
    const KIND: &'static str;
    /// How it becomes bytes.
    type Codec: Codec<Self>;

    /// Messages with the same topic and key keep their order.
    fn key(&self) -> Option<String>;

    /// The message as it is stored, to which headers or an id can be added.
    fn envelope(&self) -> Result<Envelope, Error> {
        let payload = Self::Codec::encode(self).map_err(|cause| Error::Encode { cause })?;
        let envelope = Envelope::new(Self::TOPIC, payload).with_kind(Self::KIND);
        Ok(Envelope { key: self.key(), ..envelope })
    }
}

/// A way between a `T` and its bytes.
///
/// ```
/// use stormbox::{BoxError, Bytes, Codec, Message};
///
/// #[derive(Message)]
/// #[message(topic = "notes", kind = "note", codec = Text)]
/// struct Note(String);
///
/// struct Text;
///
/// impl Codec<Note> for Text {
///     fn encode(note: &Note) -> Result<Bytes, BoxError> {
///         Ok(note.0.clone().into())
///     }
///
///     fn decode(payload: &Bytes) -> Result<Note, BoxError> {
///         Ok(Note(str::from_utf8(payload)?.to_owned()))
///     }
/// }
///
/// assert_eq!(Note("hello".into()).envelope()?.payload, "hello");
/// # Ok::<(), stormbox::Error>(())
/// ```
pub trait Codec<T> {
    /// The payload for `message`.
    fn encode(message: &T) -> Result<Bytes, BoxError>;

    /// The message in `payload`, which any producer may have written. An error makes it a dead
    /// letter, with that reason.
    fn decode(payload: &Bytes) -> Result<T, BoxError>;
}

/// The default codec: JSON, through serde.
#[derive(Clone, Copy, Debug)]
pub struct Json;

impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    fn encode(message: &T) -> Result<Bytes, BoxError> {
        Ok(serde_json::to_vec(message)?.into())
    }

    fn decode(payload: &Bytes) -> Result<T, BoxError> {
        Ok(serde_json::from_slice(payload)?)
    }
}

/// What can be enqueued: a reference to a [`Message`], or an [`Envelope`] with raw bytes.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be enqueued",
    label = "expected a message or an `Envelope`",
    note = "a type becomes a message with #[derive(stormbox::Message)]; enqueue it by reference"
)]
pub trait IntoEnvelope {
    /// Encodes it.
    fn into_envelope(self) -> Result<Envelope, Error>;
}

impl IntoEnvelope for Envelope {
    fn into_envelope(self) -> Result<Envelope, Error> {
        Ok(self)
    }
}

impl<M: Message> IntoEnvelope for &M {
    fn into_envelope(self) -> Result<Envelope, Error> {
        self.envelope()
    }
}
