//! Fair turns at a database that has one writer.
//!
//! SQLite keeps no queue for its lock: a writer that finds it taken sleeps for up to 100 ms and
//! looks again. So the store's own writers queue here, and when they have kept the lock busy for
//! long they stand back for longer than that sleep, which lets the application in.

#![expect(clippy::disallowed_methods, reason = "SQLite's other writers sleep in real time")]

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::Instant;

const BUSY_MAX: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(120);
/// Time with the lock free makes up for this many times as much with it taken.
const REST_FACTOR: u32 = 3;

#[derive(Default)]
pub struct Turnstile(Arc<Mutex<Usage>>);

#[derive(Default)]
struct Usage {
    busy: Duration,
    freed_at: Option<Instant>,
}

pub struct Turn {
    usage: OwnedMutexGuard<Usage>,
    since: Instant,
}

impl Turnstile {
    pub async fn enter(&self) -> Turn {
        let mut usage = self.0.clone().lock_owned().await;
        if let Some(freed_at) = usage.freed_at {
            if usage.busy >= BUSY_MAX {
                tokio::time::sleep_until(freed_at + PAUSE).await;
                usage.busy = Duration::ZERO;
            }
            usage.busy = usage.busy.saturating_sub(freed_at.elapsed() * REST_FACTOR);
        }
        Turn { usage, since: Instant::now() }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.usage.busy += self.since.elapsed();
        self.usage.freed_at = Some(Instant::now());
    }
}
