//! The benchmarks. Each one's module states its method.

use crate::plan::{Benchmark, Size};

/// All of them, in the order in which they run.
pub fn all(size: Size) -> Vec<Benchmark> {
    let benchmarks: &[fn(Size) -> Benchmark] = &[];
    benchmarks.iter().map(|benchmark| benchmark(size)).collect()
}
