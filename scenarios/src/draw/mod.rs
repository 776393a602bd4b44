//! Draws what a scenario leaves to the seed.

mod faults;
mod features;
mod shape;
mod transfers;

use std::ops::RangeInclusive;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::{BrokerKind, Draw, Scenario};

/// `scenario`, with everything written out and nothing left to draw.
pub(crate) fn complete(mut scenario: Scenario, seed: u64) -> Scenario {
    let mut dice = Dice::new(seed);
    // In turn, so that any two seeds try both.
    let broker = if seed.is_multiple_of(2) { BrokerKind::Kafka } else { BrokerKind::RabbitMq };
    scenario.broker.get_or_insert(broker);
    if scenario.draw.everything {
        shape::draw(&mut scenario, &mut dice);
        features::draw(&mut scenario, &mut dice);
    }
    transfers::draw(&mut scenario, &mut dice);
    faults::draw(&mut scenario, &mut dice);
    if scenario.draw.everything {
        shape::draw_ending(&mut scenario, &mut dice);
        features::reconcile(&mut scenario);
    }
    Scenario { draw: Draw::default(), ..scenario }
}

struct Dice(TestRunner);

impl Dice {
    fn new(seed: u64) -> Self {
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
        Self(TestRunner::new_with_rng(Config::default(), rng))
    }

    fn roll<S: Strategy>(&mut self, strategy: S) -> S::Value {
        strategy.new_tree(&mut self.0).expect("no strategy here rejects a value").current()
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.roll(proptest::bool::weighted(probability))
    }

    fn pick<T: Clone + std::fmt::Debug + 'static>(&mut self, choices: &[T]) -> T {
        self.roll(select(choices.to_vec()))
    }

    fn millis(&mut self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.roll(range))
    }

    /// A whole number of milliseconds below `limit`, or zero.
    fn time_below(&mut self, limit: Duration) -> Duration {
        self.millis(0..=(limit.as_millis() as u64).saturating_sub(1))
    }
}
