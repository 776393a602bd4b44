//! The saga's services. They take its steps as typed handlers, with the seams and the record around.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use stormbox::store::{StoreError, Transactional};
use stormbox::{Error, Failure, Handler, Message, Received, async_trait};
use uuid::Uuid;

use super::Service;
use crate::bank::{Entry, Movement};
use crate::known_bad::FlawedRows;
use crate::saga::{self, Rows, Status, orders, payments, stock};
use crate::seams::{RecordedStore, Session};
use crate::shop::Saga;
use crate::{Ending, Role, Transfer};

type Step<C, M> = for<'a> fn(
    &'a saga::Service<RecordedStore<C>>,
    &'a mut Session<C>,
    &'a M,
) -> BoxFuture<'a, Result<(), Failure>>;

impl<C: Send + 'static> Service<C> {
    /// An order that fails is given up, as a request would be.
    pub(super) async fn place(&self, transfer: &Transfer) {
        let Some(saga) = self.plan.saga else { return };
        let patience = transfer.open_for + self.plan.settings.store_timeout * 2;
        let transact = async {
            let (order, shop) = (transfer.order(), self.shop(saga, Role::Orders));
            let mut transaction = self.store.begin(patience).await?;
            let session = transaction.connection();
            orders::place(&shop, session, order, saga.timeout).await?;
            self.seams.clock.sleep(transfer.open_for).await;
            self.leave_mark(session, orders::timeout_id(order)).await?;
            match transfer.end {
                Ending::Rollback => transaction.rollback().await?,
                _ => transaction.commit().await?,
            }
            Ok::<_, Error>(())
        };
        self.seams.clock.timeout(patience, transact).await;
    }

    /// Runs the orders, stock or payments service.
    pub(super) async fn serve(self: &Arc<Self>, shutdown: impl Future) -> Result<(), Error> {
        let Some(saga) = self.plan.saga else { return Ok(()) };
        let handlers = match self.process.role {
            Role::Orders => vec![self.step(saga, |s, tx, it| orders::on_reply(s, tx, it).boxed())],
            Role::Stock => vec![
                self.step(saga, |s, tx, it| stock::on_reserve(s, tx, it).boxed()),
                self.step(saga, |s, tx, it| stock::on_cancelled(s, tx, it).boxed()),
            ],
            _ => vec![
                self.step(saga, |s, tx, it| payments::on_charge(s, tx, it).boxed()),
                self.step(saga, |s, tx, it| payments::on_refund(s, tx, it).boxed()),
            ],
        };
        let mut inbox = self.outbox.inbox().with_broker(self.broker.clone());
        for handler in handlers {
            inbox = inbox.handle(self.process.role.into(), handler);
        }
        inbox.with_settings(self.plan.settings.clone()).run(shutdown).await
    }

    fn step<M: Message + Send + Sync + 'static>(
        self: &Arc<Self>,
        saga: Saga,
        step: Step<C, M>,
    ) -> Handler<Session<C>> {
        let (service, shop) = (self.clone(), Arc::new(self.shop(saga, self.process.role)));
        Handler::new(async move |session: &mut Session<C>, message: Received<M>| {
            let (tx, envelope) = (session.tx, message.envelope());
            let work = async {
                step(&shop, session, &message).await?;
                Ok(service.leave_mark(session, envelope.id).await?)
            };
            service.observed(tx, envelope, work).await
        })
    }

    fn shop(&self, saga: Saga, role: Role) -> saga::Service<RecordedStore<C>> {
        let mut inner = self.books.rows_of(role, saga.opening(role));
        if let Some(design) = self.plan.design {
            inner = Box::new(FlawedRows { design, inner });
        }
        saga::Service { outbox: self.outbox.clone(), rows: Box::new(InSession(inner)) }
    }

    /// Writes an entry of no value, which tells at the end whether the transaction committed.
    async fn leave_mark(&self, session: &mut Session<C>, message: Uuid) -> Result<(), StoreError> {
        // An account of its own, so that it makes no step wait for another.
        let account = session.tx as u16;
        let movement = Movement { from: account, to: account, cents: 0 };
        let entry = Entry { book: self.process.role, tx: session.tx, message, movement };
        self.books.post(session.connection(), entry).await
    }
}

struct InSession<C>(Box<dyn Rows<C>>);

#[async_trait]
impl<C: Send> Rows<Session<C>> for InSession<C> {
    async fn lock(&self, tx: &mut Session<C>, order: u32) -> Result<Status, StoreError> {
        self.0.lock(tx.connection(), order).await
    }

    async fn set(&self, tx: &mut Session<C>, order: u32, status: Status) -> Result<(), StoreError> {
        self.0.set(tx.connection(), order, status).await
    }

    async fn add(
        &self,
        tx: &mut Session<C>,
        order: u32,
        to: u16,
        amount: i64,
    ) -> Result<bool, StoreError> {
        self.0.add(tx.connection(), order, to, amount).await
    }
}
