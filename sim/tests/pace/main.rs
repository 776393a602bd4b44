//! When and how often the engine calls, in simulated time. The promises leave that open.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use stormbox_scenarios::Scenario;
use stormbox_scenarios::history::{Event, What};
use stormbox_sim::{RuntimeKind, run};

/// A run that kept every promise. Its times are in milliseconds.
struct Run(Vec<Event>);

impl Run {
    /// Each call in `watched` gets a harmless fault before it, which shows it in the history.
    fn new(scenario: &str, faults: &str, watched: &[&str]) -> Self {
        let marker = |call| {
            format!("{{ kind = 'clock-step', by = '0s', before = '{call}', times = 99999 }},")
        };
        let markers: String = watched.iter().map(marker).collect();
        let text =
            format!("about = ''\nbroker = 'kafka'\n{scenario}\nfaults = [{markers}{faults}]");
        let outcome =
            run(&Scenario::parse("test", &text).unwrap().plan(1), 1, RuntimeKind::FASTEST);
        assert_eq!(outcome.failure, None);
        Self(outcome.history)
    }

    fn times(&self, is_wanted: impl Fn(&Event) -> bool) -> Vec<u64> {
        self.0.iter().filter(|event| is_wanted(event)).map(|event| event.time.0 / 1000).collect()
    }

    /// When faults fired whose text holds `text`, such as "before poll".
    fn calls(&self, text: &str) -> Vec<u64> {
        self.times(|event| matches!(&event.what, What::Fault(fault) if fault.text.contains(text)))
    }
}

macro_rules! when {
    ($run:expr, $what:pat) => {
        $run.times(|event| matches!(event.what, $what))
    };
}

mod inbox;
mod relay;

fn gaps(times: &[u64]) -> Vec<u64> {
    times.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

fn after(start: u64, times: Vec<u64>) -> Vec<u64> {
    times.into_iter().filter(|&time| time >= start).collect()
}

#[track_caller]
fn assert_all_in<T: PartialOrd + Debug>(values: &[T], range: RangeInclusive<T>) {
    assert!(
        !values.is_empty() && values.iter().all(|it| range.contains(it)),
        "{values:?} in {range:?}"
    );
}

const ONE_RELAY: &str = "processes = { relay = 1, statements = 0 }";
