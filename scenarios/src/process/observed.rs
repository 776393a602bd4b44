//! One attempt of a handler, with its faults fired and its beginning and its failure recorded.

use std::pin::pin;

use stormbox::{Envelope, Failure};
use uuid::Uuid;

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
        self.begin_handling(tx, message);
        self.attempt(&[message], false, statements).await
    }

    pub(super) fn begin_handling(&self, tx: u64, message: &Envelope) {
        let (id, consumer) = (message.id.into(), self.process.role.name());
        self.seams.record(What::Handling { tx, id, consumer, digest: Some(digest(message)) });
    }

    /// Runs `statements` under the faults of `messages`, which are at least one.
    pub(super) async fn attempt(
        &self,
        messages: &[&Envelope],
        is_batch: bool,
        statements: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        let Self { seams, plan, .. } = self;
        let trouble = self.first_trouble(messages).await;
        // A batch that fails with no culprit is nobody's doing.
        let culprit = trouble.map(|(id, _)| id).or((!is_batch).then_some(messages[0].id));
        let mut attempt = Attempt { service: self, culprit, is_batch, failure: None };
        let mut work = pin!(self.suffer(trouble.map(|(_, kind)| kind), statements));
        // The inbox's own timer began a moment earlier, and when it ends this future is dropped.
        let own = plan.settings.topics.get(&*messages[0].topic).and_then(|it| it.handler_timeout);
        let nearly_the_limit = own.unwrap_or(plan.settings.handler_timeout).mul_f32(0.9);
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

    async fn first_trouble(&self, messages: &[&Envelope]) -> Option<(Uuid, FaultKind)> {
        for message in messages {
            let Some(number) = bank::transfer_of(message) else { continue };
            if let Some(it) = self.seams.visit(Visit::Handler(number, message.id)).await.first() {
                return Some((message.id, it.kind));
            }
        }
        None
    }

    async fn suffer(
        &self,
        trouble: Option<FaultKind>,
        statements: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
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
    culprit: Option<Uuid>,
    is_batch: bool,
    failure: Option<How>,
}

impl<C> Drop for Attempt<'_, C> {
    fn drop(&mut self) {
        if let Some((id, how)) = self.culprit.zip(self.failure) {
            let how = if self.is_batch { How::InBatch } else { how };
            let (id, consumer) = (id.into(), Some(self.service.process.role.name()));
            self.service.seams.record(What::Failed { id, consumer, how });
        }
    }
}
