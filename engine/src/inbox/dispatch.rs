//! The destination that is a topic's handlers. A lane runs one message, or one batch, at a time.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Semaphore;

use super::Handler;
use super::attempt::{Attempt, attempt};
use super::batching::Batching;
use super::suspects::{FLOOR_TIME_MAX, Suspects};
use crate::environment::Environment;
use crate::lock::lock;
use crate::quota::Quota;
use crate::relay::{Destination, Round, StoppedKeys};
use crate::store::{LANES, Row, Table, Topic, Transactional, Tries};
use crate::{Failure, FailureKind, Settings};

const LANE_ROWS_MAX: usize = 64;
/// A round starts no message after this long, so that a slow handler gives its memory and its lane
/// back in time.
const ROUND_DURATION_MAX: Duration = Duration::from_secs(1);

const CRASHED: &str = "a process crashed or froze, possibly while it handled this message";

pub(super) struct Dispatcher<S: Transactional> {
    store: Arc<S>,
    handlers: Vec<Handler<S::Connection>>,
    batch_max: usize,
    /// A handler that runs has one of the topic's places, and one of the inbox's slots.
    places: Semaphore,
    slots: Quota,
    suspects: Arc<Suspects>,
    batchings: [Mutex<Batching>; LANES as usize],
}

#[async_trait]
impl<S: Transactional> Destination for Dispatcher<S> {
    fn lane_rows_max(&self) -> usize {
        LANE_ROWS_MAX.max(self.batch_max)
    }

    async fn probe(&self, _: &Environment, _: &Topic) -> Result<(), Failure> {
        Ok(())
    }

    async fn deliver(&self, round: &mut Round, rows: Vec<&Row>) {
        let clock = round.environment().clock.clone();
        let deadline = clock.now() + ROUND_DURATION_MAX;
        let (mut rest, mut stopped) = (&rows[..], StoppedKeys::default());
        // What was set aside goes first: a discard must be written before its key goes on.
        round.write_changes().await;
        while !rest.is_empty() && round.may_deliver() {
            let dealt_with = self.deliver_next(round, rest, &mut stopped).await;
            rest = &rest[dealt_with..];
            if clock.now() >= deadline {
                return;
            }
        }
    }
}

impl<S: Transactional> Dispatcher<S> {
    pub fn new(
        store: Arc<S>,
        handlers: Vec<Handler<S::Connection>>,
        settings: &Settings,
        extra_slots: &Arc<Semaphore>,
        suspects: &Arc<Suspects>,
    ) -> Self {
        let takes_batches = handlers.iter().any(Handler::takes_batches);
        Self {
            store,
            handlers,
            batch_max: if takes_batches { settings.handler_batch_max } else { 1 },
            places: Semaphore::new(settings.handlers_max),
            slots: Quota::new(1, extra_slots),
            suspects: suspects.clone(),
            batchings: std::array::from_fn(|_| Mutex::new(Batching::new(settings))),
        }
    }

    /// Returns how many of `rows`, from the first, it has dealt with.
    async fn deliver_next<'r>(
        &self,
        round: &mut Round,
        rows: &[&'r Row],
        stopped: &mut StoppedKeys<'r>,
    ) -> usize {
        let Some(&row) = rows.first().filter(|row| !stopped.includes(row)) else { return 1 };

        let is_suspect = round.take_suspicion();
        if is_suspect {
            self.batching(round).after_crash();
        }
        let Some(handler) = self.handler(row) else {
            let kind = row.message.kind.as_deref();
            let kind = kind.map_or("messages with no kind".into(), |it| format!("the kind {it:?}"));
            round.bury(row, row.tries, format!("there is no handler for {kind}"));
            stopped.add(row);
            round.write_changes().await;
            return 1;
        };

        let size = if row.table == Table::Parked { 1 } else { self.batching(round).next_size() };
        let joins = |next: &&&Row| {
            !stopped.includes(next) && self.handler(next).is_some_and(|it| it.kind == handler.kind)
        };
        let room = if handler.takes_batches() { size } else { 1 };
        let batch = &rows[..rows.iter().take(room).take_while(joins).count()];
        if batch.len() > 1 {
            return if self.dispatch_batch(round, handler, batch).await { batch.len() } else { 0 };
        }
        let tries = Tries { crashes: self.suspects.crashes(row, is_suspect), ..row.tries };
        if !self.dispatch(round, handler, row, tries).await {
            stopped.add(row);
            round.write_changes().await;
        }
        1
    }

