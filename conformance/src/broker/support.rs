//! The verbs that the cases are written in, also for a back end's own tests. A test message's
//! payload starts with its label, `KEY:NUMBER;`, so that whatever arrives can be named.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use stormbox::broker::{Incoming, RunOutcome, Subscription};
use stormbox::store::Limit;
use stormbox::{Envelope, Failure, FailureKind};

use super::Fixture;

/// The relay's default.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// Longer than any takeover. Only a failing case waits this long.
pub const GIVE_UP: Duration = Duration::from_secs(60);
/// How long a subscription must stay silent to count as having nothing.
pub const QUIET: Duration = Duration::from_millis(700);
/// A limit that no case reaches.
pub const ROOMY: Limit = Limit { rows: 500, bytes: 1 << 20 };

/// For each key, its messages' numbers in the order in which they came.
pub type Numbers = BTreeMap<String, Vec<usize>>;

impl Fixture {
    /// Messages of one key, with these numbers.
    pub fn run(&self, topic: &str, key: &str, numbers: Range<usize>) -> Vec<Envelope> {
        let message = |number| Envelope::new(topic, format!("{key}:{number};")).with_key(key);
        numbers.map(|number| message(number).with_id(self.clock.new_id())).collect()
    }

    /// One call of `publish`, whose outcomes must fit the runs.
    pub async fn publish(
        &self,
        topic: &str,
        runs: &[Vec<Envelope>],
        patience: Duration,
    ) -> Vec<RunOutcome> {
        let runs: Vec<Vec<_>> = runs.iter().map(|run| run.iter().collect()).collect();
        let runs: Vec<_> = runs.iter().map(Vec::as_slice).collect();
        let outcomes = self.in_time("publish", self.broker.publish(topic, &runs, patience)).await;
        assert_eq!(outcomes.len(), runs.len(), "there must be one outcome for each run");
        for (run, outcome) in runs.iter().zip(&outcomes) {
            let is_sound = outcome.confirmed + usize::from(outcome.failure.is_some()) <= run.len()
                && outcome.positions.len() <= outcome.confirmed;
            assert!(is_sound, "a run of {} ended with {outcome:?}", run.len());
        }
        outcomes
    }

    /// Publishes as a relay would, going on with what a call had no time for, until each run is
    /// confirmed or has failed.
    pub async fn offer(&self, topic: &str, runs: &[Vec<Envelope>]) -> Vec<RunOutcome> {
        let mut totals = vec![RunOutcome::default(); runs.len()];
        let deadline = self.clock.now() + GIVE_UP;
        loop {
            let rest = |(run, total): (&Vec<Envelope>, &RunOutcome)| match total.failure {
                None => run[total.confirmed..].to_vec(),
                Some(_) => Vec::new(),
            };
            let rest = runs.iter().zip(&totals).map(rest).enumerate();
            let (open, rest): (Vec<_>, Vec<_>) = rest.filter(|(_, run)| !run.is_empty()).unzip();
            if open.is_empty() {
                return totals;
            }
            assert!(self.clock.now() < deadline, "publishing makes no headway: {totals:?}");
            for (run, outcome) in open.into_iter().zip(self.publish(topic, &rest, PATIENCE).await) {
                let total = &mut totals[run];
                if total.positions.len() == total.confirmed {
                    total.positions.extend(outcome.positions);
                }
                total.confirmed += outcome.confirmed;
                total.failure = outcome.failure;
            }
        }
    }

    /// Publishes runs that the broker must take whole.
    pub async fn deliver(&self, topic: &str, runs: &[Vec<Envelope>]) {
        for outcome in self.offer(topic, runs).await {
            assert_eq!(outcome.failure, None, "a good message failed");
        }
    }

    /// A new instance of the first consumer.
    pub async fn subscribe(&self, topic: &str) -> Box<dyn Subscription> {
        let subscribe = self.broker.subscribe(&self.consumers[0], topic);
        self.in_time("subscribe", subscribe).await.expect("subscribe")
    }

    /// Receives `count` messages, and acknowledges none.
    pub async fn take(&self, from: &mut dyn Subscription, count: usize) -> Vec<Incoming> {
        let mut messages = Vec::new();
        while messages.len() < count {
            let limit = Limit { rows: count - messages.len(), ..ROOMY };
            messages.extend(self.in_time("receive", from.receive(limit)).await.expect("receive"));
        }
        messages
    }

    /// Receives and acknowledges `at_least` messages, and then all that come before it is quiet.
    pub async fn drain(&self, from: &mut dyn Subscription, at_least: usize) -> Vec<Incoming> {
        let mut messages = Vec::new();
        loop {
            let wait = if messages.len() < at_least { GIVE_UP } else { QUIET };
            let Some(batch) = self.clock.timeout(wait, from.receive(ROOMY)).await else {
                assert!(messages.len() >= at_least, "too few arrived: {:?}", numbers(&messages));
                return messages;
            };
            messages.extend(batch.expect("receive"));
            from.acknowledge().await.expect("acknowledge");
        }
    }

    /// All that the first consumer has yet to acknowledge, which is `at_least` messages.
    pub async fn read(&self, topic: &str, at_least: usize) -> Vec<Incoming> {
        let mut subscription = self.subscribe(topic).await;
        let messages = self.drain(&mut *subscription, at_least).await;
        subscription.close().await;
        messages
    }

    /// The call's output. It panics if there is none after [`GIVE_UP`].
    pub async fn in_time<T>(&self, what: &str, call: impl Future<Output = T>) -> T {
        self.clock.timeout(GIVE_UP, call).await.unwrap_or_else(|| panic!("{what} never ended"))
    }
}

/// For each run, how many were confirmed and the kind of its failure.
pub fn summary(outcomes: &[RunOutcome]) -> Vec<(usize, Option<FailureKind>)> {
    let kind = |failure: &Failure| failure.kind;
    outcomes.iter().map(|outcome| (outcome.confirmed, outcome.failure.as_ref().map(kind))).collect()
}

/// Lengthens the payload, keeping its label.
pub fn pad(message: &mut Envelope, bytes: usize) {
    let mut payload = message.payload.to_vec();
    payload.resize(bytes, b'.');
    message.payload = payload.into();
}

/// Reads the labels of what arrived.
pub fn numbers(messages: &[Incoming]) -> Numbers {
    let mut numbers = Numbers::new();
    for message in messages {
        let text = String::from_utf8_lossy(&message.payload);
        let label = text.split_once(';').and_then(|(label, _)| label.split_once(':'));
        let (key, number) = label.expect("a message arrived that was never published");
        numbers.entry(key.into()).or_default().push(number.parse().expect("a label's number"));
    }
    numbers
}

/// Like [`numbers`], without repeats.
pub fn first_arrivals(messages: &[Incoming]) -> Numbers {
    let mut all = numbers(messages);
    for numbers in all.values_mut() {
        let mut seen = std::collections::BTreeSet::new();
        numbers.retain(|number| seen.insert(*number));
    }
    all
}

/// What [`numbers`] gives if each key's range arrived once, in order.
pub fn expected<Key: ToString>(keys: impl IntoIterator<Item = (Key, Range<usize>)>) -> Numbers {
    keys.into_iter().map(|(key, numbers)| (key.to_string(), numbers.collect())).collect()
}
