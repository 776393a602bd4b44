//! One run of one handler, and whose failure it is if that does not take effect.

use std::any::Any;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

use super::handler::Work;
use crate::relay::Round;
use crate::store::{Completion, Row, StoreErrorKind, Transactional};
use crate::{Failure, trace};

pub(super) enum Attempt {
    /// It succeeded, and its rows are dealt with.
    Done,
    Failed(Failure),
    /// The database or the lease failed, which is not the message's doing. A commit may yet land.
    Interrupted,
}

/// `rows` are one, unless the work takes batches.
pub(super) async fn attempt<S: Transactional>(
    store: &S,
    work: &Work<S::Connection>,
    round: &mut Round,
    rows: &[&Row],
) -> Attempt {
    let (environment, topic) = (round.environment(), round.topic());
    let consumer = &topic.consumer.clone().unwrap_or_default();
    let run = match work {
        Work::InTransaction { run, .. } => run,
        Work::Outside(run) => {
            let &[row] = rows else { return Attempt::Interrupted };
            return match watch(round, rows, async { run(consumer, row).await }).await {
                Ok(Ok(())) => {
                    // At once, so that a crash repeats only one call.
                    round.complete(row).await;
                    Attempt::Done
                }
                Ok(Err(failure)) => Attempt::Failed(failure),
                Err(timed_out) => timed_out,
            };
        }
    };

    let interrupted = |error| {
        tracing::warn!(%topic, %error, "a handler's transaction was cut short");
        Attempt::Interrupted
    };
    let begin = store.begin(environment.settings.handler_timeout);
    let mut transaction = match environment.store_call(begin).await {
        Ok(transaction) => transaction,
        Err(error) => return interrupted(error),
    };
    let handler = async { run(transaction.connection(), consumer, rows).await };
    match watch(round, rows, handler).await {
        Ok(Ok(())) => {
            let changes: Vec<_> = rows.iter().map(|row| round.completion(row, None)).collect();
            let commit = transaction.commit_if_leased(topic, round.lease(), &changes);
            match environment.store_call(commit).await {
                Ok(Completion::Committed) => Attempt::Done,
                Ok(Completion::Lost) => Attempt::Interrupted,
                Err(error) if error.kind() == StoreErrorKind::Unavailable => interrupted(error),
                Err(error) => Attempt::Failed(error.into()),
            }
        }
        // A lost connection may be an outage or the handler's own doing, so it spends no attempt.
        // If the database is there after all, parking lets the lane's other keys go on.
        Ok(Err(failure)) => {
            let rollback = environment.store_call(transaction.rollback()).await;
            Attempt::Failed(rollback.map_or_else(Failure::blocked, |()| failure))
        }
        // A statement may still be running, and a rollback would wait for it.
        Err(timed_out) => timed_out,
    }
}

/// The handler's answer, or what to make of its having given none in time.
async fn watch(
    round: &Round,
    rows: &[&Row],
    handler: impl Future<Output = Result<(), Failure>>,
) -> Result<Result<(), Failure>, Attempt> {
    let (environment, steadiness) = (round.environment(), round.steadiness());
    let limit = environment.settings.handler_timeout;
    let handler = AssertUnwindSafe(trace::handling(round.topic(), rows, handler)).catch_unwind();
    match environment.clock.timeout(limit, handler).await {
        Some(answer) => Ok(answer.unwrap_or_else(|panic| Err(panicked(&*panic)))),
        // The time went on an outage or a freeze, not on the message.
        None if round.steadiness() != steadiness => Err(Attempt::Interrupted),
        None => Err(Attempt::Failed(Failure::retry(format!("the handler ran for over {limit:?}")))),
    }
}

fn panicked(panic: &(dyn Any + Send)) -> Failure {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    let text = owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it gave no text");
    Failure::retry(format!("the handler panicked: {text}"))
}
