//! The handler of the SMS and statement services.

use std::sync::Arc;
use std::time::Duration;

use stormbox::{Envelope, Error, Failure, Handler, async_trait};

use super::Service;
use crate::bank::{self, Entry, Movement};
use crate::history::{How, What, digest};
use crate::seams::Session;
use crate::{FaultKind, Operation, Role, Visit};

/// Copies each announced movement into its service's book.
pub(super) struct Bookkeeper<C>(pub Arc<Service<C>>);

#[async_trait]
impl<C: Send + 'static> Handler<Session<C>> for Bookkeeper<C> {
    async fn handle(&self, session: &mut Session<C>, message: &Envelope) -> Result<(), Failure> {
        let Service { seams, process, .. } = &*self.0;
        let Some(movement) = bank::movement(message) else { return Ok(()) };
        let (id, consumer) = (message.id.into(), process.role.name());
        seams.record(What::Handling {
            tx: session.tx,
            id,
            consumer,
            digest: Some(digest(message)),
        });
        let mut attempt = Attempt { service: &self.0, message, began: Some(seams.clock.now()) };

        let mishaps = match bank::transfer_of(message) {
            Some(number) => seams.visit(Visit::Handler(number, message.id)).await,
            None => Vec::new(),
        };
        let trouble = mishaps.first().map(|mishap| mishap.kind);
        if trouble == Some(FaultKind::HandlerHang) {
            std::future::pending::<()>().await;
        }
        let work = self.write(session, message, movement);
        let result = seams.around(Operation::Handle, work).await.and_then(|()| match trouble {
            Some(FaultKind::HandlerFail | FaultKind::HandlerPanic) => {
                Err(Failure::retry("it is told to fail"))
            }
            Some(FaultKind::HandlerReject) => Err(Failure::reject("it is told to refuse")),
            _ => Ok(()),
        });
        attempt.end(result.as_ref().err().map(|failure| failure.kind.into()));
        if trouble == Some(FaultKind::HandlerPanic)
            && result == Err(Failure::retry("it is told to fail"))
        {
            // Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("it is told to panic"));
        }
        result
    }
}

impl<C: Send + 'static> Bookkeeper<C> {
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
            outbox.enqueue(session, bank::receipt(message)).await.map_err(|error| match error {
                Error::Store(error) => error.into(),
                other => Failure::reject(other),
            })?;
        }
        Ok(())
    }
}

/// Records how an attempt failed. One that runs out of time is simply dropped.
struct Attempt<'a, C> {
    service: &'a Service<C>,
    message: &'a Envelope,
    began: Option<Duration>,
}

impl<C> Attempt<'_, C> {
    fn end(&mut self, failure: Option<How>) {
        self.began = None;
        if let Some(how) = failure {
            let (id, consumer) = (self.message.id.into(), Some(self.service.process.role.name()));
            self.service.seams.record(What::Failed { id, consumer, how });
        }
    }
}

impl<C> Drop for Attempt<'_, C> {
    fn drop(&mut self) {
        let Service { seams, plan, .. } = self.service;
        // A simulated clock moves in ticks, so it can lag a timer a little.
        let nearly_the_limit = plan.settings.handler_timeout.mul_f32(0.9);
        if self
            .began
            .is_some_and(|began| seams.clock.now().saturating_sub(began) >= nearly_the_limit)
        {
            self.end(Some(How::TimedOut));
        }
    }
}
