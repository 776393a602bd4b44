use crate::store::StoreError;
use crate::{InvalidMessage, InvalidSetting};

/// Why an enqueue failed, or a relay or an inbox could not start. An outage never ends either one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No broker could carry the message. Nothing was written.
    #[error("invalid message: {0}")]
    Message(#[from] InvalidMessage),
    /// A setting cannot work.
    #[error("invalid setting: {0}")]
    Setting(#[from] InvalidSetting),
    /// An inbox's handlers cannot work as they were given.
    #[error("invalid handler for {topic}: {reason}")]
    Handler {
        /// The topic and consumer.
        topic: String,
        /// What is wrong.
        reason: String,
    },
    /// The database failed, or lacks the tables.
    #[error(transparent)]
    Store(#[from] StoreError),
}
