//! The producing side: messages written in the application's own transaction.

use std::sync::Arc;

use tokio::sync::Notify;
use uuid::Uuid;

use crate::broker::Broker;
use crate::routing::Routing;
use crate::store::{Scheduled, Transactional};
use crate::trace::TraceContext;
use crate::{
    Clock, Due, Envelope, Error, Inbox, IntoEnvelope, InvalidMessage, Message, Relay, To,
    TokioClock,
};

/// Writes messages that are sent if, and only if, the surrounding transaction commits.
///
/// It is cheap to clone. Give it its routes first: a clone keeps those that it was made with.
pub struct Outbox<S> {
    store: Arc<S>,
    clock: Arc<dyn Clock>,
    routing: Arc<Routing>,
    hurry_relay: Arc<Notify>,
    hurry_inbox: Arc<Notify>,
}

impl<S> Clone for Outbox<S> {
    fn clone(&self) -> Self {
        Self {
            store: self.store.clone(),
            clock: self.clock.clone(),
            routing: self.routing.clone(),
            hurry_relay: self.hurry_relay.clone(),
            hurry_inbox: self.hurry_inbox.clone(),
        }
    }
}

impl<S: Transactional> Outbox<S> {
    /// An outbox in `store`'s tables, which sends every message to the broker.
    pub fn new(store: impl Into<Arc<S>>) -> Self {
        let (routing, hurry_relay, hurry_inbox) = Default::default();
        Self { store: store.into(), clock: TokioClock::shared(), routing, hurry_relay, hurry_inbox }
    }

    /// Takes ids and time from `clock`, as a simulation must.
    pub fn with_clock(mut self, clock: Arc<dyn Clock>) -> Self {
        self.clock = clock;
        self
    }

    /// Sends each `M` to exactly these places. Name [`To::Broker`] if it is to go there as well.
    ///
    /// A copy is stored for each listener in the enqueuing transaction. Each is then handled, and
    /// retried, on its own by [`inbox`](Self::inbox), in this process or after a restart.
    pub fn with_route<M: Message>(mut self, to: &[To]) -> Result<Self, Error> {
        Arc::make_mut(&mut self.routing).add(M::TOPIC, Some(M::KIND), to)?;
        Ok(self)
    }

    /// The same for those messages of `topic` whose kind has no route of its own.
    pub fn with_topic_route(mut self, topic: &str, to: &[To]) -> Result<Self, Error> {
        Arc::make_mut(&mut self.routing).add(topic, None, to)?;
        Ok(self)
    }

