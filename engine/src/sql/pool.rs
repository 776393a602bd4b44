//! Connections that are reused only after a clean end.
//!
//! sqlx's pool takes back whatever is dropped, and then pings it with no deadline while it holds a
//! slot. Here a connection that is not handed back is closed, which is all that makes a dropped
//! future safe: the server rolls back, and no later call can inherit half a transaction.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::lock::lock;

/// A firewall may forget a quiet connection without telling either end.
const IDLE_MAX: Duration = Duration::from_mins(1);

pub struct Pool<C> {
    slots: Arc<Semaphore>,
    /// The most recently used is last.
    idle: Mutex<VecDeque<(C, Instant)>>,
}

/// The right to have one connection open.
pub struct Slot<C> {
    pool: Arc<Pool<C>>,
    handed_back: bool,
    _permit: Option<OwnedSemaphorePermit>,
}

impl<C> Pool<C> {
    pub fn new(connections_max: usize) -> Arc<Self> {
        Arc::new(Self { slots: Arc::new(Semaphore::new(connections_max)), idle: <_>::default() })
    }

    /// Waits its turn for a slot.
    pub async fn slot(self: &Arc<Self>) -> Slot<C> {
        let _permit = self.slots.clone().acquire_owned().await.ok();
        Slot { pool: self.clone(), handed_back: false, _permit }
    }

    pub fn take_all_idle(&self) -> Vec<C> {
        self.idle().drain(..).map(|(connection, _)| connection).collect()
    }

    fn idle(&self) -> MutexGuard<'_, VecDeque<(C, Instant)>> {
        lock(&self.idle)
    }
}

impl<C> Slot<C> {
    pub fn take_idle(&self) -> Option<C> {
        let mut idle = self.pool.idle();
        while idle.pop_front_if(|(_, since)| since.elapsed() > IDLE_MAX).is_some() {}
        idle.pop_back().map(|(connection, _)| connection)
    }

    /// Keeps `connection`, which must be outside any transaction, for the next caller.
    #[expect(clippy::disallowed_methods, reason = "a real connection ages in real time")]
    pub fn hand_back(mut self, connection: C) {
        self.pool.idle().push_back((connection, Instant::now()));
        self.handed_back = true;
    }
}

impl<C> Drop for Slot<C> {
    /// What broke one connection has probably broken the others, and finding that out would cost a
    /// timeout each.
    fn drop(&mut self) {
        if !self.handed_back {
            self.pool.take_all_idle();
        }
    }
}
