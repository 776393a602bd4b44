//! The suite for a [`Broker`].
//!
//! The cases use only the broker's traits and the fixture's clock, so they run on simulated time
//! as well as on real servers. They expect a broker with no faults.

#[cfg(any(feature = "kafka", feature = "rabbitmq"))]
pub mod plain;
mod publishing;
mod subscribing;
pub mod support;

use std::sync::Arc;

use stormbox::Clock;
use stormbox::broker::Broker;

use crate::Case;

/// A broker, and what has been prepared on it for one case.
#[derive(Clone)]
pub struct Fixture {
    /// The broker under test.
    pub broker: Arc<dyn Broker>,
    /// The time that it runs on.
    pub clock: Arc<dyn Clock>,
    /// Two topics that exist, are empty, and take messages of any kind or of none.
    pub topics: [String; 2],
    /// Two consumers that have read nothing. Each can subscribe to either topic.
    pub consumers: [String; 2],
    /// A legal name that no topic has.
    pub missing_topic: String,
    /// The size of a payload that both topics refuse for good. They take one of 1,000 bytes.
    pub refused_payload_bytes: usize,
}

/// Every case. Give each a fixture of its own.
pub fn cases() -> Vec<Case<Fixture>> {
    macro_rules! cases {
        ($($module:ident::$name:ident),* $(,)?) => {
            vec![$(Case { name: stringify!($name), run: |fixture| Box::pin($module::$name(fixture)) }),*]
        };
    }
    cases![
        publishing::probe_finds_a_topic_and_publishes_nothing,
        publishing::missing_topic_is_unavailable_and_is_not_created,
        publishing::impossible_topic_name_is_rejected,
        publishing::each_run_gets_one_outcome,
        publishing::message_arrives_intact,
        publishing::concurrent_calls_keep_each_keys_order,
        publishing::refusal_ends_its_own_run_and_no_other,
        publishing::refused_first_message_lets_none_of_its_run_land,
        publishing::bad_topics_do_not_disturb_a_good_one,
        publishing::nothing_is_sent_without_patience,
        publishing::call_ends_within_twice_its_patience,
        publishing::dropped_publish_lands_only_a_prefix,
        subscribing::each_consumer_gets_every_message_of_its_topic,
        subscribing::receive_waits_for_a_message,
        subscribing::receive_keeps_to_its_limit,
        subscribing::dropped_receive_loses_nothing,
        subscribing::acknowledged_messages_do_not_return_after_close,
        subscribing::unacknowledged_messages_return_ahead_of_later_ones,
        subscribing::instances_come_and_go_without_repeat_or_reordering,
    ]
}
