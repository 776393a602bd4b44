//! Whether the usual rate and the bound on memory hold when one thing grows.
//! The method is that of [`super::backlog`]. Of four relays, the largest one's memory counts.

use super::backlog::{
    Backlog, Drainer, ONE_RELAY, THROUGHPUT, USUAL, memory_bound, usual_messages,
};
use crate::messages::Messages;
use crate::plan::{Benchmark, Case, Size};
use crate::results::{Bound, Quantity, STORMBOX, Target};
use crate::site::{Broker, Engine, Topics};

const LARGE_PAYLOAD_BYTES: usize = 100_000;
const LARGE_PAYLOADS: u64 = 15_000;

pub fn benchmark(size: Size) -> Benchmark {
    let case = |name, messages, count, drainer, quantity| {
        let backlog = Backlog::new(Engine::Postgres, Broker::Kafka, messages, size.count(count));
        Case::new(name)
            .subject(STORMBOX, backlog.drained_by(drainer))
            .target(Target::new(quantity, Bound::AtLeast(0.8)).times_case(USUAL, quantity))
            .target(memory_bound())
    };
    let (rows, rate) = (Size::USUAL_ROWS, Quantity::RATE);
    // Messages take turns among both, so 1,000 keys would leave each topic only two.
    let spread = Messages { keys: 1002, ..Messages::usual(&Topics::names(size.pick(500, 20))) };
    let large = Messages { payload_bytes: LARGE_PAYLOAD_BYTES, ..usual_messages() };
    let cases = vec![
        case("500-topics", spread, rows, ONE_RELAY, rate),
        case("four-relays", usual_messages(), rows, Drainer::Stormbox { relays: 4 }, rate),
        case("100kb-payloads", large, LARGE_PAYLOADS, ONE_RELAY, THROUGHPUT),
        case("ten-times", usual_messages(), 10 * rows, ONE_RELAY, rate).once(),
    ];
    Benchmark { name: "scale", about: "The same drain with more of one thing", cases }
}
