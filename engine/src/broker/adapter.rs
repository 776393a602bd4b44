//! What the Kafka and RabbitMQ adapters share.

use super::{Incoming, Position, Run, RunOutcome};
use crate::{Envelope, Failure};

/// What a message counts against the limit of a `receive`.
pub(super) fn incoming_bytes(message: &Incoming) -> usize {
    let headers = message.headers.iter().map(|(name, value)| name.len() + value.len());
    message.key.as_ref().map_or(0, |key| key.len()) + headers.sum::<usize>() + message.payload.len()
}

/// How far each run of a `publish` has got. A run is open until it is all confirmed or has failed.
pub(super) struct Progress<'a> {
    runs: &'a [Run<'a>],
    outcomes: Vec<RunOutcome>,
    /// For each run, whether its next message was sent and got no answer of its own.
    in_doubt: Vec<bool>,
}

impl<'a> Progress<'a> {
    pub fn new(runs: &'a [Run<'a>]) -> Self {
        let outcomes = vec![RunOutcome::default(); runs.len()];
        Self { runs, outcomes, in_doubt: vec![false; runs.len()] }
    }

    /// Each open run's number, and what is left of it, which is never empty.
    pub fn open(&self) -> impl Iterator<Item = (usize, &'a [&'a Envelope])> {
        let runs = self.runs.iter().zip(&self.outcomes).enumerate();
        runs.filter(|(_, (run, outcome))| {
            outcome.failure.is_none() && outcome.confirmed < run.len()
        })
        .map(|(number, (run, outcome))| (number, &run[outcome.confirmed..]))
    }

    pub fn is_done(&self) -> bool {
        self.open().next().is_none()
    }

    pub fn confirm_next(&mut self, run: usize, position: Option<Position>) {
        let RunOutcome { confirmed, positions, .. } = &mut self.outcomes[run];
        positions.extend(position.filter(|_| positions.len() == *confirmed));
        self.outcomes[run].confirmed += 1;
        self.in_doubt[run] = false;
    }

    /// Leaves the run open, to be sent again. If time runs out first, it ends as unknown.
    pub fn doubt(&mut self, run: usize) {
        self.in_doubt[run] = true;
    }

    pub fn fail(&mut self, run: usize, failure: Failure) {
        self.outcomes[run].failure = Some(failure);
    }

    pub fn fail_open(&mut self, failure: &Failure) {
        for run in self.open().map(|(run, _)| run).collect::<Vec<_>>() {
            self.fail(run, failure.clone());
        }
    }

    pub fn finish(mut self) -> Vec<RunOutcome> {
        for (outcome, in_doubt) in self.outcomes.iter_mut().zip(self.in_doubt) {
            if in_doubt && outcome.failure.is_none() {
                outcome.failure = Some(Failure::unknown("there was no time to send it again"));
            }
        }
        self.outcomes
    }
}
