//! The destination that is a handler. A lane's messages run one at a time.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;

use super::Handler;
use super::suspects::{FLOOR_TIME_MAX, Suspects};
use crate::environment::Environment;
use crate::quota::Quota;
use crate::relay::{Destination, Round, StoppedKeys};
use crate::store::{Completion, Row, StoreErrorKind, Table, Topic, Transactional, Tries};
use crate::{Failure, FailureKind};

const LANE_ROWS_MAX: usize = 64;
/// A round starts no message after this long, so that a slow handler gives its memory and its lane
/// back in time.
const ROUND_DURATION_MAX: Duration = Duration::from_secs(1);

const CRASHED: &str = "a process crashed or froze, possibly while it handled this message";

pub(super) struct Dispatcher<S: Transactional> {
    pub store: Arc<S>,
    pub handler: Arc<dyn Handler<S::Connection>>,
    /// One for each handler that runs.
    pub slots: Quota,
    pub suspects: Arc<Suspects>,
}

enum Attempt {
    Committed,
    Failed(Failure),
    /// The database or the lease failed, which is not the message's doing. A commit may yet land.
    Interrupted,
}

#[async_trait]
impl<S: Transactional> Destination for Dispatcher<S> {
    fn lane_rows_max(&self) -> usize {
        LANE_ROWS_MAX
    }

    async fn probe(&self, _: &Environment, _: &Topic) -> Result<(), Failure> {
        Ok(())
    }

    async fn deliver(&self, round: &mut Round, rows: Vec<&Row>) {
        let environment = round.environment().clone();
        let clock = &environment.clock;
        let deadline = clock.now() + ROUND_DURATION_MAX;

        let mut stopped = StoppedKeys::default();
        // What was set aside goes first: a discard must be written before its key goes on.
        round.write_changes().await;
        for row in rows {
            if !round.may_deliver() {
                return;
            }
            if !stopped.includes(row) {
                let crashes = self.suspects.crashes(row, round.take_suspicion());
                if !self.dispatch(&environment, round, row, Tries { crashes, ..row.tries }).await {
                    stopped.add(row);
                    round.write_changes().await;
                }
            }
            if clock.now() >= deadline {
                return;
            }
        }
    }
}

impl<S: Transactional> Dispatcher<S> {
    /// Returns whether the message took effect.
    async fn dispatch(
        &self,
        environment: &Environment,
        round: &mut Round,
        row: &Row,
        tries: Tries,
    ) -> bool {
        if tries.crashes >= environment.settings.crashes_max {
            let reason = format!("{} processes in a row crashed while handling it", tries.crashes);
            round.bury(row, tries, reason);
            return false;
        }
        if tries.crashes > 0 && row.table == Table::Outbox {
            round.mark(row, tries, CRASHED);
            return false;
        }

        let _turn = (self.suspects.turn(tries.crashes).await, self.slots.take(1).await);
        let floor = self.suspects.floor(tries.crashes).await;
        let run = self.run(round, row, tries);
        environment.stepping_aside(FLOOR_TIME_MAX, || drop(floor), run).await
    }

    async fn run(&self, round: &mut Round, row: &Row, tries: Tries) -> bool {
        if !round.may_deliver() {
            return false;
        }
        let recorded = tries.crashes > 0;
        if recorded {
            round.mark(row, Tries { crashes: tries.crashes + 1, ..tries }, CRASHED);
            round.write_changes().await;
        }

        let attempt = match round.may_deliver() {
            true => self.attempt(round, row).await,
            false => Attempt::Interrupted,
        };
        let undecided = match &attempt {
            Attempt::Committed => false,
            Attempt::Failed(failure) => failure.kind == FailureKind::Unavailable,
            Attempt::Interrupted => true,
        };
        if recorded && undecided {
            // The process lives, so take the count back.
            round.mark(row, tries, CRASHED);
            round.write_changes().await;
        }
        match attempt {
            Attempt::Committed => {
                round.committed();
                return true;
            }
            Attempt::Failed(failure) => round.failed(row, failure),
            Attempt::Interrupted => round.lose_lease(),
        }
        false
    }

    async fn attempt(&self, round: &Round, row: &Row) -> Attempt {
        let environment = round.environment();
        let time_limit = environment.settings.handler_timeout;
        let interrupted = |error| {
            tracing::warn!(topic = %round.topic(), %error, "a handler's transaction was cut short");
            Attempt::Interrupted
        };
        let mut transaction = match environment.store_call(self.store.begin(time_limit)).await {
            Ok(transaction) => transaction,
            Err(error) => return interrupted(error),
        };

        let steadiness = round.steadiness();
        let run = async { self.handler.handle(transaction.connection(), &row.message).await };
        let failure = match environment
            .clock
            .timeout(time_limit, AssertUnwindSafe(run).catch_unwind())
            .await
        {
            Some(Ok(Ok(()))) => {
                let commit = transaction.commit_if_leased(round.topic(), round.lease(), row.id());
                return match environment.store_call(commit).await {
                    Ok(Completion::Committed) => Attempt::Committed,
                    Ok(Completion::Lost) => Attempt::Interrupted,
                    Err(error) if error.kind() == StoreErrorKind::Unavailable => interrupted(error),
                    Err(error) => Attempt::Failed(error.into()),
                };
            }
            Some(Ok(Err(failure))) => failure,
            Some(Err(_panic)) => Failure::retry("the handler panicked"),
            // The time went on an outage or a freeze, not on the message.
            None if round.steadiness() != steadiness => return Attempt::Interrupted,
            // A statement may still be running, and a rollback would wait for it.
            None => {
                return Attempt::Failed(Failure::retry(format!(
                    "the handler ran for over {time_limit:?}"
                )));
            }
        };
        // A lost connection may be an outage or the handler's own doing, so it spends no attempt.
        // If the database is there after all, parking lets the lane's other keys go on.
        let rollback = environment.store_call(transaction.rollback()).await;
        Attempt::Failed(rollback.map_or_else(Failure::blocked, |()| failure))
    }
}
