//! A scenario with nothing left to draw, and the limits that its run is held to.

use std::ops::Deref;
use std::time::Duration;

use stormbox::Settings;

use crate::bank::RECEIPTS_TOPIC;
use crate::history::{Limits, Time, What};
use crate::{BrokerKind, FaultKind, Name, Role, Scenario, Transfer, draw, shop};

/// What one message may add to a backlog's delivery, at a batch of one on a slow network.
const TIME_PER_MESSAGE: Duration = Duration::from_millis(100);
/// More than the bytes of a message with no padding.
const MESSAGE_BYTES: u64 = 200;

/// A scenario in which the broker, every transfer and every fault is written out.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan(Scenario);

impl Deref for Plan {
    type Target = Scenario;

    fn deref(&self) -> &Scenario {
        &self.0
    }
}

impl Scenario {
    /// Draws what the scenario leaves open. Its own faults come first in the plan's.
    pub fn plan(&self, seed: u64) -> Plan {
        let mut scenario = self.clone();
        for (place, transfer) in (1..).zip(&mut scenario.transfers) {
            transfer.number.get_or_insert(place);
        }
        Plan(draw::complete(scenario, seed))
    }
}

impl Transfer {
    /// Its number in a plan.
    pub fn id(&self) -> u32 {
        self.number.unwrap_or_default()
    }
}

impl Plan {
    /// The broker model to run on.
    pub fn broker_kind(&self) -> BrokerKind {
        self.broker.unwrap_or(BrokerKind::Kafka)
    }

    /// Every topic that must exist on the broker.
    pub fn broker_topics(&self) -> Vec<Name> {
        self.topics.iter().cloned().chain(self.receipts.then(|| RECEIPTS_TOPIC.into())).collect()
    }

    /// Whether `consumer` reads `topic`.
    pub fn reads(&self, consumer: Role, topic: &Name) -> bool {
        self.topics.contains(topic) && (self.saga.is_none() || shop::reads(consumer, topic))
    }

    /// Whether it reads it from the broker.
    pub fn subscribes(&self, consumer: Role, topic: &Name) -> bool {
        self.reads(consumer, topic) && !self.features.listens(consumer)
    }

    /// How many messages its transfers announce.
    pub fn messages(&self) -> u32 {
        self.transfers.iter().map(|transfer| u32::from(transfer.parts)).sum()
    }

    /// The events with which a history of this plan begins.
    pub fn preamble(&self, limits: Limits) -> Vec<What> {
        let mut events = vec![What::Limits(limits)];
        for role in self.processes.consumers() {
            let consumer = role.name();
            let topics = self.topics.iter().filter(|topic| self.reads(role, topic));
            events.extend(topics.map(|topic| What::Subscribed {
                consumer: consumer.clone(),
                topic: topic.clone(),
            }));
        }
        let rules = self.broker_topics().into_iter().filter_map(|topic| self.rules(&topic));
        events.extend(rules.map(|rules| What::Rules(rules.into())));
        events
    }

