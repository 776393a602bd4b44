//! How fast a backlog reaches the broker, from each database and to each broker.
//! The method is that of [`super::backlog`].

use super::backlog::{Backlog, Drainer, ONE_RELAY, USUAL, memory_bound, usual_messages};
use super::{configured, waiting};
use crate::messages::{KEYS, Messages};
use crate::plan::{Benchmark, Case, Size};
use crate::results::Bound::{AtLeast, AtMost};
use crate::results::{Quantity, STORMBOX, Target};
use crate::site::{Broker, Engine};
use crate::subjects::debezium::{DEFAULT, TUNED, Tuning};

const PUBLISHER: &str = "bare-publisher";
const RABBITMQ_ROWS: u64 = 500_000;

pub fn postgres(size: Size) -> Benchmark {
    let [usual, others @ ..] =
        [(USUAL.1, KEYS), ("one-key", 1), ("no-key", 0)].map(|(name, keys)| {
            beside_debezium(name, Engine::Postgres, keys, size)
                .target(Target::new(Quantity::CPU, AtMost(0.25)).times(TUNED))
                .target(memory_bound())
        });
    // Those that are compared with the usual drain come straight after it.
    let cases = [usual].into_iter().chain(waiting::beside_a_backlog(size));
    let cases = cases.chain([configured::archived(size)]).chain(others).collect();
    Benchmark { name: USUAL.0, about: "A backlog, from PostgreSQL to Kafka", cases }
}

pub fn mysql(size: Size) -> Benchmark {
    let cases = vec![beside_debezium("1000-keys", Engine::MySql, KEYS, size)];
    Benchmark { name: "drain-mysql", about: "A backlog, from MySQL to Kafka", cases }
}

fn beside_debezium(name: &'static str, engine: Engine, keys: u64, size: Size) -> Case {
    let messages = Messages { keys, ..usual_messages() };
    let backlog = Backlog::new(engine, Broker::Kafka, messages, size.count(Size::USUAL_ROWS));
    let case = Case::new(name)
        .subject(STORMBOX, backlog.drained_by(ONE_RELAY))
        .subject(TUNED, backlog.drained_by(Drainer::Debezium(Tuning::Drain)))
        .target(Target::new(Quantity::RATE, AtLeast(2.0)).times(TUNED));
    match keys {
        KEYS => case.bystander(DEFAULT, backlog.drained_by(Drainer::Debezium(Tuning::Default))),
        _ => case,
    }
}

pub fn rabbitmq(size: Size) -> Benchmark {
    let count = size.count(RABBITMQ_ROWS);
    let backlog = Backlog::new(Engine::Postgres, Broker::RabbitMq, usual_messages(), count);
    let case = Case::new("1000-keys")
        .subject(STORMBOX, backlog.drained_by(ONE_RELAY))
        .subject(PUBLISHER, backlog.drained_by(Drainer::Publisher))
        .target(Target::new(Quantity::RATE, AtLeast(0.8)).times(PUBLISHER));
    let about = "A backlog, from PostgreSQL to a durable queue on RabbitMQ";
    Benchmark { name: "drain-rabbitmq", about, cases: vec![case, configured::routed(size)] }
}

pub fn sqlite(size: Size) -> Benchmark {
    let count = size.count(Size::USUAL_ROWS);
    let backlog = Backlog::new(Engine::Sqlite, Broker::Kafka, usual_messages(), count);
    let case = Case::new("1000-keys")
        .subject(STORMBOX, backlog.drained_by(ONE_RELAY))
        .target(Target::new(Quantity::RATE, AtLeast(1.0)).times_case(USUAL, Quantity::RATE));
    Benchmark { name: "drain-sqlite", about: "A backlog, from SQLite to Kafka", cases: vec![case] }
}
