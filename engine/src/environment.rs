//! What every loop of the engine works with.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Notify;

use crate::store::{Limit, Store, StoreError, StoreErrorKind, Topic};
use crate::{Clock, Error, Failure, Settings};

const OUTAGE_DELAY_MIN: Duration = Duration::from_millis(50);
const PURGE_INTERVAL_MAX: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub(crate) struct Environment {
    pub store: Arc<dyn Store>,
    pub clock: Arc<dyn Clock>,
    pub settings: Arc<Settings>,
}

impl Environment {
    /// The same, with any settings that `topic` has of its own.
    pub fn of_topic(&self, topic: &Topic) -> Self {
        match self.settings.topics.get(&*topic.name) {
            Some(own) => Self { settings: Arc::new(own.over(&self.settings)), ..self.clone() },
            None => self.clone(),
        }
    }

    pub fn batch_limit(&self) -> Limit {
        Limit { rows: self.settings.batch_rows, bytes: self.settings.batch_bytes }
    }

    /// Puts a deadline on a database call, since a dead connection may never answer.
    pub async fn store_call<T>(
        &self,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        self.clock.timeout(self.settings.store_timeout, call).await.unwrap_or_else(|| {
            Err(StoreError::new(StoreErrorKind::Unavailable, "the database did not answer in time"))
        })
    }

    /// Repeats a database call, backing off, until it succeeds or `gives_up` on its error.
    pub async fn store_call_until<T, F>(
        &self,
        doing: &'static str,
        gives_up: impl Fn(StoreErrorKind) -> bool,
        call: impl Fn() -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let mut failures = 0;
        loop {
            match self.store_call(call()).await {
                Err(error) if !gives_up(error.kind()) => {
                    tracing::warn!(%error, "could not {doing}; trying again");
                    self.back_off(&mut failures).await;
                }
                result => return result,
            }
        }
    }

    /// Repeats a database call that is safe to repeat, backing off, until it succeeds.
    pub async fn store_call_forever<T, F>(&self, doing: &'static str, call: impl Fn() -> F) -> T
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        loop {
            if let Ok(output) = self.store_call_until(doing, |_| false, &call).await {
                return output;
            }
        }
    }

    /// Deletes what has expired, a batch at a time, at least once a minute and once a `retention`.
    pub async fn purge_forever<F>(
        &self,
        doing: &'static str,
        retention: Option<Duration>,
        purge: impl Fn(usize) -> F,
    ) where
        F: Future<Output = Result<usize, StoreError>>,
    {
        let batch = self.settings.batch_rows;
        let interval = retention.map_or(PURGE_INTERVAL_MAX, |it| it.min(PURGE_INTERVAL_MAX));
        loop {
            while self.store_call_forever(doing, || purge(batch)).await >= batch {}
            self.clock.sleep(self.jitter(interval)).await;
        }
    }

    /// Waits for `call`, and calls `step_aside` if that takes longer than `patience`: whoever is
    /// stuck must not keep work from the others.
    pub async fn stepping_aside<T>(
        &self,
        patience: Duration,
        step_aside: impl FnOnce(),
        call: impl Future<Output = T>,
    ) -> T {
        let mut call = pin!(call);
        if let Some(output) = self.clock.timeout(patience, &mut call).await {
            return output;
        }
        step_aside();
        call.await
    }

    /// Puts a deadline on a broker call.
    pub async fn broker_call<T>(
        &self,
        call: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let answer = self.clock.timeout(self.settings.broker_timeout, call).await;
        answer.unwrap_or_else(|| Err(Failure::unavailable("the broker did not answer in time")))
    }

    /// Waits out any outage, and fails only on wrong tables.
    pub async fn verify(&self) -> Result<(), Error> {
        let is_final = |kind| kind == StoreErrorKind::Schema;
        Ok(self.store_call_until("check the tables", is_final, || self.store.verify()).await?)
    }

    /// Counts one more failure in a row, and waits for longer the more there have been.
    pub async fn back_off(&self, failures: &mut u32) {
        *failures = failures.saturating_add(1);
        self.clock.sleep(self.outage_delay(*failures)).await;
    }

    pub fn outage_delay(&self, failures: u32) -> Duration {
        self.jitter(doubled(OUTAGE_DELAY_MIN, failures).min(self.settings.outage_delay_max))
    }

    pub fn retry_delay(&self, attempts: u32) -> Duration {
        let Settings { retry_delay_min, retry_delay_max, .. } = *self.settings;
        self.jitter(doubled(retry_delay_min, attempts).min(retry_delay_max))
    }

    /// Between half of `delay` and all of it, so that what failed together does not return together.
    pub fn jitter(&self, delay: Duration) -> Duration {
        delay / 2000 * (1000 + (self.clock.random() % 1001) as u32)
    }
}

/// `first` for the first failure, doubling with each one after it.
fn doubled(first: Duration, failures: u32) -> Duration {
    first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)))
}

/// A request to stop, seen by any number of tasks.
#[derive(Default)]
pub(crate) struct Stop {
    requested: AtomicBool,
    changed: Notify,
}

impl Stop {
    pub fn request(&self) {
        self.requested.store(true, Ordering::SeqCst);
        self.changed.notify_waiters();
    }

    pub fn is_requested(&self) -> bool {
        self.requested.load(Ordering::SeqCst)
    }

    pub async fn requested(&self) {
        let changed = self.changed.notified();
        if !self.is_requested() {
            changed.await;
        }
    }

    /// The work's output, or `None` if a stop comes first, which drops the work.
    pub async fn unless_requested<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.requested() => None,
            output = work => Some(output),
        }
    }

    /// Runs `work` to its end, and requests the stop when `signal` ends.
    pub async fn request_on<T>(&self, signal: impl Future, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        tokio::select! {
            biased;
            _ = signal => self.request(),
            output = &mut work => return output,
        }
        work.await
    }
}
