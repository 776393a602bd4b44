//! Why a broker or a handler did not take a message, and so whose failure it is.

use std::any::Any;
use std::error::Error as StdError;
use std::fmt::{self, Display};
use std::io;

use crate::store::{StoreError, StoreErrorKind};
use crate::{BoxError, Error};

/// A broker's or handler's answer when it is not "done".
///
/// `?` makes one from any error, `anyhow`'s included, and looks through its causes. A database's
/// outage or deadlock, or a service that refuses connections, spends no attempt. A message that
/// cannot be enqueued is rejected. Anything else is [`Retry`](FailureKind::Retry).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// What the relay does about it.
    pub kind: FailureKind,
    /// For the operator. It is stored beside the message. A broker's is logged too.
    pub reason: String,
}

/// Whose failure it is. Only the first two count against the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// The message's own fault, for now: it spends an attempt and its key backs off.
    Retry,
    /// The message's own fault, for good: it is dead at once.
    Reject,
    /// Nothing can take this message yet, though others may pass: its key backs off.
    Blocked,
    /// An outage or a missing topic: the whole topic backs off, and nothing is parked.
    Unavailable,
    /// No answer in time. It is `Blocked` if the broker then answers a probe, else `Unavailable`.
    Unknown,
}

impl Failure {
    const REASON_BYTES_MAX: usize = 2000;

    /// A failure of the given kind. The reason is cut to 2,000 bytes.
    pub fn new(kind: FailureKind, reason: impl Display) -> Self {
        // PostgreSQL refuses a NUL, and a reason that cannot be stored would stall its lane.
        let mut reason = reason.to_string().replace('\0', "\\0");
        reason.truncate(reason.floor_char_boundary(Self::REASON_BYTES_MAX));
        Self { kind, reason }
    }

    /// See [`FailureKind::Retry`].
    pub fn retry(reason: impl Display) -> Self {
        Self::new(FailureKind::Retry, reason)
    }

    /// See [`FailureKind::Reject`].
    pub fn reject(reason: impl Display) -> Self {
        Self::new(FailureKind::Reject, reason)
    }

    /// See [`FailureKind::Blocked`].
    pub fn blocked(reason: impl Display) -> Self {
        Self::new(FailureKind::Blocked, reason)
    }

    /// See [`FailureKind::Unavailable`].
    pub fn unavailable(reason: impl Display) -> Self {
        Self::new(FailureKind::Unavailable, reason)
    }

    /// See [`FailureKind::Unknown`].
    pub fn unknown(reason: impl Display) -> Self {
        Self::new(FailureKind::Unknown, reason)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

// This is why a failure is not an `Error` itself.
impl<E: Into<BoxError> + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        // In a box, anyhow's error would hide the type of the one that it wraps.
        match (&error as &dyn Any).downcast_ref::<anyhow::Error>() {
            Some(wrapper) => judge(wrapper.as_ref()),
            None => judge(&*error.into()),
        }
    }
}

fn judge(error: &(dyn StdError + 'static)) -> Failure {
    let (mut texts, mut next) = (Vec::new(), Some(error));
    while let Some(error) = next {
        // A known cause ends the text, since a driver's own words may quote a value.
        if let Some(known) = known(error) {
            texts.push(known.reason);
            return Failure::new(known.kind, texts.join(": "));
        }
        texts.push(error.to_string());
        next = error.source();
    }
    Failure::retry(texts.join(": "))
}

fn known(error: &(dyn StdError + 'static)) -> Option<Failure> {
    use io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkDown, NetworkUnreachable};

    #[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
    if let Some(error) = error.downcast_ref() {
        return Some(crate::sql::failure(error));
    }
    if let Some(error) = error.downcast_ref::<StoreError>() {
        let kind = match error.kind() {
            StoreErrorKind::Refused => FailureKind::Retry,
            StoreErrorKind::Conflict => FailureKind::Blocked,
            StoreErrorKind::Unavailable | StoreErrorKind::Schema => FailureKind::Unavailable,
        };
        return Some(Failure::new(kind, error));
    }
    match error.downcast_ref() {
        Some(Error::Store(error)) => return known(error),
        Some(Error::Message(_) | Error::Encode { .. }) => return Some(Failure::reject(error)),
        _ => {}
    }
    // The address may be the message's own, so only its key waits.
    let kind = error.downcast_ref::<io::Error>()?.kind();
    matches!(kind, ConnectionRefused | HostUnreachable | NetworkUnreachable | NetworkDown)
        .then(|| Failure::blocked(error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_mark_blames_the_message_only_for_its_own_faults() {
        let store = |kind| Error::Store(StoreError::new(kind, "store"));
        let refused = || io::Error::new(io::ErrorKind::ConnectionRefused, "refused");
        let wrapped = anyhow::Error::from(store(StoreErrorKind::Conflict));
        let in_context = anyhow::Error::from(refused()).context("charging");
        let invalid = Error::from(crate::InvalidMessage::Empty("key"));
        for (failure, expected) in [
            (Failure::from("no stock"), Failure::retry("no stock")),
            (io::Error::other("odd").into(), Failure::retry("odd")),
            (anyhow::anyhow!("a").context("b").into(), Failure::retry("b: a")),
            (store(StoreErrorKind::Refused).into(), Failure::retry("store")),
            (store(StoreErrorKind::Unavailable).into(), Failure::unavailable("store")),
            (wrapped.into(), Failure::blocked("store")),
            (refused().into(), Failure::blocked("refused")),
            (in_context.into(), Failure::blocked("charging: refused")),
            (invalid.into(), Failure::reject("invalid message: the key is empty")),
        ] {
            assert_eq!(failure, expected);
        }
    }

    #[test]
    fn any_reason_can_be_stored() {
        let reason = Failure::retry(format!("\0x{}", "é".repeat(5000))).reason;
        assert!(reason.starts_with("\\0x"));
        assert_eq!(reason.len(), 1999);
    }
}
