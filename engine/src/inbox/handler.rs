//! The application's functions, in the one shape that the dispatcher runs.

use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{Payload, Received};
use crate::Failure;
use crate::store::Row;

type Outcome = Result<(), Failure>;

/// An async function of a borrowed connection and an `M`, whose future is `Send`.
#[diagnostic::on_unimplemented(
    message = "this function cannot be a handler",
    note = "it must be `async`, take `&mut` the connection and the message, and return `Result<(), Failure>`",
    note = "what it holds across an `await` must be `Send`"
)]
pub trait HandlerFn<'c, C: 'c, M>: FnOnce(&'c mut C, M) -> Self::Future {
    /// Names the future, which `AsyncFnOnce` cannot yet do.
    type Future: Future<Output = Outcome> + Send + 'c;
}

impl<'c, C: 'c, M, F, R> HandlerFn<'c, C, M> for F
where
    F: FnOnce(&'c mut C, M) -> R,
    R: Future<Output = Outcome> + Send + 'c,
{
    type Future = R;
}

type InTransaction<C> =
    dyn for<'c> Fn(&'c mut C, &Arc<str>, &[&Row]) -> BoxFuture<'c, Outcome> + Send + Sync;
type Outside = dyn Fn(&Arc<str>, &Row) -> BoxFuture<'static, Outcome> + Send + Sync;

/// Each takes the consumer's name, and the rows to decode.
pub(super) enum Work<C> {
    InTransaction { run: Arc<InTransaction<C>>, takes_batches: bool },
    Outside(Arc<Outside>),
}

/// A function for one topic's messages of one kind, on connections of type `C`.
///
/// The function is an `async fn` or an async closure. It is cloned for each run, so a closure can
/// own an [`Outbox`](crate::Outbox) or an `Arc`. It answers `Ok`, or with a [`Failure`], which `?`
/// makes from any error. A panic or a timeout spends an attempt.
///
/// The topic and kind are those of the [`Message`](crate::Message) that it takes. A function that
/// takes [`Bytes`] needs [`on_topic`](Self::on_topic), and gets the kinds that have no other.
///
/// ```
/// # use stormbox::{Failure, Handler, Message, Outbox, Received, store::Transactional};
/// # #[derive(serde::Serialize, serde::Deserialize, Message)]
/// # #[message(topic = "orders", kind = "order.placed")]
/// # struct Placed { order: u64 }
/// # #[derive(serde::Serialize, serde::Deserialize, Message)]
/// # #[message(topic = "parcels", kind = "parcel.sent")]
/// # struct Sent { order: u64 }
/// fn ship<S: Transactional>(outbox: Outbox<S>) -> Handler<S::Connection> {
///     Handler::new(async move |tx: &mut S::Connection, placed: Received<Placed>| {
///         outbox.enqueue(tx, &Sent { order: placed.order }).await?;
///         Ok(())
///     })
/// }
/// ```
pub struct Handler<C> {
    pub(super) topic: Option<Arc<str>>,
    pub(super) kind: Option<&'static str>,
    pub(super) work: Work<C>,
}

impl<C> Clone for Handler<C> {
    fn clone(&self) -> Self {
        let work = match &self.work {
            Work::InTransaction { run, takes_batches } => {
                Work::InTransaction { run: run.clone(), takes_batches: *takes_batches }
            }
            Work::Outside(run) => Work::Outside(run.clone()),
        };
        Self { topic: self.topic.clone(), kind: self.kind, work }
    }
}

impl<C: Send + 'static> Handler<C> {
    /// Runs `function` in a transaction for each message. It may run more than once, but what it
    /// writes and enqueues there commits once if it returns `Ok`, and not at all otherwise.
    pub fn new<M: Payload, F>(function: F) -> Self
    where
        F: AsyncFnOnce(&mut C, Received<M>) -> Outcome + for<'c> HandlerFn<'c, C, Received<M>>,
        F: Clone + Send + Sync + 'static,
    {
        Self::in_transaction::<M, _>(function, false, |mut messages| messages.pop())
    }

    /// The same for up to [`handler_batch_max`](crate::Settings::handler_batch_max) messages in
    /// one transaction, in their order. It does not wait for a batch to fill.
    ///
    /// A batch that fails counts against no message. Each then runs in a batch of its own, so that
    /// only the culprit is retried. After a timeout, batches are smaller until they are quick again.
    pub fn batch<M: Payload, F>(function: F) -> Self
    where
        F: AsyncFnOnce(&mut C, Vec<Received<M>>) -> Outcome,
        F: for<'c> HandlerFn<'c, C, Vec<Received<M>>> + Clone + Send + Sync + 'static,
    {
        Self::in_transaction::<M, _>(function, true, Some)
    }

    /// Runs `function` with no transaction, for a call to an outside service.
    ///
    /// This is **at least once**: a crash, a timeout or a takeover repeats a call that may have
    /// succeeded. Pass [`Received::idempotency_key`] to the service.
    pub fn without_transaction<M: Payload, F, R>(function: F) -> Self
    where
        F: FnOnce(Received<M>) -> R + Clone + Send + Sync + 'static,
        R: Future<Output = Outcome> + Send + 'static,
    {
        let run = move |consumer: &Arc<str>, row: &Row| match Received::decode(consumer, row) {
            Ok(message) => function.clone()(message).boxed(),
            Err(failure) => ready(Err(failure)).boxed(),
        };
        Self::of::<M>(Work::Outside(Arc::new(run)))
    }

    /// Drops the messages of `topic` whose kind has no other handler. Otherwise they are dead
    /// letters, which hold their keys.
    pub fn ignore_rest(topic: &str) -> Self {
        Self::batch(async |_: &mut C, _: Vec<Received<Bytes>>| Ok(())).on_topic(topic)
    }

    /// Takes its messages from `topic`, whatever their type says.
    pub fn on_topic(mut self, topic: &str) -> Self {
        self.topic = Some(topic.into());
        self
    }

    fn in_transaction<M: Payload, A: 'static>(
        function: impl for<'c> HandlerFn<'c, C, A> + Clone + Send + Sync + 'static,
        takes_batches: bool,
        argument: fn(Vec<Received<M>>) -> Option<A>,
    ) -> Self {
        let run: Arc<InTransaction<C>> = Arc::new(move |connection, consumer, rows| {
            let decoded: Result<_, _> =
                rows.iter().map(|row| Received::decode(consumer, row)).collect();
            match decoded.map(argument) {
                Ok(Some(argument)) => function.clone()(connection, argument).boxed(),
                nothing => ready(nothing.map(drop)).boxed(),
            }
        });
        Self::of::<M>(Work::InTransaction { run, takes_batches })
    }

    fn of<M: Payload>(work: Work<C>) -> Self {
        let (topic, kind) = M::NAMES.unzip();
        Self { topic: topic.map(Into::into), kind, work }
    }

    pub(super) fn takes_batches(&self) -> bool {
        matches!(self.work, Work::InTransaction { takes_batches: true, .. })
    }

    /// Changes each of its answers.
    pub(crate) fn map_outcome(
        mut self,
        change: impl Fn(Outcome) -> Outcome + Clone + Send + Sync + 'static,
    ) -> Self {
        match &mut self.work {
            Work::InTransaction { run, .. } => {
                let inner = run.clone();
                *run = Arc::new(move |on, name, rows| {
                    inner(on, name, rows).map(change.clone()).boxed()
                });
            }
            Work::Outside(run) => {
                let inner = run.clone();
                *run = Arc::new(move |name, row| inner(name, row).map(change.clone()).boxed());
            }
        }
        self
    }
}
