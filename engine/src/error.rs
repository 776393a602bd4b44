use crate::store::StoreError;
use crate::{InvalidMessage, InvalidSetting};

/// An error of any type.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why an enqueue failed, or a relay or an inbox could not start. An outage never ends either one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No broker could carry the message. Nothing was written.
    #[error("invalid message: {0}")]
    Message(InvalidMessage),
    /// A message's codec failed. Nothing was written.
    #[error("the message cannot be encoded: {cause}")]
    Encode {
        /// The codec's error.
        cause: BoxError,
    },
    /// A payload is not what its kind says.
    #[error("the message cannot be decoded: {cause}")]
    Decode {
        /// The codec's error.
        cause: BoxError,
    },
    /// A setting cannot work.
    #[error("invalid setting: {0}")]
    Setting(InvalidSetting),
    /// A route cannot work, or contradicts another.
    #[error("invalid route for {topic:?}: {reason}")]
    Route {
        /// Its topic.
        topic: String,
        /// What is wrong.
        reason: String,
    },
    /// An inbox's handlers cannot work as they were given.
    #[error("invalid handlers for {consumer:?}: {reason}")]
    Handler {
        /// Whose they are.
        consumer: String,
        /// What is wrong.
        reason: String,
    },
    /// The database failed, or lacks the tables.
    #[error(transparent)]
    Store(#[from] StoreError),
}

// By hand, since as a source it would be printed twice.
impl From<InvalidMessage> for Error {
    fn from(error: InvalidMessage) -> Self {
        Self::Message(error)
    }
}

impl From<InvalidSetting> for Error {
    fn from(error: InvalidSetting) -> Self {
        Self::Setting(error)
    }
}