    /// What the promises mean in numbers. `server_patience` is how long the world's servers may
    /// take to give up on a client that has vanished.
    pub fn limits(&self, server_patience: Duration) -> Limits {
        let settings = &self.slowest_settings();
        let deliver_within = self.expect.within.unwrap_or_else(|| {
            // A dead owner's lease, calls that hung, and the backoff after them, on each side.
            let recovery = settings.lease
                + settings.store_timeout * 2
                + settings.broker_timeout * 3
                + settings.outage_delay_max * 2
                + settings.handler_timeout
                + settings.poll_max * 2;
            // An inbox that is full looks for room once a poll.

            let each = TIME_PER_MESSAGE + settings.poll_max * u32::from(self.fills_inbox());
            recovery
                + server_patience
                + self.lingering_harm()
                + self.promotion_time()
                + each * self.messages()
        });
        let retries = self.faults.iter().any(|fault| fault.kind.family().is_message());
        let longest_retry =
            settings.retry_delay_max.min(self.duration * 2 + settings.retry_delay_min);
        let drain_within = match self.expect.within {
            Some(within) => within,
            None => deliver_within * 2 + longest_retry * u32::from(retries) + self.late_copies(),
        };
        let topics = self.broker_topics().len();
        let batches = Settings::BATCHES_MAX.min(Settings::BATCHES_PER_TOPIC_MAX * topics) as u64;
        let padding = self.transfers.iter().map(|transfer| transfer.padding).max().unwrap_or(0);
        // No loop tries again within 25 ms. A topic has one for each lane and one to spare, and the
        // relay has as many again of its own.
        let loops = (topics as u64 + 1) * 17;
        Limits {
            deliver_within: Some(deliver_within.into()),
            drain_within: Some(drain_within.into()),
            attempts: Some(settings.attempts_max),
            retry_spacing: Some(Time::from(self.settings.retry_delay_min / 2)),
            rows: Some(batches * settings.batch_rows as u64),
            bytes: Some(
                batches
                    * (settings.batch_bytes as u64
                        + MESSAGE_BYTES * (1 + u64::from(self.features.traced))
                        + u64::from(padding)),
            ),
            failed_calls_per_second: Some(40 + loops * 4),
            clock_error: Some(self.clock_error().into()),
        }
    }

    fn clock_error(&self) -> Duration {
        // A process reads its time of day in whole milliseconds.
        const ROUNDING: Duration = Duration::from_millis(2);
        let steps = self.faults.iter().filter(|fault| {
            matches!(fault.kind, FaultKind::ClockStep | FaultKind::DatabaseClockStep)
        });
        ROUNDING + steps.filter_map(|fault| fault.by).sum::<Duration>()
    }

    fn fills_inbox(&self) -> bool {
        self.messages() as usize > self.settings.inbox_backlog_max
    }

    /// Each send that timed out may land when the broker lets go, and a full inbox takes a poll for
    /// each of those copies too (scenarios/files/late-copies-fill-inbox.toml).
    fn late_copies(&self) -> Duration {
        let holds = |fault: &&crate::Fault| {
            matches!(fault.kind, FaultKind::ChokeTopic | FaultKind::BrokerBlock)
        };
        let held: Duration = self.faults.iter().filter(holds).map(crate::Fault::duration).sum();
        let sends = held.min(self.duration).div_duration_f64(self.settings.broker_timeout);
        let copies = sends as u32 * u32::from(self.fills_inbox());
        self.settings.poll_max.saturating_mul(copies.saturating_mul(self.messages()))
    }

    /// A hung message holds its lane once, and a stepped clock leaves times in the future.
    fn lingering_harm(&self) -> Duration {
        let harm = |fault: &crate::Fault| match fault.kind {
            FaultKind::HangSend => self.settings.broker_timeout,
            // Once in its batch, and once alone.
            FaultKind::HandlerHang => {
                let runs = 1 + u32::from(self.features.uses(&[crate::Consumption::Batch]));
                self.slowest_settings().handler_timeout * runs
            }
            FaultKind::DatabaseClockStep | FaultKind::Delay => fault.by.unwrap_or_default(),
            // A timer that was set while the clock ran slow.
            FaultKind::ClockSkew => self.settings.lease * 3,
            _ => Duration::ZERO,
        };
        self.faults.iter().map(harm).sum()
    }

    /// Ids that are older than this at the end of the run should have been purged, if the run has
    /// lingered for long enough to tell.
    pub fn id_age_max(&self) -> Option<Duration> {
        self.age_max(self.settings.id_retention)
    }

    /// The same for anything that is kept for `retention`.
    pub(crate) fn age_max(&self, retention: Duration) -> Option<Duration> {
        let Settings { store_timeout, outage_delay_max, .. } = self.settings;
        let next_purge = retention.min(Duration::from_mins(1)) + store_timeout + outage_delay_max;
        let slack = next_purge + self.lingering_harm() + Duration::from_secs(1);
        (self.linger >= slack).then_some(retention + slack)
    }
}
