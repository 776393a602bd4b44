//! What an error of sqlx means for a transaction, and for the message in hand.

use sqlx::error::DatabaseError;

use super::dialect;
use crate::Failure;
use crate::store::{StoreError, StoreErrorKind};

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        match diagnose(&error) {
            (kind, Some(text)) => Self::new(kind, text),
            (kind, None) => Self::new(kind, error),
        }
    }
}

/// Its kind, and a text to use instead if the driver's own may hold a value.
fn diagnose(error: &sqlx::Error) -> (StoreErrorKind, Option<String>) {
    use sqlx::Error::*;
    let refused = |text: String| (StoreErrorKind::Refused, Some(text));
    match error {
        Database(answer) => match classify(&**answer) {
            (StoreErrorKind::Refused, quotes_data) => refused(describe(&**answer, quotes_data)),
            (kind, _) => (kind, None),
        },
        Io(_) | Tls(_) | Protocol(_) | Configuration(_) | PoolTimedOut | PoolClosed
        | WorkerCrashed | BeginFailed => (StoreErrorKind::Unavailable, None),
        ColumnDecode { index, .. } => refused(format!("column {index} could not be decoded")),
        Decode(_) => refused("a value could not be decoded".into()),
        _ => (StoreErrorKind::Refused, None),
    }
}

/// What `?` on a handler's own statement means. An outage, a deadlock or a lock timeout does not
/// count against the message; anything else spends an attempt.
pub(crate) fn failure(error: &sqlx::Error) -> Failure {
    let (kind, text) = diagnose(error);
    let text = text.unwrap_or_else(|| error.to_string());
    // Neither may stop the topic: a missing table may be a slip in one branch of the handler, and
    // an outage may be that of another database, which only this message needs.
    match kind {
        StoreErrorKind::Unavailable | StoreErrorKind::Conflict if !is_statements_fault(error) => {
            Failure::blocked(text)
        }
        _ => Failure::retry(text),
    }
}

/// What looks like an outage, but comes back whenever the same statement is sent.
fn is_statements_fault(error: &sqlx::Error) -> bool {
    match error {
        // Such as too many parameters.
        sqlx::Error::Protocol(_) => true,
        #[cfg(feature = "postgres")]
        sqlx::Error::Database(error) => {
            error.try_downcast_ref().is_some_and(dialect::postgres::is_statements_fault)
        }
        _ => false,
    }
}

/// The error's kind, and whether its text may quote a value.
fn classify(error: &dyn DatabaseError) -> (StoreErrorKind, bool) {
    #[cfg(feature = "postgres")]
    if let Some(error) = error.try_downcast_ref() {
        return (dialect::postgres::classify(error), dialect::postgres::quotes_data(error));
    }
    #[cfg(feature = "mysql")]
    if let Some(error) = error.try_downcast_ref() {
        return (dialect::mysql::classify(error), dialect::mysql::quotes_data(error));
    }
    #[cfg(feature = "sqlite")]
    if let Some(error) = error.try_downcast_ref() {
        return (dialect::sqlite::classify(error), false);
    }
    (StoreErrorKind::Refused, true)
}

fn describe(error: &dyn DatabaseError, quotes_data: bool) -> String {
    let mut text = error.message();
    if quotes_data {
        text = text.split(['"', '\'', '«', '»', '„', ':']).next().unwrap_or_default().trim_end();
    }
    format!("the database refused a statement ({}): {text}", error.code().unwrap_or_default())
}
