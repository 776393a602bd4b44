//! Bounds the rows and bytes that a relay holds, whatever the backlog.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Settings;
use crate::store::{Limit, Row};

/// Memory is counted in these parts of a batch, so that a small batch holds little of it.
const PARTS_PER_BATCH: usize = 1024;
/// Each of a topic's two tables has half of the topic's room.
const BATCHES_PER_ALLOWANCE: usize = Settings::BATCHES_PER_TOPIC_MAX / 2;

/// All that one relay may hold.
pub(super) struct Memory(Arc<Semaphore>);

impl Memory {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(Settings::BATCHES_MAX * PARTS_PER_BATCH)))
    }

    pub fn allowance(&self) -> Allowance {
        let own = Arc::new(Semaphore::new(BATCHES_PER_ALLOWANCE * PARTS_PER_BATCH));
        Allowance([own, self.0.clone()])
    }
}

/// A capped part of a relay's [`Memory`].
#[derive(Clone)]
pub(super) struct Allowance([Arc<Semaphore>; 2]);

impl Allowance {
    /// Waits, in turn, for room for one full batch.
    pub async fn reserve_batch(self) -> Reservation {
        let [own, all] = self.0.map(|room| room.acquire_many_owned(PARTS_PER_BATCH as u32));
        Reservation([own.await.ok(), all.await.ok()])
    }
}

/// Room that is given back when this is dropped.
pub(super) struct Reservation([Option<OwnedSemaphorePermit>; 2]);

impl Reservation {
    /// Gives back all but the room that `rows` fill, of a batch limited to `batch`.
    pub fn shrink_to(&mut self, rows: &[Row], batch: Limit) {
        let by_rows = (rows.len() * PARTS_PER_BATCH).div_ceil(batch.rows);
        let by_bytes = size(rows).saturating_mul(PARTS_PER_BATCH).div_ceil(batch.bytes);
        let spare = PARTS_PER_BATCH.saturating_sub(by_rows.max(by_bytes));
        for permit in self.0.iter_mut().flatten() {
            drop(permit.split(spare));
        }
    }
}

pub(super) fn size(rows: &[Row]) -> usize {
    rows.iter().map(|row| row.message.size()).sum()
}
