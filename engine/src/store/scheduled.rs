//! Messages that are enqueued later.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::{Envelope, Timestamp};

/// When a scheduled message is enqueued, by the database's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    /// This long after the statement that schedules it.
    After(Duration),
    /// At this time, or at once if it has passed.
    At(Timestamp),
}

impl From<Duration> for Due {
    fn from(delay: Duration) -> Self {
        Self::After(delay)
    }
}

impl From<SystemTime> for Due {
    fn from(time: SystemTime) -> Self {
        let since_epoch = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self::At(Timestamp(since_epoch.as_micros().try_into().unwrap_or(i64::MAX)))
    }
}

/// A message that waits for its time. It is one row for all its destinations, so that it is
/// cancelled for all or for none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scheduled {
    /// The message.
    pub message: Envelope,
    /// Its time.
    pub due: Due,
    /// It goes to the broker.
    pub to_broker: bool,
    /// The consumers to whose local topics it goes.
    pub listeners: Vec<Arc<str>>,
}

/// What [`promote_due`](super::Store::promote_due) did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Promotion {
    /// How many messages it enqueued.
    pub messages: usize,
    /// How long until the first is due, as it found them: zero if one was, and `None` if there
    /// were none.
    pub first_due_in: Option<Duration>,
}
