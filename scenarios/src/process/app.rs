//! The ledger service: moves money, and announces each transfer.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use stormbox::store::Transactional;
use stormbox::{Due, Envelope, Error};
use uuid::Uuid;

use super::Service;
use crate::bank::{Entry, Movement};
use crate::history::{How, What, time_of};
use crate::seams::Session;
use crate::{Cancel, Design, Ending, Flaw, Role, Transfer};

/// Makes this instance's transfers, each at its time, and then waits for `shutdown`.
pub(super) async fn run<C: Send + 'static>(
    service: &Arc<Service<C>>,
    since: Duration,
    shutdown: impl Future<Output = ()>,
) {
    let Service { plan, process, seams, .. } = &**service;
    let is_mine = |transfer: &&Transfer| {
        transfer.at >= since
            && transfer.id() % u32::from(plan.processes.app) == u32::from(process.index)
    };
    let mut mine: Vec<_> = plan.transfers.iter().filter(is_mine).collect();
    mine.sort_by_key(|transfer| transfer.at);

    let mut running = FuturesUnordered::new();
    let work = async {
        for transfer in mine {
            seams.clock.sleep(transfer.at.saturating_sub(seams.stage.now())).await;
            let (service, transfer) = (service.clone(), transfer.clone());
            running.push(seams.clock.start(async move { service.make(&transfer).await }));
        }
        while running.next().await.is_some() {}
        seams.stage.transfers_done();
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = pin!(shutdown) => {}
        () = work => {}
    }
    running.count().await;
}

impl<C: Send + 'static> Service<C> {
    /// A transfer that fails is given up, as a request would be.
    async fn make(&self, transfer: &Transfer) {
        if self.plan.saga.is_some() {
            return self.place(transfer).await;
        }
        let patience = transfer.open_for + self.plan.settings.store_timeout * 2;
        let clock = &self.seams.clock;
        let made = clock.timeout(patience, self.transact(transfer, patience)).await;
        let Some(Ok((ids, unsent))) = made else { return };
        self.publish(&unsent).await;
        if let Some(cancel) = transfer.cancel {
            clock.sleep(cancel.after).await;
            let patience = cancel.open_for + self.plan.settings.store_timeout * 2;
            clock.timeout(patience, self.cancel(transfer, cancel, ids, patience)).await;
        }
    }

    /// Returns the ids that it committed, and what a design with no outbox has yet to publish.
    async fn transact(
        &self,
        transfer: &Transfer,
        patience: Duration,
    ) -> Result<(Vec<Uuid>, Vec<Envelope>), Error> {
        let mut transaction = self.store.begin(patience).await?;
        let session = transaction.connection();
        if transfer.end == Ending::Savepoint {
            self.enqueue_and_undo(session, transfer).await?;
        }
        let mut messages = transfer.announcements(&self.plan, "");
        let mut unsent = Vec::new();
        let ids = match self.plan.design.filter(|design| design.has_no_outbox()) {
            None => self.announce(session, transfer, messages).await?,
            Some(design) => {
                let ids = self.intend(session, &mut messages);
                match design {
                    Design::PublishFirst => self.publish(&messages).await,
                    _ => unsent = messages,
                }
                ids
            }
        };
        if !transfer.open_for.is_zero() {
            self.seams.clock.sleep(transfer.open_for).await;
        }
        for &message in &ids {
            let entry =
                Entry { book: Role::App, tx: session.tx, message, movement: transfer.movement() };
            self.books.post(session.connection(), entry).await?;
        }
        if transfer.end == Ending::Rollback {
            transaction.rollback().await?;
            return Ok(Default::default());
        }
        transaction.commit().await?;
        Ok((ids, unsent))
    }

    async fn announce(
        &self,
        session: &mut Session<C>,
        transfer: &Transfer,
        messages: Vec<Envelope>,
    ) -> Result<Vec<Uuid>, Error> {
        let mut ids = Vec::new();
        if let Some(delay) = transfer.delay {
            for message in messages {
                let due: Due = match transfer.id() % 2 {
                    0 => {
                        (SystemTime::UNIX_EPOCH + time_of(self.seams.clock.new_id()) + delay).into()
                    }
                    _ => delay.into(),
                };
                ids.push(self.outbox.schedule(session, message, due).await?);
            }
        } else {
            ids = self.outbox.enqueue_all(session, messages).await?;
        }
        if let Some(flaw) = transfer.flaw {
            ids.iter().for_each(|&id| self.record_flaw(id, flaw));
        }
        Ok(ids)
    }

    /// No handler gets as far as saying so itself.
    fn record_flaw(&self, id: Uuid, flaw: Flaw) {
        for role in self.plan.processes.consumers() {
            let (id, consumer) = (id.into(), Some(role.name()));
            self.seams.record(match flaw {
                Flaw::Garbled => What::Failed { id, consumer, how: How::Rejected },
                Flaw::UnknownKind => What::Defective { id, consumer },
            });
        }
    }

    async fn cancel(
        &self,
        transfer: &Transfer,
        cancel: Cancel,
        ids: Vec<Uuid>,
        patience: Duration,
    ) -> Result<(), Error> {
        let mut transaction = self.store.begin(patience).await?;
        let session = transaction.connection();
        let mut cancelled = Vec::new();
        for id in ids {
            cancelled.extend(self.outbox.cancel(session, id).await?.then_some(id));
        }
        self.seams.clock.sleep(cancel.open_for).await;
        let movement = Movement { from: transfer.to, to: transfer.from, cents: transfer.cents };
        for message in cancelled {
            let entry = Entry { book: Role::App, tx: session.tx, message, movement };
            self.books.post(session.connection(), entry).await?;
        }
        Ok(if cancel.rollback { transaction.rollback() } else { transaction.commit() }.await?)
    }

    /// To the history, what a savepoint undoes is a transaction of its own.
    async fn enqueue_and_undo(
        &self,
        session: &mut Session<C>,
        transfer: &Transfer,
    ) -> Result<(), Error> {
        let outer = std::mem::replace(&mut session.tx, self.seams.new_transaction());
        self.books.savepoint(session.connection()).await?;
        self.announce(session, transfer, transfer.announcements(&self.plan, " (undone)")).await?;
        self.books.roll_back_to_savepoint(session.connection()).await?;
        self.seams.record(What::RolledBack { tx: std::mem::replace(&mut session.tx, outer) });
        Ok(())
    }

    /// Records that `messages` belong to the transaction, without storing them.
    fn intend(&self, session: &Session<C>, messages: &mut [Envelope]) -> Vec<Uuid> {
        messages.iter_mut().for_each(|message| message.id = self.seams.clock.new_id());
        self.store.record_enqueue(session, messages);
        messages.iter().map(|message| message.id).collect()
    }

    /// Tries for as long as the process lives, which is the best that it can do with no outbox.
    async fn publish(&self, messages: &[Envelope]) {
        let settings = &self.plan.settings;
        let messages: Vec<_> = messages.iter().collect();
        let mut unsent = &messages[..];
        while let Some(first) = unsent.first() {
            let outcomes =
                self.broker.publish(&first.topic, &[unsent], settings.broker_timeout).await;
            unsent = &unsent[outcomes.first().map_or(0, |outcome| outcome.confirmed)..];
            if !unsent.is_empty() {
                self.seams.clock.sleep(settings.retry_delay_min).await;
            }
        }
    }
}
