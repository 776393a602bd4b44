//! Running a real relay and a real inbox until nothing is left.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use uuid::Uuid;

use super::Messages;
use super::loopback::Loopback;
use crate::environment::Stop;
use crate::lock::lock;
use crate::store::{Counts, DeadLetters, Limit, Selection, StoreError, Topic, Transactional};
use crate::{Clock, Error, Failure, FailureKind, Inbox, Relay};

const LOOK_INTERVAL: Duration = Duration::from_millis(5);
const BLOCKED_RETRIES_MAX: u32 = 2;

/// Why [`drain`] did not deliver everything.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DrainError {
    /// A handler failed, or a message had none or did not decode. It is now a dead letter.
    #[error("message {id} of {topic} failed: {reason}")]
    Failed {
        /// Where it was going.
        topic: Topic,
        /// Its id.
        id: Uuid,
        /// What went wrong.
        reason: String,
    },
    /// Nothing changed for longer than a handler may run.
    #[error(
        "{0} messages are stuck: an open transaction blocks them, or this inbox lacks their consumer"
    )]
    Stuck(u64),
    /// The inbox could not start, or the database failed.
    #[error(transparent)]
    Engine(#[from] Error),
}

impl From<StoreError> for DrainError {
    fn from(error: StoreError) -> Self {
        Self::Engine(error.into())
    }
}

/// Delivers all that is committed and due to the handlers of `inbox`, and all that they enqueue in
/// turn. Returns what a broker would have been sent; order holds within a key.
///
/// It stands in for the broker, so it also feeds the handlers that are no listeners, and the inbox's
/// own broker is not used. A failure ends the drain; only a blocked handler gets two more tries.
pub async fn drain<S: Transactional + DeadLetters>(
    inbox: &Inbox<S>,
) -> Result<Messages, DrainError> {
    let (store, clock) = (inbox.store.clone(), inbox.clock.clone());
    let (subscribed, published) = Default::default();
    let broker =
        Arc::new(Loopback { store: store.clone(), clock: clock.clone(), subscribed, published });
    let inbox = failing_fast(inbox.clone()).with_broker(broker.clone());
    let from_broker = inbox.wire()?.into_iter().filter(|(_, wired)| !wired.is_listener);
    lock(&broker.subscribed).extend(from_broker.map(|(topic, _)| topic));
    store.verify().await?;

    let settings = inbox.settings.clone();
    let topic_limits = settings.topics.values().filter_map(|topic| topic.handler_timeout);
    let patience =
        topic_limits.fold(settings.handler_timeout, Duration::max) + settings.store_timeout;
    let relay = Relay::new(store.clone(), broker.clone()).with_settings(settings);
    let stop = Stop::default();
    let watch = async {
        let watched = until_drained(&*store, &*clock, patience).await;
        stop.request();
        watched
    };
    let relay = relay.with_clock(clock.clone()).run(stop.requested());
    let (watched, relayed, handled) =
        futures_util::future::join3(watch, relay, inbox.run(stop.requested())).await;
    relayed.and(handled)?;
    watched?;
    Ok(Messages(std::mem::take(&mut lock(&broker.published))))
}

/// Only a deadlock or the like is tried again, and only a few times in a row.
fn failing_fast<S: Transactional>(mut inbox: Inbox<S>) -> Inbox<S> {
    for (_, handler) in &mut inbox.handlers {
        let failures = Arc::new(AtomicU32::new(0));
        *handler = handler.clone().map_outcome(move |outcome| {
            let Err(failure) = outcome else {
                failures.store(0, Ordering::Relaxed);
                return Ok(());
            };
            let may_pass = failure.kind == FailureKind::Blocked
                && failures.fetch_add(1, Ordering::Relaxed) < BLOCKED_RETRIES_MAX;
            Err(if may_pass { failure } else { Failure::reject(failure) })
        });
    }
    // For a panic or a timeout.
    inbox.settings.attempts_max = 1;
    inbox.settings.topics.values_mut().for_each(|topic| topic.attempts_max = None);
    inbox.settings.outage_delay_max = 10 * LOOK_INTERVAL;
    inbox.settings.poll_max = inbox.settings.poll_min.max(LOOK_INTERVAL);
    inbox
}

async fn until_drained<S: Transactional + DeadLetters>(
    store: &S,
    clock: &dyn Clock,
    patience: Duration,
) -> Result<(), DrainError> {
    let (mut last, mut changed_at) = (None, clock.now());
    loop {
        // A message moves from table to table in one transaction. So with none due between two
        // counts of nothing, none is on its way.
        let promotion = store.promote_due(Limit { rows: 1000, bytes: 1 << 20 }).await?;
        let counts @ Counts { pending, parked, scheduled, .. } = store.counts().await?;
        if let Some(dead) = store.list(&Selection::All, i64::MIN, 1).await?.pop() {
            let (topic, id, reason) = (dead.topic, dead.message.id, dead.reason);
            return Err(DrainError::Failed { topic, id, reason });
        }
        let left = pending + parked - scheduled;
        if last.replace(counts) != Some(counts) {
            changed_at = clock.now();
        } else if left == 0 && promotion.first_due_in != Some(Duration::ZERO) {
            return Ok(());
        } else if clock.now() > changed_at + patience {
            return Err(DrainError::Stuck(left));
        }
        clock.sleep(LOOK_INTERVAL).await;
    }
}
