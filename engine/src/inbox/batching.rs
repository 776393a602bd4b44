//! How many of a lane's messages a batch handler gets next.

use std::time::Duration;

use crate::Settings;

/// It outlasts a round, or a batch that times out would only ever be tried whole.
pub(super) struct Batching {
    size: usize,
    size_max: usize,
    time_limit: Duration,
    /// How many of the next messages run alone, since one of them may be a culprit.
    to_run_alone: usize,
}

impl Batching {
    pub fn new(settings: &Settings) -> Self {
        let size_max = settings.handler_batch_max;
        Self { size: size_max, size_max, time_limit: settings.handler_timeout, to_run_alone: 0 }
    }

    pub fn next_size(&mut self) -> usize {
        let Some(left) = self.to_run_alone.checked_sub(1) else { return self.size };
        self.to_run_alone = left;
        1
    }

    /// If a batch killed the process, the culprit is then the lane's first after the next crash.
    pub fn after_crash(&mut self) {
        self.to_run_alone = self.size_max + 1;
    }

    pub fn failed(&mut self, messages: usize, took: Duration) {
        self.to_run_alone = messages;
        if took >= self.time_limit {
            self.size = (messages / 2).max(2);
        }
    }

    pub fn succeeded(&mut self, messages: usize, took: Duration) {
        if messages >= self.size && took <= self.time_limit / 4 {
            self.size = (2 * self.size).min(self.size_max);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_that_times_out_is_halved_until_it_is_quick_again() {
        let (mut lane, seconds) = (Batching::new(&Settings::default()), Duration::from_secs);
        let mut after_failure = |took| {
            lane.failed(256, seconds(took));
            assert!((0..256).all(|_| lane.next_size() == 1));
            lane.next_size()
        };
        assert_eq!([after_failure(1), after_failure(30)], [256, 128]);
        for (messages, took, expected) in
            [(128, 19, 128), (5, 1, 128), (128, 1, 256), (256, 1, 256)]
        {
            lane.succeeded(messages, seconds(took));
            assert_eq!(lane.next_size(), expected);
        }
    }
}
