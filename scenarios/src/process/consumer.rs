//! The handlers of the SMS and statement services, which copy each movement into their book.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use stormbox::store::Transactional;
use stormbox::{Bytes, Envelope, Failure, Handler, Received};
use uuid::Uuid;

use super::Service;
use crate::bank::{self, Entry, Movement};
use crate::history::{Admitted, TRACE_HEADER, What};
use crate::seams::Session;
use crate::typed::{Announcement, Charged, Wired};
use crate::{Consumption, Name, Role};

/// Under this name the outside service keeps the idempotency keys of all its callers.
const OUTSIDE_SERVICE: &str = "outside";

/// A message, and what it announces.
pub(super) type Item<'a> = (&'a Envelope, Movement);

/// One service's handlers for one topic.
pub(super) struct Bookkeeper<C> {
    service: Arc<Service<C>>,
    topic: Name,
    /// Only for a topic with a limit.
    running: Option<Counts>,
}

impl<C: Send + 'static> Bookkeeper<C> {
    pub fn handlers(service: &Arc<Service<C>>, topic: &Name) -> Vec<Handler<Session<C>>> {
        let running =
            service.plan.rules(topic).and_then(|it| it.handlers).map(|_| Counts::default());
        let keeper = Arc::new(Self { service: service.clone(), topic: topic.clone(), running });
        match service.plan.features.typed {
            true => vec![keeper.handler::<Charged>(), keeper.handler::<Wired>()],
            false => vec![keeper.handler::<Bytes>()],
        }
    }

    fn handler<M: Announcement>(self: &Arc<Self>) -> Handler<Session<C>> {
        let (keeper, Service { plan, process, .. }) = (self.clone(), &*self.service);
        let handler = match plan.features.consumption(process.role) {
            Consumption::Batch => {
                Handler::batch(async move |session: &mut Session<C>, batch: Vec<Received<M>>| {
                    keeper.handle(session, &batch).await
                })
            }
            Consumption::Outside => {
                Handler::without_transaction(move |it: Received<M>| async move {
                    let Some(item) = item(&it) else { return Ok(()) };
                    let call = keeper.call_outside(it.idempotency_key(), item);
                    keeper.watch(&[item], false, call).await
                })
            }
            _ => Handler::new(async move |session: &mut Session<C>, it: Received<M>| {
                keeper.handle(session, &[it]).await
            }),
        };
        handler.on_topic(&self.topic)
    }

    async fn handle<M: Announcement>(
        &self,
        session: &mut Session<C>,
        batch: &[Received<M>],
    ) -> Result<(), Failure> {
        let (items, is_batch) = (Vec::from_iter(batch.iter().filter_map(item)), batch.len() > 1);
        if items.is_empty() {
            return Ok(());
        }
        self.service.record_handling(session, &items);
        self.watch(&items, is_batch, self.service.book(session, &items, is_batch)).await
    }

    /// The outside service has transactions of its own, in which it drops a key that it knows.
    async fn call_outside(&self, key: Uuid, item: Item<'_>) -> Result<(), Failure> {
        let service @ Service { plan, store, seams, process, .. } = &*self.service;
        let mut transaction = store.begin(plan.settings.handler_timeout).await?;
        let session = transaction.connection();
        if store.record_ids(session, OUTSIDE_SERVICE, &[key]).await? == [true] {
            service.record_handling(session, &[item]);
            service.book(session, &[item], false).await?;
        } else {
            let (id, consumer) = (item.0.id.into(), process.role.name());
            seams.record(What::Admitted { id, consumer, outcome: Admitted::RepeatedCall });
        }
        Ok(transaction.commit().await?)
    }

    async fn watch(
        &self,
        items: &[Item<'_>],
        is_batch: bool,
        write: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        let _running = self.running.as_ref().map(|counts| self.count(counts));
        let messages = Vec::from_iter(items.iter().map(|&(message, _)| message));
        self.service.attempt(&messages, is_batch, write).await
    }

    fn count<'a>(&self, counts: &'a Counts) -> Running<'a> {
        let handlers = counts.now.fetch_add(1, Relaxed) + 1;
        if counts.peak.fetch_max(handlers, Relaxed) < handlers {
            self.service.seams.record(What::Running { topic: self.topic.clone(), handlers });
        }
        Running(counts)
    }
}

fn item<M: Announcement>(it: &Received<M>) -> Option<Item<'_>> {
    Some((it.envelope(), M::movement(it)?))
}

impl<C: Send + 'static> Service<C> {
    pub(super) fn record_handling(&self, session: &Session<C>, items: &[Item]) {
        items.iter().for_each(|(message, _)| self.begin_handling(session.tx, message));
    }

    /// The engine passes a trace on only in the handler of one message. Others set `copies_trace`.
    pub(super) async fn book(
        &self,
        session: &mut Session<C>,
        items: &[Item<'_>],
        copies_trace: bool,
    ) -> Result<(), Failure> {
        let Self { plan, process, outbox, books, .. } = self;
        for &(message, movement) in items {
            let entry = Entry { book: process.role, tx: session.tx, message: message.id, movement };
            books.post(session.connection(), entry).await?;
            if plan.receipts && process.role == Role::Statements {
                let mut receipt = bank::receipt(message);
                if let Some(trace) = message.headers.get(TRACE_HEADER).filter(|_| copies_trace) {
                    receipt = receipt.with_header(TRACE_HEADER, trace);
                }
                outbox.enqueue(session, receipt).await?;
            }
        }
        Ok(())
    }
}

/// How many handlers run, and the most that ever did.
#[derive(Default)]
struct Counts {
    now: AtomicU64,
    peak: AtomicU64,
}

struct Running<'a>(&'a Counts);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.now.fetch_sub(1, Relaxed);
    }
}
