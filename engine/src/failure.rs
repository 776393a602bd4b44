//! Why a broker or a handler did not take a message, and so whose failure it is.

use std::fmt::Display;

/// A broker's or handler's answer when it is not "done".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Failure {
    /// What the relay does about it.
    pub kind: FailureKind,
    /// For the operator. It is logged and stored, so keep payloads and secrets out of it.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_reason_can_be_stored() {
        let reason = Failure::retry(format!("\0x{}", "é".repeat(5000))).reason;
        assert!(reason.starts_with("\\0x"));
        assert_eq!(reason.len(), 1999);
    }
}
