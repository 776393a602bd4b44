//! Bounds the rows and bytes that a relay holds, whatever the backlog.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Settings;
use crate::quota::Quota;
use crate::store::{Limit, Row};

/// Memory is counted in these parts of a batch, so that a small batch holds little of it.
const PARTS_PER_BATCH: usize = 1024;
/// Each of a topic's two tables has half of the topic's room.
const BATCHES_PER_ALLOWANCE: usize = Settings::BATCHES_PER_TOPIC_MAX / 2;
/// What a table may hold without asking the others: a full batch, beside a few small ones.
const OWN_PARTS: usize = PARTS_PER_BATCH + PARTS_PER_BATCH / 4;
/// What all tables together may hold beyond that. The rest is left for topics that hold nothing.
const EXTRA_BATCHES: usize = 8;

/// All that one relay may hold.
pub(super) struct Memory {
    all: Arc<Semaphore>,
    extra: Arc<Semaphore>,
}

fn room_for(batches: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(batches * PARTS_PER_BATCH))
}

impl Memory {
    pub fn new() -> Self {
        Self { all: room_for(Settings::BATCHES_MAX), extra: room_for(EXTRA_BATCHES) }
    }

    pub fn allowance(&self) -> Allowance {
        let (cap, quota) = (room_for(BATCHES_PER_ALLOWANCE), Quota::new(OWN_PARTS, &self.extra));
        Allowance { cap, quota, all: self.all.clone() }
    }
}

/// One table's part of a relay's [`Memory`].
#[derive(Clone)]
pub(super) struct Allowance {
    cap: Arc<Semaphore>,
    quota: Quota,
    all: Arc<Semaphore>,
}

impl Allowance {
    /// Waits, in turn, for room for one full batch.
    pub async fn reserve_batch(self) -> Reservation {
        let batch = PARTS_PER_BATCH as u32;
        Reservation([
            self.cap.acquire_many_owned(batch).await.ok(),
            self.quota.take(batch).await,
            self.all.acquire_many_owned(batch).await.ok(),
        ])
    }
}

/// Room that is given back when this is dropped.
pub(super) struct Reservation([Option<OwnedSemaphorePermit>; 3]);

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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::Envelope;
    use crate::store::{Table, Tries};

    /// Reserves until there is no room, keeping of each batch what `rows` fill.
    fn fill(allowance: &Allowance, rows: &[Row]) -> Vec<Reservation> {
        let reserve = || {
            let mut reservation = allowance.clone().reserve_batch().now_or_never()?;
            reservation.shrink_to(rows, Limit { rows: 4, bytes: 4000 });
            Some(reservation)
        };
        std::iter::from_fn(reserve).take(100).collect()
    }

    fn row(bytes: usize) -> Row {
        let (message, tries) = (Envelope::new("t", vec![0; bytes]), Tries::default());
        Row {
            table: Table::Outbox,
            lane: 0,
            sequence: 0,
            message,
            defect: None,
            held: false,
            tries,
            verdict: None,
        }
    }

    #[test]
    fn stuck_topics_leave_room_for_the_others() {
        let memory = Memory::new();
        let held: Vec<_> = (0..25).map(|_| fill(&memory.allowance(), &[row(4000)])).collect();
        let batches: Vec<_> = held.iter().map(Vec::len).collect();
        assert_eq!(batches[..4], [4, 4, 3, 1]);
        assert_eq!(batches[23..], [1, 0]);
        assert_eq!(batches.iter().sum::<usize>(), Settings::BATCHES_MAX);
    }

    #[test]
    fn a_small_batch_holds_what_its_rows_or_its_bytes_fill() {
        let batches = |rows: &[Row]| fill(&Memory::new().allowance(), rows).len();
        assert_eq!(batches(&[row(0)]), 13);
        assert_eq!(batches(&[row(0), row(0)]), 7);
        assert_eq!(batches(&[row(2000)]), 7);
    }

    #[test]
    fn a_topic_with_a_small_stuck_batch_needs_nothing_of_the_others() {
        let memory = Memory::new();
        let _hogs = [(); 3].map(|()| fill(&memory.allowance(), &[row(4000)]));
        assert_eq!(fill(&memory.allowance(), &[row(0)]).len(), 2);
    }
}
