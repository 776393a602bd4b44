use std::error::Error;

/// A store operation that did not succeed.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct StoreError {
    kind: StoreErrorKind,
    cause: Box<dyn Error + Send + Sync>,
}

/// What a [`StoreError`] says about the transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreErrorKind {
    /// The database could not be reached, or did not answer. A write may have happened, or yet may.
    Unavailable,
    /// A deadlock, a serialization failure or a lock timeout. Nothing happened; try again.
    Conflict,
    /// The database refused the statement or its data. Nothing happened.
    Refused,
    /// The tables are missing, or of another version.
    Schema,
}

impl StoreError {
    /// An error of the given kind. Its text is logged, so it must hold no payload or secret.
    pub fn new(kind: StoreErrorKind, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self { kind, cause: cause.into() }
    }

    /// What it says about the transaction.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }

    /// The driver's own error, to downcast.
    pub fn cause(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.cause
    }
}
