//! For an application's own tests: see what was enqueued, and run the handlers, with no broker.
//!
//! Give each test a database or a schema of its own, on which no relay or inbox runs.

mod drain;
mod loopback;

#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
use std::time::Duration;

pub use self::drain::{DrainError, drain};
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
use crate::sql::{Dialect, SqlStore};
use crate::{Codec, Envelope, Error, Message};

/// Messages, in their order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Messages(pub Vec<Envelope>);

impl Messages {
    /// Those with the topic and kind of `M`, decoded.
    pub fn of<M: Message>(&self) -> Result<Vec<M>, Error> {
        let is_own = |it: &&Envelope| *it.topic == *M::TOPIC && it.kind.as_deref() == Some(M::KIND);
        let decoded = self.0.iter().filter(is_own).map(|it| M::Codec::decode(&it.payload));
        decoded.collect::<Result<_, _>>().map_err(|cause| Error::Decode { cause })
    }
}

/// What the transaction open on `connection` has enqueued, followed by what it has scheduled.
/// A message that goes to several places is listed once. Of one call's, listeners' come first.
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub async fn enqueued<DB: Dialect>(
    store: &SqlStore<DB>,
    connection: &mut DB::Connection,
) -> Result<Messages, Error> {
    Ok(Messages(store.uncommitted(connection).await?))
}

/// Makes every scheduled message due that much sooner, as if the time had passed.
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub async fn advance<DB: Dialect>(store: &SqlStore<DB>, time: Duration) -> Result<(), Error> {
    Ok(store.bring_forward(time).await?)
}
