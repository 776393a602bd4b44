//! What can be tuned, and what makes sense together.

use std::time::Duration;

/// The settings of a relay or an inbox. Every promise holds with the defaults.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(default, deny_unknown_fields))]
#[non_exhaustive]
pub struct Settings {
    /// How long after its last heartbeat a relay loses its lanes. It beats five times a lease.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub lease: Duration,
    /// The pause between polls while messages flow.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub poll_min: Duration,
    /// The pause between polls when idle.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub poll_max: Duration,
    /// The most messages in a batch. A relay holds [`Self::BATCHES_MAX`] batches at most.
    pub batch_rows: usize,
    /// A batch ends with the message that brings it to this size.
    pub batch_bytes: usize,
    /// How long a database call may take. Keep it under `lease`, or one lost reply costs the lanes.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub store_timeout: Duration,
    /// How long the broker may take to answer.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub broker_timeout: Duration,
    /// How long a handler may run. Running longer spends an attempt.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub handler_timeout: Duration,
    /// How many handlers of an inbox run at once, beyond one for each topic. Keep it well under
    /// the store's connections for handlers, or slow topics can take them all.
    pub extra_handlers_max: usize,
    /// A message is dead after this many failures of its own.
    pub attempts_max: u32,
    /// A message is dead once this many processes in a row have vanished while handling it.
    /// The first two may be a neighbour's doing, so it is at least 3.
    pub crashes_max: u32,
    /// The wait after a message's first failure. It doubles with each one, less up to half as jitter.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub retry_delay_min: Duration,
    /// The longest wait between a message's attempts.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub retry_delay_max: Duration,
    /// The longest wait between tries during an outage, or while a key is blocked.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub outage_delay_max: Duration,
    /// How long a stop waits for work in flight before it hands the lanes over regardless.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub shutdown_timeout: Duration,
    /// An inbox takes no more from the broker while a topic has this many messages pending.
    pub inbox_backlog_max: usize,
    /// How long an inbox remembers an id.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub id_retention: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(10),
            poll_min: Duration::from_micros(500),
            poll_max: Duration::from_millis(250),
            batch_rows: 2000,
            batch_bytes: 1024 * 1024,
            store_timeout: Duration::from_secs(5),
            broker_timeout: Duration::from_secs(5),
            handler_timeout: Duration::from_secs(30),
            extra_handlers_max: 16,
            attempts_max: 20,
            crashes_max: 5,
            retry_delay_min: Duration::from_secs(1),
            retry_delay_max: Duration::from_mins(5),
            outage_delay_max: Duration::from_secs(5),
            shutdown_timeout: Duration::from_secs(15),
            inbox_backlog_max: 100_000,
            id_retention: Duration::from_hours(7 * 24),
        }
    }
}

/// A setting that cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{name}` must be {rule}")]
pub struct InvalidSetting {
    /// Its name in [`Settings`].
    pub name: &'static str,
    /// What it must be.
    pub rule: &'static str,
}

impl Settings {
    /// How many batches' worth of messages a relay holds in memory at most.
    pub const BATCHES_MAX: usize = 32;
    /// How many of them one topic may have, so that a stuck one leaves room for the rest.
    pub const BATCHES_PER_TOPIC_MAX: usize = 8;

    /// Names the first setting that cannot work, if there is one.
    pub fn check(&self) -> Result<(), InvalidSetting> {
        let require =
            |holds: bool, name, rule| holds.then_some(()).ok_or(InvalidSetting { name, rule });
        for (name, duration) in [
            ("lease", self.lease),
            ("poll_min", self.poll_min),
            ("poll_max", self.poll_max),
            ("store_timeout", self.store_timeout),
            ("broker_timeout", self.broker_timeout),
            ("handler_timeout", self.handler_timeout),
            ("retry_delay_min", self.retry_delay_min),
            ("retry_delay_max", self.retry_delay_max),
            ("outage_delay_max", self.outage_delay_max),
            ("shutdown_timeout", self.shutdown_timeout),
        ] {
            let sane = Duration::from_micros(100)..=Duration::from_hours(20 * 24);
            require(sane.contains(&duration), name, "between 0.1 ms and 20 days")?;
        }
        let retentions = Duration::from_secs(1)..=Duration::from_hours(24 * 366 * 20);
        require(
            retentions.contains(&self.id_retention),
            "id_retention",
            "between 1 s and 20 years",
        )?;
        require((1..=100_000).contains(&self.batch_rows), "batch_rows", "between 1 and 100,000")?;
        require((1..=1 << 30).contains(&self.batch_bytes), "batch_bytes", "between 1 and 1 GiB")?;
        require(self.extra_handlers_max <= 100_000, "extra_handlers_max", "at most 100,000")?;
        require(self.attempts_max >= 1, "attempts_max", "at least 1")?;
        require(self.crashes_max >= 3, "crashes_max", "at least 3")?;
        require(self.inbox_backlog_max >= 1, "inbox_backlog_max", "at least 1")?;
        require(self.poll_min <= self.poll_max, "poll_min", "at most `poll_max`")?;
        let retries_grow = self.retry_delay_min <= self.retry_delay_max;
        require(retries_grow, "retry_delay_min", "at most `retry_delay_max`")?;
        require(self.store_timeout < self.lease, "lease", "longer than `store_timeout`")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_that_cannot_work_is_named() {
        assert_eq!(Settings::default().check(), Ok(()));
        let default = Settings::default;
        for (name, settings) in [
            ("lease", Settings { lease: Duration::from_secs(5), ..default() }),
            ("poll_min", Settings { poll_min: Duration::ZERO, ..default() }),
            ("poll_min", Settings { poll_min: Duration::from_secs(1), ..default() }),
            ("retry_delay_max", Settings { retry_delay_max: Duration::MAX, ..default() }),
            ("batch_rows", Settings { batch_rows: 0, ..default() }),
            ("crashes_max", Settings { crashes_max: 2, ..default() }),
        ] {
            assert_eq!(settings.check().unwrap_err().name, name);
        }
    }
}
