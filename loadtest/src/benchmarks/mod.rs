//! The benchmarks. Each one's module states its method.

pub mod backlog;
pub mod configured;
pub mod drain;
pub mod enqueue;
pub mod idle;
pub mod inbox;
pub mod latency;
pub mod listeners;
pub mod old_snapshot;
pub mod scale;
pub mod soak;
pub mod waiting;
pub mod writer;

use crate::plan::{Benchmark, Size};

/// All of them, in the order in which they run.
pub fn all(size: Size) -> Vec<Benchmark> {
    let benchmarks: &[fn(Size) -> Benchmark] = &[
        drain::postgres,
        drain::mysql,
        drain::rabbitmq,
        drain::sqlite,
        latency::benchmark,
        waiting::benchmark,
        enqueue::benchmark,
        inbox::benchmark,
        listeners::benchmark,
        old_snapshot::benchmark,
        soak::benchmark,
        idle::benchmark,
        // Last, since it is the one that may fill the disk.
        scale::benchmark,
    ];
    benchmarks.iter().map(|benchmark| benchmark(size)).collect()
}
