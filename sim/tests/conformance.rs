//! Holds the models to the suites that the real servers pass.

use libtest_mimic::{Arguments, Trial};
use stormbox_conformance::{broker, store};
use stormbox_scenarios::BrokerKind;
use stormbox_sim::{Models, RuntimeKind, with_models};

const SEEDS: u64 = 2;
const TOPICS: [&str; 2] = ["first", "second"];

fn main() -> std::process::ExitCode {
    let mut trials = Vec::new();
    for case in store::cases(store::Capabilities::ALL) {
        let run = move |Models { store, clock, .. }| (case.run)(store::Fixture { store, clock });
        trials.push(trial(format!("database::{}", case.name), BrokerKind::Kafka, run));
    }
    for kind in [BrokerKind::Kafka, BrokerKind::RabbitMq] {
        for case in broker::cases() {
            let run = move |Models { broker, clock, .. }| {
                (case.run)(broker::Fixture {
                    broker,
                    clock,
                    topics: TOPICS.map(String::from),
                    consumers: ["one", "other"].map(String::from),
                    missing_topic: "missing".into(),
                    refused_payload_bytes: Models::PAYLOAD_BYTES_MAX + 1,
                })
            };
            trials.push(trial(format!("{kind}::{}", case.name).to_lowercase(), kind, run));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn trial(
    name: String,
    kind: BrokerKind,
    run: impl Fn(Models) -> futures_util::future::BoxFuture<'static, ()> + Copy + Send + 'static,
) -> Trial {
    Trial::test(name, move || {
        for seed in 0..SEEDS {
            with_models((RuntimeKind::FASTEST, seed), (kind, TOPICS.map(Into::into).to_vec()), run);
        }
        Ok(())
    })
}
