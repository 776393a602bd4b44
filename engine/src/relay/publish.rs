//! The destination that is a broker.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Destination, Round};
use crate::broker::{Broker, Run, RunOutcome};
use crate::environment::Environment;
use crate::store::{Row, Topic};
use crate::{Envelope, Failure, FailureKind};

pub(super) struct Publisher(pub Arc<dyn Broker>);

#[async_trait]
impl Destination for Publisher {
    fn lane_rows_max(&self) -> usize {
        usize::MAX
    }

    async fn probe(&self, environment: &Environment, topic: &Topic) -> Result<(), Failure> {
        environment.broker_call(self.0.probe(&topic.name)).await
    }

    async fn deliver(&self, round: &mut Round, mut rows: Vec<&Row>) {
        // Stable, so that each key stays in sequence order.
        rows.sort_by_key(|row| row.message.key.as_deref());
        let messages: Vec<&Envelope> = rows.iter().map(|row| &row.message).collect();
        let runs: Vec<Run> = messages.chunk_by(|a, b| a.key.is_some() && a.key == b.key).collect();
        let outcomes = self.publish(round, &runs).await;

        // A timeout says nothing about whose fault it is. If the broker is gone, parking would move
        // the whole backlog for nothing; if it is there, only these keys should wait.
        let is_unknown = |outcome: &RunOutcome| {
            outcome.failure.as_ref().is_some_and(|failure| failure.kind == FailureKind::Unknown)
        };
        let outage = match outcomes.iter().any(is_unknown) {
            true => self.probe(round.environment(), round.topic()).await.err(),
            false => None,
        };

        let mut rows = rows.into_iter();
        for (run, outcome) in runs.iter().zip(outcomes) {
            let failure = match &outage {
                Some(outage) if is_unknown(&outcome) => Some(Failure::unavailable(outage)),
                _ => outcome.failure,
            };
            for (place, row) in rows.by_ref().take(run.len()).enumerate() {
                if place < outcome.confirmed {
                    round.confirmed(row, outcome.positions.get(place).copied());
                } else if let Some(failure) =
                    failure.as_ref().filter(|_| place == outcome.confirmed)
                {
                    round.failed(row, failure.clone());
                }
            }
        }
    }
}

impl Publisher {
    async fn publish(&self, round: &Round, runs: &[Run<'_>]) -> Vec<RunOutcome> {
        let Environment { clock, settings, .. } = round.environment();
        let publish = self.0.publish(&round.topic().name, runs, settings.broker_timeout);
        // The broker keeps its own deadlines. This one is for an adapter that does not.
        clock.timeout(settings.broker_timeout * 3, publish).await.unwrap_or_else(|| {
            let failure = Some(Failure::unknown("the broker's client did not return"));
            vec![RunOutcome::new(0, failure); runs.len()]
        })
    }
}
