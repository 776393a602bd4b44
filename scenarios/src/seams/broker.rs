//! Fires faults around each call of a broker, and records what it answers.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use stormbox::broker::{Broker, Incoming, Run, RunOutcome, Subscription, header};
use stormbox::store::Limit;
use stormbox::{Envelope, Failure, FailureKind, async_trait};

use super::{Injected, Seams};
use crate::history::What;
use crate::{FaultKind, Operation, Visit, bank};

pub(crate) struct FaultyBroker {
    pub inner: Arc<dyn Broker>,
    pub seams: Arc<Seams>,
}

/// A publish that confirmed nothing, and so has no `after` seam.
enum Fruitless {
    Answered(Vec<RunOutcome>),
    Injected(Failure),
}

impl Injected for Fruitless {
    fn injected(kind: FaultKind) -> Self {
        Self::Injected(match kind {
            FaultKind::FailCall => Failure::unavailable(kind),
            _ => Failure::unknown(kind),
        })
    }
}

#[async_trait]
impl Broker for FaultyBroker {
    async fn probe(&self, topic: &str) -> Result<(), Failure> {
        self.seams.around(Operation::Probe, self.inner.probe(topic)).await
    }

    async fn publish(&self, topic: &str, runs: &[Run<'_>], patience: Duration) -> Vec<RunOutcome> {
        let deadline = self.seams.clock.now() + patience;
        let mut troubles = Vec::with_capacity(runs.len());
        for run in runs {
            troubles.push(self.first_trouble(run).await);
        }
        let sendable = runs.iter().zip(&troubles).map(|(run, trouble)| {
            let length = trouble.as_ref().map_or(run.len(), |&(place, _)| place);
            // Copies, as in a client's buffer: what a late request holds is not the engine's memory.
            let copy = |&it: &&Envelope| Envelope {
                payload: Bytes::copy_from_slice(&it.payload),
                ..it.clone()
            };
            run[..length].iter().map(copy).collect()
        });
        let mut outcomes = self.send(topic, sendable.collect(), patience).await;

        for (outcome, trouble) in outcomes.iter_mut().zip(troubles) {
            if let Some((_, failure)) = trouble.filter(|&(place, _)| place == outcome.confirmed) {
                if failure.kind == FailureKind::Unknown {
                    self.seams.clock.sleep(deadline.saturating_sub(self.seams.clock.now())).await;
                }
                outcome.failure = Some(failure);
            }
        }
        for (run, outcome) in runs.iter().zip(&outcomes) {
            self.record(run, outcome);
        }
        outcomes
    }

    async fn subscribe(
        &self,
        consumer: &str,
        topic: &str,
    ) -> Result<Box<dyn Subscription>, Failure> {
        let inner =
            self.seams.around(Operation::Subscribe, self.inner.subscribe(consumer, topic)).await?;
        Ok(Box::new(FaultySubscription { inner, seams: self.seams.clone() }))
    }
}

impl FaultyBroker {
    /// The place of the run's first message that a fault keeps from the broker, and its answer.
    async fn first_trouble(&self, run: Run<'_>) -> Option<(usize, Failure)> {
        for (place, message) in run.iter().enumerate() {
            let Some(number) = bank::transfer_of(message) else { continue };
            if let Some(mishap) = self.seams.visit(Visit::Send(number)).await.first() {
                let kind = match mishap.kind {
                    FaultKind::Refuse => FailureKind::Retry,
                    FaultKind::Reject => FailureKind::Reject,
                    FaultKind::Unroutable => FailureKind::Blocked,
                    _ => FailureKind::Unknown,
                };
                return Some((place, Failure::new(kind, mishap.kind)));
            }
        }
        None
    }

    async fn send(
        &self,
        topic: &str,
        mut runs: Vec<Vec<Envelope>>,
        patience: Duration,
    ) -> Vec<RunOutcome> {
        let is_sent: Vec<_> = runs.iter().map(|run| !run.is_empty()).collect();
        runs.retain(|run| !run.is_empty());
        let (broker, stage, topic) =
            (self.inner.clone(), self.seams.stage.clone(), topic.to_owned());
        let call = async move {
            runs.iter()
                .flatten()
                .for_each(|message| stage.record(What::Sending { id: message.id.into() }));
            let outcomes = publish_owned(&*broker, &topic, &runs, patience).await;
            match outcomes.iter().any(|outcome| outcome.confirmed > 0) {
                true => Ok(outcomes),
                false => Err(Fruitless::Answered(outcomes)),
            }
        };
        let outcomes = match is_sent.contains(&true) {
            true => self.seams.around_write(Operation::Publish, call).await,
            false => Ok(Vec::new()),
        };
        let mut outcomes = match outcomes {
            Ok(outcomes) | Err(Fruitless::Answered(outcomes)) => outcomes.into_iter(),
            Err(Fruitless::Injected(failure)) => {
                vec![RunOutcome::new(0, Some(failure)); is_sent.len()].into_iter()
            }
        };
        is_sent
            .into_iter()
            .map(|sent| sent.then(|| outcomes.next()).flatten().unwrap_or_default())
            .collect()
    }

    fn record(&self, run: Run<'_>, outcome: &RunOutcome) {
        for message in run.iter().take(outcome.confirmed) {
            self.seams.record(What::Confirmed { id: message.id.into() });
        }
        if let (Some(message), Some(failure)) = (run.get(outcome.confirmed), &outcome.failure) {
            self.seams.record(What::Failed {
                id: message.id.into(),
                consumer: None,
                how: failure.kind.into(),
            });
        }
    }
}

/// Publishes runs that the caller owns.
pub(crate) async fn publish_owned(
    broker: &dyn Broker,
    topic: &str,
    runs: &[Vec<Envelope>],
    patience: Duration,
) -> Vec<RunOutcome> {
    let runs: Vec<Vec<_>> = runs.iter().map(|run| run.iter().collect()).collect();
    broker.publish(topic, &runs.iter().map(Vec::as_slice).collect::<Vec<_>>(), patience).await
}

struct FaultySubscription {
    inner: Box<dyn Subscription>,
    seams: Arc<Seams>,
}

#[async_trait]
impl Subscription for FaultySubscription {
    async fn receive(&mut self, limit: Limit) -> Result<Vec<Incoming>, Failure> {
        let mut batch = self.seams.around(Operation::Receive, self.inner.receive(limit)).await?;
        if self.seams.owes_odd_messages.swap(false, Ordering::Relaxed) {
            batch.splice(..0, odd_messages(self.seams.clock.random()));
        }
        Ok(batch)
    }

    async fn acknowledge(&mut self) -> Result<(), Failure> {
        self.seams.around(Operation::Acknowledge, self.inner.acknowledge()).await
    }

    async fn close(self: Box<Self>) {
        self.inner.close().await;
    }
}

/// What other producers send: no id, a null one, two that differ, and one that is not text.
fn odd_messages(salt: u64) -> [Incoming; 4] {
    let foreign = [&salt.to_be_bytes()[..], b"\xff\0"].concat();
    let headers: [&[(&str, &[u8])]; 4] = [
        &[],
        &[(header::ID, b""), (header::KIND, b"")],
        &[(header::ID, b"a"), (header::ID, b"b")],
        &[(header::ID, &foreign), (header::ENQUEUED_AT, b"soon"), ("BCC", b"\0"), ("BCC", b"x")],
    ];
    let copy = |&(name, value): &(&str, &[u8])| {
        (Bytes::from(name.to_owned()), Bytes::copy_from_slice(value))
    };
    headers.map(|headers| Incoming {
        headers: headers.iter().map(copy).collect(),
        ..Incoming::default()
    })
}
