//! The bare inbox check, for an application with a consumer loop of its own.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::RemoteHandle;

use super::ids;
use crate::envelope::check_name;
use crate::environment::Environment;
use crate::store::Transactional;
use crate::{Clock, Error, InvalidMessage, Settings, TokioClock};

/// Keeps the first purge from contending with the transaction that starts it.
const FIRST_PURGE_DELAY: Duration = Duration::from_secs(1);

/// The message ids that one consumer has seen.
///
/// Ask in the transaction that makes the effect, commit, and only then acknowledge the message.
/// Keep it, or a clone, for as long as you consume: it purges ids past
/// [`id_retention`](Settings::id_retention) in the background. A repeat that comes later than
/// that is taken for new.
pub struct SeenIds<S> {
    store: Arc<S>,
    consumer: Arc<str>,
    environment: Environment,
    purge: Arc<OnceLock<RemoteHandle<()>>>,
}

impl<S> Clone for SeenIds<S> {
    fn clone(&self) -> Self {
        Self {
            store: self.store.clone(),
            consumer: self.consumer.clone(),
            environment: self.environment.clone(),
            purge: self.purge.clone(),
        }
    }
}

impl<S: Transactional> SeenIds<S> {
    /// Those of `consumer`, which are also those of an [`Inbox`](super::Inbox) with that name.
    pub fn new(store: impl Into<Arc<S>>, consumer: &str) -> Result<Self, Error> {
        let invalid = |reason| Error::Handler { consumer: consumer.to_owned(), reason };
        check_name("consumer", consumer).map_err(|error| invalid(error.to_string()))?;
        let (store, clock) = (store.into(), TokioClock::shared());
        let environment = Environment { store: store.clone(), clock, settings: Arc::default() };
        Ok(Self { store, consumer: consumer.into(), environment, purge: Arc::default() })
    }

    /// Replaces the settings, of which the purge uses a few.
    pub fn with_settings(mut self, settings: Settings) -> Result<Self, Error> {
        settings.check()?;
        (self.environment.settings, self.purge) = (Arc::new(settings), Arc::default());
        Ok(self)
    }

    /// Takes time, chance and tasks from `clock`, as a simulation must.
    pub fn with_clock(mut self, clock: Arc<dyn Clock>) -> Self {
        self.environment.clock = clock;
        self
    }

    /// Records `id` in the transaction open on `connection`, and says whether it is new.
    ///
    /// It waits for any other transaction that has recorded the id, so only one of them hears
    /// `true` and commits. An id is any bytes; a UUID is the same as text and as a `Uuid`.
    pub fn first_time<'a, I: AsRef<[u8]>>(
        &'a self,
        connection: &'a mut S::Connection,
        id: I,
    ) -> impl Future<Output = Result<bool, Error>> + use<'a, S, I> {
        let answers = self.first_times(connection, [id]);
        async { Ok(answers.await? == [true]) }
    }

    /// The same for each of `ids`, in their order. Of two that are equal, only the first is new.
    pub fn first_times<'a, I: IntoIterator<Item: AsRef<[u8]>>>(
        &'a self,
        connection: &'a mut S::Connection,
        ids: I,
    ) -> impl Future<Output = Result<Vec<bool>, Error>> + use<'a, S, I> {
        let read = |id: I::Item| match id.as_ref() {
            // All messages with no id would be taken for one.
            [] => Err(InvalidMessage::Empty("id")),
            id => Ok(ids::from_bytes(id)),
        };
        let ids: Result<Vec<_>, _> = ids.into_iter().map(read).collect();
        async move {
            self.purge.get_or_init(|| self.start_purge());
            Ok(self.store.record_ids(connection, &self.consumer, &ids?).await?)
        }
    }

    fn start_purge(&self) -> RemoteHandle<()> {
        let (environment, consumer) = (self.environment.clone(), self.consumer.clone());
        self.environment.clock.start(async move {
            environment.clock.sleep(FIRST_PURGE_DELAY).await;
            ids::purge(&environment, &consumer).await;
        })
    }
}