    fn batching(&self, round: &Round) -> MutexGuard<'_, Batching> {
        lock(&self.batchings[usize::from(round.lease().lane % LANES)])
    }

    fn handler(&self, row: &Row) -> Option<&Handler<S::Connection>> {
        let of_kind = |kind| self.handlers.iter().find(|handler| handler.kind == kind);
        of_kind(row.message.kind.as_deref()).or_else(|| of_kind(None))
    }

    /// Returns `false` if one of the messages may be at fault.
    async fn dispatch_batch(
        &self,
        round: &mut Round,
        handler: &Handler<S::Connection>,
        rows: &[&Row],
    ) -> bool {
        let environment = round.environment().clone();
        let run = async {
            if !round.may_deliver() {
                return true;
            }
            let (began, messages) = (environment.clock.now(), rows.len());
            let attempt = attempt(&*self.store, &handler.work, round, rows).await;
            let took = environment.clock.now().saturating_sub(began);
            match attempt {
                Attempt::Done => {
                    self.batching(round).succeeded(messages, took);
                    round.committed();
                }
                Attempt::Interrupted => round.lose_lease(),
                Attempt::Failed(failure) if failure.kind == FailureKind::Unavailable => {
                    round.stop_for(failure)
                }
                Attempt::Failed(Failure { kind, .. }) => {
                    let topic = round.topic();
                    tracing::warn!(%topic, messages, ?kind, ?took, "a batch failed; running each alone");
                    self.batching(round).failed(messages, took);
                    return false;
                }
            }
            true
        };
        self.in_turn(&environment, 0, run).await
    }

    /// Returns whether the message took effect.
    async fn dispatch(
        &self,
        round: &mut Round,
        handler: &Handler<S::Connection>,
        row: &Row,
        tries: Tries,
    ) -> bool {
        let environment = round.environment().clone();
        if tries.crashes >= environment.settings.crashes_max {
            let reason = format!("{} processes in a row crashed while handling it", tries.crashes);
            round.bury(row, tries, reason);
            return false;
        }
        if tries.crashes > 0 && row.table == Table::Outbox {
            round.mark(row, tries, CRASHED);
            return false;
        }
        self.in_turn(&environment, tries.crashes, self.run(round, handler, row, tries)).await
    }

    /// Waits until a message with this many crashes may run, and then for `run`.
    async fn in_turn<T>(
        &self,
        environment: &Environment,
        crashes: u32,
        run: impl Future<Output = T>,
    ) -> T {
        let _place = self.places.acquire().await;
        let _turn = (self.suspects.turn(crashes).await, self.slots.take(1).await);
        let floor = self.suspects.floor(crashes).await;
        environment.stepping_aside(FLOOR_TIME_MAX, || drop(floor), run).await
    }

    async fn run(
        &self,
        round: &mut Round,
        handler: &Handler<S::Connection>,
        row: &Row,
        tries: Tries,
    ) -> bool {
        if !round.may_deliver() {
            return false;
        }
        let recorded = tries.crashes > 0;
        if recorded {
            round.mark(row, Tries { crashes: tries.crashes + 1, ..tries }, CRASHED);
            round.write_changes().await;
        }

        let attempt = match round.may_deliver() {
            true => attempt(&*self.store, &handler.work, round, &[row]).await,
            false => Attempt::Interrupted,
        };
        let undecided = match &attempt {
            Attempt::Done => false,
            Attempt::Failed(failure) => failure.kind == FailureKind::Unavailable,
            Attempt::Interrupted => true,
        };
        if recorded && undecided {
            // The process lives, so take the count back.
            round.mark(row, tries, CRASHED);
            round.write_changes().await;
        }
        match attempt {
            Attempt::Done => {
                round.committed();
                return true;
            }
            Attempt::Failed(failure) => round.failed(row, failure),
            Attempt::Interrupted => round.lose_lease(),
        }
        false
    }
}
