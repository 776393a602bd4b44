//! The handler of the SMS and statement services.

use std::pin::pin;
use std::sync::Arc;

use stormbox::{Bytes, Envelope, Failure, Handler, Received};

use super::Service;
use crate::bank::{self, Entry, Movement};
use crate::history::{How, What, digest};
use crate::seams::Session;
use crate::{FaultKind, Operation, Role, Visit};

const TOLD_TO_PANIC: &str = "it is told to panic";

/// Copies each announced movement into its service's book.
pub(super) struct Bookkeeper<C>(pub Arc<Service<C>>);

impl<C: Send + 'static> Bookkeeper<C> {
    pub fn handler(self) -> Handler<Session<C>> {
        let keeper = Arc::new(self);
        Handler::new(async move |session: &mut Session<C>, it: Received<Bytes>| {
            keeper.handle(session, it.envelope()).await
        })
    }

    async fn handle(&self, session: &mut Session<C>, message: &Envelope) -> Result<(), Failure> {
        let Service { seams, process, plan, .. } = &*self.0;
        let Some(movement) = bank::movement(message) else { return Ok(()) };
        let (id, consumer) = (message.id.into(), process.role.name());
        seams.record(What::Handling {
            tx: session.tx,
            id,
            consumer,
            digest: Some(digest(message)),
        });

        let mut attempt = Attempt { service: &self.0, message, failure: None };
        let mut work = pin!(self.work(session, message, movement));
        // The inbox's own timer began a moment earlier, and when it ends this future is dropped.
        let nearly_the_limit = plan.settings.handler_timeout.mul_f32(0.9);
        let result = match seams.clock.timeout(nearly_the_limit, &mut work).await {
            Some(result) => result,
            None => {
                attempt.failure = Some(How::TimedOut);
                work.await
            }
        };
        attempt.failure = result.as_ref().err().map(|failure| failure.kind.into());
        if result.as_ref().is_err_and(|failure| failure.reason == TOLD_TO_PANIC) {
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new(TOLD_TO_PANIC));
        }
        result
    }

    async fn work(
        &self,
        session: &mut Session<C>,
        message: &Envelope,
        movement: Movement,
    ) -> Result<(), Failure> {
        let seams = &self.0.seams;
        let mishaps = match bank::transfer_of(message) {
            Some(number) => seams.visit(Visit::Handler(number, message.id)).await,
            None => Vec::new(),
        };
        let trouble = mishaps.first().map(|mishap| mishap.kind);
        if trouble == Some(FaultKind::HandlerHang) {
            std::future::pending::<()>().await;
        }
        seams.around(Operation::Handle, self.write(session, message, movement)).await?;
        match trouble {
            Some(FaultKind::HandlerFail) => Err(Failure::retry("it is told to fail")),
            Some(FaultKind::HandlerPanic) => Err(Failure::retry(TOLD_TO_PANIC)),
            Some(FaultKind::HandlerReject) => Err(Failure::reject("it is told to refuse")),
            _ => Ok(()),
        }
    }

    async fn write(
        &self,
        session: &mut Session<C>,
        message: &Envelope,
        movement: Movement,
    ) -> Result<(), Failure> {
        let Service { plan, process, outbox, books, .. } = &*self.0;
        let entry = Entry { book: process.role, tx: session.tx, message: message.id, movement };
        books.post(session.connection(), entry).await?;
        if plan.receipts && process.role == Role::Statements {
            outbox.enqueue(session, bank::receipt(message)).await?;
        }
        Ok(())
    }
}

/// Records how an attempt failed, when it ends or is dropped.
struct Attempt<'a, C> {
    service: &'a Service<C>,
    message: &'a Envelope,
    failure: Option<How>,
}

impl<C> Drop for Attempt<'_, C> {
    fn drop(&mut self) {
        if let Some(how) = self.failure {
            let (id, consumer) = (self.message.id.into(), Some(self.service.process.role.name()));
            self.service.seams.record(What::Failed { id, consumer, how });
        }
    }
}
