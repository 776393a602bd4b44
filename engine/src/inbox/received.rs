//! A message as its handler gets it.

use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;
use uuid::Uuid;

use super::ids;
use crate::store::Row;
use crate::{BoxError, Codec, Envelope, Failure, Message};

/// What a handler can take: a [`Message`], or the raw [`Bytes`] of any kind.
#[diagnostic::on_unimplemented(
    message = "a handler cannot take `{Self}`",
    note = "it takes `Received<M>` for a type with #[derive(stormbox::Message)], or `Received<Bytes>`"
)]
pub trait Payload: sealed::Decode + Send + 'static {}

impl<M: Message + Send + 'static> Payload for M {}
impl Payload for Bytes {}

pub(super) mod sealed {
    use super::{BoxError, Bytes, Codec, Message};

    pub trait Decode: Sized {
        /// The topic and kind, if the type has them.
        const NAMES: Option<(&'static str, &'static str)>;

        fn decode(payload: &Bytes) -> Result<Self, BoxError>;
    }

    impl<M: Message> Decode for M {
        const NAMES: Option<(&'static str, &'static str)> = Some((M::TOPIC, M::KIND));

        fn decode(payload: &Bytes) -> Result<Self, BoxError> {
            M::Codec::decode(payload)
        }
    }

    impl Decode for Bytes {
        const NAMES: Option<(&'static str, &'static str)> = None;

        fn decode(payload: &Bytes) -> Result<Self, BoxError> {
            Ok(payload.clone())
        }
    }
}

/// A decoded message, to which it dereferences, and what came with it.
pub struct Received<M> {
    message: M,
    envelope: Envelope,
    consumer: Arc<str>,
    attempt: u32,
}

impl<M: Payload> Received<M> {
    pub(super) fn decode(consumer: &Arc<str>, row: &Row) -> Result<Self, Failure> {
        let message = M::decode(&row.message.payload)
            .map_err(|error| Failure::reject(format!("its payload does not decode: {error}")))?;
        let (envelope, attempt) = (row.message.clone(), row.tries.attempts.saturating_add(1));
        Ok(Self { message, envelope, consumer: consumer.clone(), attempt })
    }
}

impl<M> Received<M> {
    /// The message alone.
    pub fn into_inner(self) -> M {
        self.message
    }

    /// Its id, topic, key, kind, headers, bytes and enqueue time.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// 1 at first, and one more after each failure that counted against it.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// A key for an outside service to recognise a repeat by. It is the same in every attempt,
    /// process and release, and differs between consumers.
    pub fn idempotency_key(&self) -> Uuid {
        ids::digest(&[self.envelope.id.as_bytes(), self.consumer.as_bytes()].concat())
    }
}

impl<M> Deref for Received<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.message
    }
}

// By hand, so that the message cannot reach a log.
impl<M> std::fmt::Debug for Received<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Received");
        fields.field("envelope", &self.envelope).field("attempt", &self.attempt).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idempotency_key_never_changes() {
        let envelope = Envelope::new("t", "").with_id(Uuid::from_u128(7));
        let key = |consumer: &str, attempt| {
            let (envelope, consumer) = (envelope.clone(), consumer.into());
            Received { message: (), envelope, consumer, attempt }.idempotency_key().to_string()
        };
        assert_eq!([key("mail", 1), key("mail", 2)], ["9b13b6d9-ef2e-8837-823a-7ffeec85900a"; 2]);
        assert_ne!(key("sms", 1), key("mail", 1));
    }
}
