//! The seam for time, chance and tasks.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, RemoteHandle};
use uuid::Uuid;

/// Everything that would make two runs differ. [`TokioClock`] is the one for production.
pub trait Clock: Send + Sync + 'static {
    /// Monotonic time, from any fixed start.
    fn now(&self) -> Duration;
    /// Ends once `duration` has passed.
    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()>;
    /// Runs `task` concurrently.
    fn spawn(&self, task: BoxFuture<'static, ()>);
    /// Random bits, for jitter.
    fn random(&self) -> u64;
    /// A fresh UUIDv7.
    fn new_id(&self) -> Uuid;
}

impl dyn Clock {
    /// The future's output, or `None` if `limit` passes first, which drops the future.
    pub async fn timeout<T>(&self, limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            output = future => Some(output),
            () = self.sleep(limit) => None,
        }
    }

    /// Spawns a task that is cancelled when its handle is dropped, and whose panic reaches
    /// whoever awaits that handle.
    pub fn start<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> RemoteHandle<T> {
        let (task, handle) = task.remote_handle();
        self.spawn(task.boxed());
        handle
    }
}

/// Real time, on the current Tokio runtime.
#[derive(Debug)]
pub struct TokioClock {
    start: tokio::time::Instant,
}

#[expect(clippy::disallowed_methods, reason = "this is the Clock that the others ask")]
impl TokioClock {
    /// A clock to share.
    pub fn shared() -> Arc<dyn Clock> {
        Arc::new(Self { start: tokio::time::Instant::now() })
    }
}

#[expect(clippy::disallowed_methods, reason = "this is the Clock that the others ask")]
impl Clock for TokioClock {
    fn now(&self) -> Duration {
        self.start.elapsed()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        tokio::time::sleep(duration).boxed()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }

    fn new_id(&self) -> Uuid {
        Uuid::now_v7()
    }
}
