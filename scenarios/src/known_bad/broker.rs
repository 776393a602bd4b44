//! The mistakes that live around a broker.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use stormbox::FailureKind::{Blocked, Reject, Retry, Unavailable, Unknown};
use stormbox::broker::{Broker, Incoming, Run, RunOutcome, Subscription};
use stormbox::store::Limit;
use stormbox::{Clock, Envelope, Failure, FailureKind, async_trait};

use super::Design::{self, *};
use crate::seams::publish_owned;

pub(crate) struct FlawedBroker {
    design: Design,
    inner: Arc<dyn Broker>,
    clock: Arc<dyn Clock>,
    /// The topics whose last probe failed.
    unavailable: Mutex<BTreeSet<String>>,
}

impl FlawedBroker {
    pub fn new(design: Design, inner: Arc<dyn Broker>, clock: Arc<dyn Clock>) -> Self {
        Self { design, inner, clock, unavailable: Mutex::default() }
    }

    fn unavailable(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.unavailable.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_broken(&self) -> bool {
        matches!(self.design, OneBreakerForAll | NeverReconnects) && !self.unavailable().is_empty()
    }

    fn altered(&self, message: &Envelope) -> Envelope {
        let mut message = message.clone();
        match self.design {
            DropsHeaders => message.headers.clear(),
            PayloadAsText => {
                message.payload = String::from_utf8_lossy(&message.payload).into_owned().into()
            }
            _ => {}
        }
        message
    }

    /// Sends each message on its own, one after another, whatever became of the one before.
    async fn publish_singly(
        &self,
        topic: &str,
        run: &[Envelope],
        patience: Duration,
    ) -> RunOutcome {
        let mut outcome = RunOutcome::default();
        for message in run {
            let single =
                self.inner.publish(topic, &[&[message]], patience).await.pop().unwrap_or_default();
            if outcome.failure.is_none() {
                outcome = RunOutcome::new(outcome.confirmed + single.confirmed, single.failure);
            }
        }
        outcome
    }

    fn misread(&self, runs: &[Run<'_>], outcomes: &mut [RunOutcome]) {
        let kind_of = |outcome: &RunOutcome| outcome.failure.as_ref().map(|failure| failure.kind);
        let any_confirmed = outcomes.iter().any(|outcome| outcome.confirmed > 0);
        let any_refused =
            outcomes.iter().any(|outcome| matches!(kind_of(outcome), Some(Retry | Reject)));
        let failed = |confirmed, kind: FailureKind| {
            RunOutcome::new(confirmed, Some(Failure::new(kind, self.design)))
        };
        for (run, outcome) in runs.iter().zip(outcomes) {
            *outcome = match (self.design, kind_of(outcome)) {
                (TimeoutIsSuccess, Some(Unknown)) | (IgnoresReturns, Some(Blocked)) => {
                    all_confirmed(run)
                }
                (OneResultPerBatch, _) if any_confirmed => all_confirmed(run),
                (OutageSpendsAttempts, Some(Unavailable))
                | (TimeoutSpendsAttempts, Some(Unknown)) => failed(outcome.confirmed, Retry),
                (BlamesWholeBatch, _) if any_refused => failed(0, Retry),
                (PoisonStopsTopic, _) if any_refused => failed(outcome.confirmed, Unavailable),
                _ => continue,
            };
        }
    }
}

fn all_confirmed(run: &Run<'_>) -> RunOutcome {
    RunOutcome::new(run.len(), None)
}

#[async_trait]
impl Broker for FlawedBroker {
    async fn probe(&self, topic: &str) -> Result<(), Failure> {
        let mut answer = self.inner.probe(topic).await;
        while self.design == NoBackoff && answer.is_err() {
            // As many at once as a batch has rows, each of which would try for itself.
            let tries = (0..16).map(|_| self.inner.probe(topic));
            answer = futures_util::future::join_all(tries).await.into_iter().collect();
        }
        if answer.is_err() {
            self.unavailable().insert(topic.to_owned());
        } else if self.design != NeverReconnects {
            self.unavailable().remove(topic);
        }
        answer
    }

    async fn publish(&self, topic: &str, runs: &[Run<'_>], patience: Duration) -> Vec<RunOutcome> {
        if self.is_broken() {
            return vec![RunOutcome::new(0, Some(Failure::unavailable(self.design))); runs.len()];
        }
        let owned: Vec<Vec<_>> = runs
            .iter()
            .map(|run| run.iter().map(|message| self.altered(message)).collect())
            .collect();
        match self.design {
            AckBeforeConfirm => {
                let (broker, topic) = (self.inner.clone(), topic.to_owned());
                self.clock.spawn(Box::pin(async move {
                    publish_owned(&*broker, &topic, &owned, patience).await;
                }));
                self.clock.sleep(Duration::from_millis(50)).await;
                runs.iter().map(all_confirmed).collect()
            }
            PipelinesPastRefusal => {
                let singly = owned.iter().map(|run| self.publish_singly(topic, run, patience));
                futures_util::future::join_all(singly).await
            }
            _ => {
                let mut outcomes = publish_owned(&*self.inner, topic, &owned, patience).await;
                self.misread(runs, &mut outcomes);
                outcomes
            }
        }
    }

    async fn subscribe(
        &self,
        consumer: &str,
        topic: &str,
    ) -> Result<Box<dyn Subscription>, Failure> {
        let inner = self.inner.subscribe(consumer, topic).await?;
        Ok(Box::new(FlawedSubscription { design: self.design, inner, clock: self.clock.clone() }))
    }
}

struct FlawedSubscription {
    design: Design,
    inner: Box<dyn Subscription>,
    clock: Arc<dyn Clock>,
}

#[async_trait]
impl Subscription for FlawedSubscription {
    async fn receive(&mut self, limit: Limit) -> Result<Vec<Incoming>, Failure> {
        let mut batch = self.inner.receive(limit).await?;
        match self.design {
            AutoAcknowledge => self.inner.acknowledge().await?,
            UnorderedIntake => batch.sort_by_cached_key(|_| self.clock.random()),
            _ => {}
        }
        Ok(batch)
    }

    async fn acknowledge(&mut self) -> Result<(), Failure> {
        self.inner.acknowledge().await
    }

    async fn close(self: Box<Self>) {
        self.inner.close().await;
    }
}
