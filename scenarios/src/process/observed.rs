//! One attempt of a handler, with its faults fired and its beginning and its failure recorded.

use std::pin::pin;

use stormbox::{Envelope, Failure};

use super::Service;
use crate::history::{How, What, digest};
use crate::{FaultKind, Operation, Visit, bank};

const TOLD_TO_PANIC: &str = "it is told to panic";

impl<C> Service<C> {
    /// Runs `statements`, which handle `message` in the transaction `tx`.
    pub(super) async fn observed(
        &self,
        tx: u64,
        message: &Envelope,
        statements: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        let Self { seams, process, plan, .. } = self;
        let (id, consumer) = (message.id.into(), process.role.name());
        seams.record(What::Handling { tx, id, consumer, digest: Some(digest(message)) });

        let mut attempt = Attempt { service: self, message, failure: None };
        let mut work = pin!(self.under_faults(message, statements));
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

    async fn under_faults(
        &self,
        message: &Envelope,
        statements: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        let mishaps = match bank::transfer_of(message) {
            Some(number) => self.seams.visit(Visit::Handler(number, message.id)).await,
            None => Vec::new(),
        };
        let trouble = mishaps.first().map(|mishap| mishap.kind);
        if trouble == Some(FaultKind::HandlerHang) {
            std::future::pending::<()>().await;
        }
        self.seams.around(Operation::Handle, statements).await?;
        match trouble {
            Some(FaultKind::HandlerFail) => Err(Failure::retry("it is told to fail")),
            Some(FaultKind::HandlerPanic) => Err(Failure::retry(TOLD_TO_PANIC)),
            Some(FaultKind::HandlerReject) => Err(Failure::reject("it is told to refuse")),
            _ => Ok(()),
        }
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
