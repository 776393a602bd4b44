//! Spreads numbered jobs over threads.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Calls `job` with 0, 1, 2 and so on from `threads` threads, each of which ends at its first `None`.
pub(crate) fn until_none(threads: NonZeroUsize, job: impl Fn(u64) -> Option<()> + Sync) {
    let next = AtomicU64::new(0);
    std::thread::scope(|scope| {
        for _ in 0..threads.get() {
            scope.spawn(|| while job(next.fetch_add(1, Relaxed)).is_some() {});
        }
    });
}
