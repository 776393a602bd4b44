//! What can be tuned, and what makes sense together.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::envelope::check_name;
use crate::store::LANES;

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
    /// How many handlers run at once on one consumer's topic, in one inbox: 16 at most.
    pub handlers_max: usize,
    /// The most messages that a batch handler gets at once.
    pub handler_batch_max: usize,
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
    /// Whether later messages of a dead one's key wait for an operator. If not, they pass it, and
    /// a replay delivers it out of order.
    pub dead_holds_key: bool,
    /// How long a delivered message stays in the archive table. Zero keeps none.
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    pub archive_for: Duration,
    /// What differs for some topics. See [`topic`](Self::topic).
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "BTreeMap::is_empty"))]
    pub topics: BTreeMap<String, TopicSettings>,
}

/// Defines the settings that a topic may have of its own.
macro_rules! topic_settings {
    ($($(#[$attribute:meta])* $name:ident: $type:ty,)*) => {
        /// One topic's own settings. What is `None` is as in [`Settings`].
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        #[cfg_attr(feature = "serde", serde(default, deny_unknown_fields))]
        #[non_exhaustive]
        pub struct TopicSettings {$(
            #[doc = concat!("See [`Settings::", stringify!($name), "`].")]
            $(#[$attribute])*
            pub $name: Option<$type>,
        )*}

        impl TopicSettings {
            pub(crate) fn over(&self, general: &Settings) -> Settings {
                Settings {
                    $($name: self.$name.unwrap_or(general.$name),)*
                    topics: BTreeMap::new(),
                    ..*general
                }
            }
        }
    };
}

topic_settings! {
    attempts_max: u32,
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    retry_delay_min: Duration,
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    retry_delay_max: Duration,
    dead_holds_key: bool,
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    archive_for: Duration,
    #[cfg_attr(feature = "serde", serde(with = "humantime_serde"))]
    handler_timeout: Duration,
    handlers_max: usize,
    handler_batch_max: usize,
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
            handlers_max: LANES.into(),
            handler_batch_max: 256,
            attempts_max: 20,
            crashes_max: 5,
            retry_delay_min: Duration::from_secs(1),
            retry_delay_max: Duration::from_mins(5),
            outage_delay_max: Duration::from_secs(5),
            shutdown_timeout: Duration::from_secs(15),
            inbox_backlog_max: 100_000,
            id_retention: Duration::from_hours(7 * 24),
            dead_holds_key: true,
            archive_for: Duration::ZERO,
            topics: BTreeMap::new(),
        }
    }
}

/// A setting that cannot work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{name}`{} must be {rule}", .topic.as_ref().map(|it| format!(" of topic {it:?}")).unwrap_or_default())]
pub struct InvalidSetting {
    /// Its name in [`Settings`].
    pub name: &'static str,
    /// What it must be.
    pub rule: &'static str,
    /// The topic whose own setting it is.
    pub topic: Option<String>,
}

impl Settings {
    /// How many batches' worth of messages a relay holds in memory at most.
    pub const BATCHES_MAX: usize = 32;
    /// How many of them one topic may have, so that a stuck one leaves room for the rest.
    pub const BATCHES_PER_TOPIC_MAX: usize = 8;

    /// The settings that `topic` has of its own, to change.
    ///
    /// ```
    /// let mut settings = stormbox::Settings::default();
    /// settings.topic("clicks").dead_holds_key = Some(false);
    /// settings.topic("clicks").attempts_max = Some(3);
    /// assert!(settings.check().is_ok());
    /// ```
    pub fn topic(&mut self, topic: &str) -> &mut TopicSettings {
        self.topics.entry(topic.to_owned()).or_default()
    }

    /// Names the first setting that cannot work, or contradicts another, if there is one.
    pub fn check(&self) -> Result<(), InvalidSetting> {
        self.check_general()?;
        self.check_topics(|topic, own| {
            let rule = "for topics of 1 to 255 bytes, with no NUL";
            require(check_name("topic", topic).is_ok(), "topics", rule)?;
            own.over(self).check_general()?;
            let has_slots = own.handlers_max.is_none_or(|max| max <= self.extra_handlers_max + 1);
            require(has_slots, "handlers_max", "at most one more than `extra_handlers_max`")
        })
    }

    /// Finds a setting for handlers on a topic that has none, as when its name is misspelt.
    pub(crate) fn check_handled(
        &self,
        is_handled: impl Fn(&str) -> bool,
    ) -> Result<(), InvalidSetting> {
        self.check_topics(|topic, own| {
            let unused = |is_unset: bool, name| {
                require(
                    is_unset || is_handled(topic),
                    name,
                    "left out, since it has no handler here",
                )
            };
            unused(own.handler_timeout.is_none(), "handler_timeout")?;
            unused(own.handlers_max.is_none(), "handlers_max")?;
            unused(own.handler_batch_max.is_none(), "handler_batch_max")
        })
    }

    /// How long each of the archives that these settings ask for keeps a message.
    pub(crate) fn archive_retentions(&self) -> impl Iterator<Item = Duration> {
        let own = self.topics.values().filter_map(|topic| topic.archive_for);
        own.chain([self.archive_for]).filter(|retention| !retention.is_zero())
    }

    fn check_topics(
        &self,
        check: impl Fn(&str, &TopicSettings) -> Result<(), InvalidSetting>,
    ) -> Result<(), InvalidSetting> {
        self.topics.iter().try_for_each(|(topic, own)| {
            check(topic, own)
                .map_err(|error| InvalidSetting { topic: Some(topic.clone()), ..error })
        })
    }

    fn check_general(&self) -> Result<(), InvalidSetting> {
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
        let archives_sanely = self.archive_for.is_zero() || retentions.contains(&self.archive_for);
        require(archives_sanely, "archive_for", "zero, or between 1 s and 20 years")?;
        require(
            (1..=LANES.into()).contains(&self.handlers_max),
            "handlers_max",
            "between 1 and 16",
        )?;
        require(
            (1..=2000).contains(&self.handler_batch_max),
            "handler_batch_max",
            "between 1 and 2,000",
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

fn require(holds: bool, name: &'static str, rule: &'static str) -> Result<(), InvalidSetting> {
    holds.then_some(()).ok_or(InvalidSetting { name, rule, topic: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topics_setting_that_contradicts_a_general_one_is_refused() {
        let mut settings = Settings { extra_handlers_max: 3, ..Settings::default() };
        settings.topic("a").handlers_max = Some(4);
        assert_eq!(settings.check().and(settings.check_handled(|topic| topic == "a")), Ok(()));
        assert_eq!(settings.check_handled(|_| false).unwrap_err().name, "handlers_max");
        settings.topic("b").handlers_max = Some(5);
        assert_eq!(settings.check().unwrap_err().name, "handlers_max");
        settings.topic("a").retry_delay_min = Some(Duration::from_hours(1));
        let error = settings.check().unwrap_err().to_string();
        assert_eq!(error, "`retry_delay_min` of topic \"a\" must be at most `retry_delay_max`");
    }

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
