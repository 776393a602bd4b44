//! What a plan asks of each topic, as the checkers are told it.

use std::time::Duration;

use stormbox::Settings;
use stormbox::store::LANES;

use crate::history::Rules;
use crate::{Name, Plan, Role};

impl Plan {
    /// Those of `topic`, unless it is like any other.
    pub(crate) fn rules(&self, topic: &Name) -> Option<Rules> {
        let own = self.settings.topics.get(topic.as_str()).cloned().unwrap_or_default();
        let is_announced = self.topics.contains(topic);
        let Settings { dead_holds_key, archive_for, handlers_max, .. } = self.settings;
        let handlers = own.handlers_max.unwrap_or(handlers_max);
        let retention = Some(own.archive_for.unwrap_or(archive_for)).filter(|it| !it.is_zero());
        let own_loops = self.processes.consumers().filter(|&it| self.features.has_own_loop(it));
        let rules = Rules {
            topic: Name::default(),
            listeners: if is_announced { self.features.listeners.clone() } else { Vec::new() },
            local: !self.publishes(),
            attempts: own.attempts_max,
            retry_spacing: own.retry_delay_min.map(|delay| (delay / 2).into()),
            dead_frees_key: !own.dead_holds_key.unwrap_or(dead_holds_key),
            handlers: (handlers < LANES.into()).then_some(handlers as u64),
            archive_min: retention.map(Into::into),
            archive_max: retention.and_then(|it| self.age_max(it)).map(Into::into),
            unarchived: own_loops.filter(|_| retention.is_some()).map(Role::name).collect(),
        };
        (rules != Rules::default()).then(|| Rules { topic: topic.clone(), ..rules })
    }

    /// The general settings, with each wait as long as any topic has it.
    pub(crate) fn slowest_settings(&self) -> Settings {
        let mut slowest = self.settings.clone();
        for own in self.settings.topics.values() {
            for (general, own) in [
                (&mut slowest.handler_timeout, own.handler_timeout),
                (&mut slowest.retry_delay_min, own.retry_delay_min),
                (&mut slowest.retry_delay_max, own.retry_delay_max),
            ] {
                *general = own.unwrap_or_default().max(*general);
            }
        }
        slowest
    }

    /// The longest for which a transfer is scheduled. A fault can put its start off until the end.
    pub fn delay_max(&self) -> Duration {
        self.transfers.iter().filter_map(|transfer| transfer.delay).max().unwrap_or_default()
    }

    /// How long a message that is due may wait to be enqueued: for a look, and for a cancel.
    pub(crate) fn promotion_time(&self) -> Duration {
        let scheduled = self.transfers.iter().filter(|transfer| transfer.delay.is_some());
        let locked = scheduled.map(|it| it.cancel.unwrap_or_default().open_for).max();
        locked.map_or(Duration::ZERO, |locked| locked + self.settings.poll_max * 5)
    }
}
