//! Reading a busy topic at a steady pace, without waiting for the poll to see its rows.
//!
//! That halves the queries between a commit and its publish. Only a few topics are followed at
//! once, because one poll costs less than a read for each of many.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Settings;
use crate::environment::Environment;

const FOLLOWED_MAX: usize = 4;
/// A topic is busy while its messages come within this many quickest polls of one another.
const QUIET_POLLS_MAX: u32 = 16;

/// The topics that one relay follows.
pub(super) struct Followed(Arc<Semaphore>);

impl Followed {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(FOLLOWED_MAX)))
    }

    /// The longest pause between polls. A followed topic does not hurry the poll, which must still
    /// find its retries, the lanes that it does not own yet, and other topics' answers to it.
    pub fn poll_max(&self, settings: &Settings) -> Duration {
        match self.0.available_permits() {
            FOLLOWED_MAX => settings.poll_max,
            _ => settings.poll_max.min(2 * quiet_max(settings)),
        }
    }
}

fn quiet_max(settings: &Settings) -> Duration {
    settings.poll_max.min(settings.poll_min * QUIET_POLLS_MAX)
}

/// Whether one topic is followed, and when it is read next.
pub(super) struct Follower {
    place: Option<OwnedSemaphorePermit>,
    last_progress: Option<Duration>,
    pub next_read: Fuse<BoxFuture<'static, ()>>,
}

impl Follower {
    pub fn new() -> Self {
        Self { place: None, last_progress: None, next_read: Fuse::terminated() }
    }

    /// Notes that the topic had messages. Returns whether it was already being followed, so that
    /// the poll need not hurry.
    pub fn progressed(&mut self, environment: &Environment, followed: &Followed) -> bool {
        let Environment { clock, settings, .. } = environment;
        let now = clock.now();
        let gap = self.last_progress.replace(now).map(|last| now.saturating_sub(last));
        if self.place.is_some() {
            return true;
        }
        // Lanes that end together may hold a single transaction's messages.
        if gap.is_some_and(|gap| (settings.poll_min..quiet_max(settings)).contains(&gap)) {
            self.place = followed.0.clone().try_acquire_owned().ok();
            self.wait(environment);
        }
        false
    }

    /// Starts the wait for the next read. Returns `false` instead if the topic has gone quiet.
    pub fn wait(&mut self, environment: &Environment) -> bool {
        let Environment { clock, settings, .. } = environment;
        let is_quiet = |last| clock.now() >= last + quiet_max(settings);
        if self.place.is_none() || self.last_progress.is_none_or(is_quiet) {
            self.stop();
            return false;
        }
        self.next_read = clock.sleep(settings.poll_min).fuse();
        true
    }

    pub fn stop(&mut self) {
        (self.place, self.next_read) = (None, Fuse::terminated());
    }
}