    /// Adds `message` to the transaction open on `connection`, and returns its id.
    ///
    /// With no transaction open, a listener's message is refused, and any other commits by itself.
    pub fn enqueue<'a, M: IntoEnvelope>(
        &'a self,
        connection: &'a mut S::Connection,
        message: M,
    ) -> impl Future<Output = Result<Uuid, Error>> + use<'a, S, M> {
        let message = self.prepare(message, TraceContext::current().as_ref());
        async move {
            let message = [message?];
            self.write(connection, &message).await.map(|()| message[0].id)
        }
    }

    /// Adds `messages`, in order, and returns their ids. If one is invalid, none is written.
    pub fn enqueue_all<'a, I: IntoIterator<Item: IntoEnvelope>>(
        &'a self,
        connection: &'a mut S::Connection,
        messages: I,
    ) -> impl Future<Output = Result<Vec<Uuid>, Error>> + use<'a, S, I> {
        let trace = TraceContext::current();
        let messages: Result<Vec<_>, _> =
            messages.into_iter().map(|message| self.prepare(message, trace.as_ref())).collect();
        async move {
            let messages = messages?;
            self.write(connection, &messages).await?;
            Ok(messages.iter().map(|message| message.id).collect())
        }
    }

    /// Has `message` enqueued once it is `due`: after a `Duration`, or at a `SystemTime`. Returns
    /// its id, for [`cancel`](Self::cancel). An id of your own is good for one firing: inboxes take
    /// a second for a repeat. It is refused while another message is scheduled under it.
    ///
    /// The database's clock decides, and any running relay or inbox sees to it. Until then the
    /// message holds no key; from then on it is a message like any other.
    pub fn schedule<'a, M: IntoEnvelope, D: Into<Due>>(
        &'a self,
        connection: &'a mut S::Connection,
        message: M,
        due: D,
    ) -> impl Future<Output = Result<Uuid, Error>> + use<'a, S, M, D> {
        let (message, due) = (self.prepare(message, TraceContext::current().as_ref()), due.into());
        async move {
            let message = message?;
            let to_broker = self.routing.goes_to_broker(&message);
            let listeners = self.routing.listeners(&message).cloned().collect();
            let scheduled = Scheduled { message, due, to_broker, listeners };
            self.store.schedule(connection, &scheduled).await?;
            Ok(scheduled.message.id)
        }
    }

    /// Cancels a scheduled message. If this returns `true` and the transaction commits, it is
    /// never sent. `false` means that it is on its way or gone, or was never scheduled.
    pub async fn cancel(&self, connection: &mut S::Connection, id: Uuid) -> Result<bool, Error> {
        Ok(self.store.cancel(connection, id).await?)
    }

    /// A relay for this process, which polls sooner whenever this outbox enqueues.
    pub fn relay(&self, broker: Arc<dyn Broker>) -> Relay {
        Relay::new(self.store.clone(), broker)
            .with_clock(self.clock.clone())
            .hurried_by(self.hurry_relay.clone())
    }

    /// An inbox for this outbox's listeners, each of which needs a handler in it.
    pub fn inbox(&self) -> Inbox<S> {
        Inbox::<S>::new(self.store.clone())
            .with_clock(self.clock.clone())
            .fed_by(self.routing.clone(), self.hurry_inbox.clone())
    }

    fn prepare(
        &self,
        message: impl IntoEnvelope,
        trace: Option<&TraceContext>,
    ) -> Result<Envelope, Error> {
        let mut message = message.into_envelope()?;
        if let Some(trace) = trace {
            trace.add_to(&mut message);
        }
        message.check()?;
        // Some databases cannot tell an empty key from none, and it is seldom meant.
        if message.key.as_deref() == Some("") {
            return Err(InvalidMessage::Empty("key").into());
        }
        if message.id.is_nil() {
            message.id = self.clock.new_id();
        }
        Ok(message)
    }

    async fn write(&self, on: &mut S::Connection, messages: &[Envelope]) -> Result<(), Error> {
        let mut local = Vec::new();
        for message in messages {
            local.extend(self.routing.listeners(message).map(|listener| (&**listener, message)));
        }
        let mut outgoing = std::borrow::Cow::Borrowed(messages);
        if !local.is_empty() {
            self.store.enqueue_local(on, &local).await?;
            self.hurry_inbox.notify_one();
            outgoing =
                messages.iter().filter(|it| self.routing.goes_to_broker(it)).cloned().collect();
        }
        if !outgoing.is_empty() {
            self.store.enqueue(on, &outgoing).await?;
            self.hurry_relay.notify_one();
        }
        Ok(())
    }
}

/// What [`#[enqueue]`](macro@crate::enqueue) calls. It is a trait for the sake of its error message.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "#[enqueue] cannot go on a function that returns `{Self}`",
    note = "it must return a `Result` whose value has #[derive(stormbox::Message)]",
    note = "its error must convert from `stormbox::Error`, as `anyhow::Error` and `Failure` do"
)]
pub trait EnqueueOk: Sized {
    fn enqueue_ok<S: Transactional>(
        self,
        outbox: &Outbox<S>,
        connection: &mut S::Connection,
    ) -> impl Future<Output = Self>;
}

#[diagnostic::do_not_recommend]
impl<M: Message, E: From<Error>> EnqueueOk for Result<M, E> {
    async fn enqueue_ok<S: Transactional>(
        self,
        outbox: &Outbox<S>,
        on: &mut S::Connection,
    ) -> Self {
        let message = self?;
        outbox.enqueue(on, &message).await?;
        Ok(message)
    }
}
