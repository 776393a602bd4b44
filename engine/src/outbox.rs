//! The producing side: messages written in the application's own transaction.

use std::sync::Arc;

use tokio::sync::Notify;
use uuid::Uuid;

use crate::broker::Broker;
use crate::store::Transactional;
use crate::{Clock, Envelope, Error, InvalidMessage, Relay, TokioClock};

/// Writes messages that are sent if, and only if, the surrounding transaction commits.
pub struct Outbox<S> {
    store: Arc<S>,
    clock: Arc<dyn Clock>,
    enqueued: Arc<Notify>,
}

impl<S> Clone for Outbox<S> {
    fn clone(&self) -> Self {
        Self {
            store: self.store.clone(),
            clock: self.clock.clone(),
            enqueued: self.enqueued.clone(),
        }
    }
}

impl<S: Transactional> Outbox<S> {
    /// An outbox in `store`'s tables.
    pub fn new(store: impl Into<Arc<S>>) -> Self {
        Self { store: store.into(), clock: TokioClock::shared(), enqueued: Arc::default() }
    }

    /// Takes ids and time from `clock`, as a simulation must.
    pub fn with_clock(mut self, clock: Arc<dyn Clock>) -> Self {
        self.clock = clock;
        self
    }

    /// Adds `message` to the transaction open on `connection`, and returns its id.
    pub async fn enqueue(
        &self,
        connection: &mut S::Connection,
        mut message: Envelope,
    ) -> Result<Uuid, Error> {
        self.write(connection, std::slice::from_mut(&mut message)).await?;
        Ok(message.id)
    }

    /// Adds `messages`, in order, and returns their ids. If one is invalid, none is written.
    pub async fn enqueue_all(
        &self,
        connection: &mut S::Connection,
        mut messages: Vec<Envelope>,
    ) -> Result<Vec<Uuid>, Error> {
        if !messages.is_empty() {
            self.write(connection, &mut messages).await?;
        }
        Ok(messages.iter().map(|message| message.id).collect())
    }

    /// A relay for this process, which polls sooner whenever this outbox enqueues.
    pub fn relay(&self, broker: Arc<dyn Broker>) -> Relay {
        Relay::new(self.store.clone(), broker)
            .with_clock(self.clock.clone())
            .hurried_by(self.enqueued.clone())
    }

    async fn write(
        &self,
        connection: &mut S::Connection,
        messages: &mut [Envelope],
    ) -> Result<(), Error> {
        for message in messages.iter_mut() {
            message.check()?;
            // Some databases cannot tell an empty key from none, and it is seldom meant.
            if message.key.as_deref() == Some("") {
                return Err(InvalidMessage::Empty("key").into());
            }
            if message.id.is_nil() {
                message.id = self.clock.new_id();
            }
        }
        self.store.enqueue(connection, messages).await?;
        self.enqueued.notify_one();
        Ok(())
    }
}
