//! `bounded`: memory, the rate of retries, repeats and finished rows.

use super::facts::Facts;
use super::{Check, Checker};
use crate::Name;
use crate::history::{Event, How, Limits, Parking, Time, What};

pub(super) struct Bounded;

impl Checker for Bounded {
    fn can_judge(&self, facts: &Facts) -> bool {
        facts.limits != Limits::default()
    }

    fn observe(&mut self, facts: &Facts, event: &Event) -> Check {
        let limits = &facts.limits;
        match &event.what {
            What::Peak { rows, bytes, failed_calls } => {
                for (peak, limit, unit) in [
                    (rows, limits.rows, "messages in memory"),
                    (bytes, limits.bytes, "bytes of messages in memory"),
                    (failed_calls, limits.failed_calls_per_second, "failed calls in one second"),
                ] {
                    if let Some(limit) = limit.filter(|limit| peak > limit) {
                        let by = event.by.escape_debug();
                        return Err(facts.general_breach(format!(
                            "{by} had {peak} {unit}; the limit is {limit}"
                        )));
                    }
                }
                Ok(())
            }
            What::Arrived { .. } if limits.deliver_within.is_some() => check_repeat(facts),
            What::Failed { consumer, how: How::Refused, .. } => {
                check_spacing(facts, consumer.as_ref())
            }
            What::Running { topic, handlers } => {
                let limit = facts.rules_of(topic).and_then(|rules| rules.handlers);
                let Some(limit) = limit.filter(|limit| handlers > limit) else { return Ok(()) };
                let (by, topic) = (event.by.escape_debug(), topic.escape_debug());
                Err(facts.general_breach(format!(
                    "{by} ran {handlers} handlers at once on {topic}; the limit is {limit}"
                )))
            }
            What::Parked { state: Parking::Retry, attempts, .. } => match facts.subject() {
                Some((_, it)) if facts.rules(it).attempts.is_some_and(|max| *attempts >= max) => {
                    Err(facts.breach(
                        it,
                        format!("is to be tried again after all its {attempts} attempts"),
                    ))
                }
                _ => Ok(()),
            },
            What::Archived { age, .. } => check_archived(facts, *age),
            What::Leftover { rows: rows @ 1.. } => {
                Err(facts.general_breach(format!("{rows} finished rows were never removed")))
            }
            _ => Ok(()),
        }
    }
}

fn check_archived(facts: &Facts, age: Time) -> Check {
    let Some((_, message)) = facts.subject() else { return Ok(()) };
    let rules = facts.rules(message);
    match rules.archive_min.is_none() || rules.archive_max.is_some_and(|max| age > max) {
        true => Err(facts.breach(message, format!("is still in the archive after {age}"))),
        false => Ok(()),
    }
}

/// Whether a fault that ended at `end` could still be felt at `time`.
fn is_felt(facts: &Facts, end: Option<Time>, time: Time) -> bool {
    let afterglow = facts.limits.deliver_within.unwrap_or(Time::NEVER);
    end.is_some_and(|end| time <= end.plus(afterglow))
}

/// A fault must have kept the sender from settling the copy before this one. The repeat itself can
/// come much later, if its key is held.
fn check_repeat(facts: &Facts) -> Check {
    let Some((message, delivery)) = facts.delivery(None).filter(|(_, it)| it.count > 0) else {
        return Ok(());
    };
    let cause = facts.weather.last_cause_of_repeats(&facts.topics[message.topic].name);
    match is_felt(facts, cause, delivery.latest) {
        true => Ok(()),
        false => {
            Err(facts.breach(message, "reached the broker again, with no fault to cause that"))
        }
    }
}

fn check_spacing(facts: &Facts, consumer: Option<&Name>) -> Check {
    let Some((message, delivery)) = facts.delivery(consumer) else { return Ok(()) };
    let spacing = facts.rules(message).retry_spacing.or(facts.limits.retry_spacing);
    let (Some(last), Some(limit)) = (delivery.last_own_failure, spacing) else {
        return Ok(());
    };
    let gap = facts.now.time.since(last);
    // A fault can lose the write that would have put the next try off.
    let (weather, topic) = (&facts.weather, &facts.topics[message.topic].name);
    let cause = weather.last_cause_of_delay(topic).max(weather.last_cause_of_repeats(topic));
    if gap >= limit || is_felt(facts, cause, last) {
        return Ok(());
    }
    Err(facts
        .breach(message, format!("was tried again {gap} after it failed; the least is {limit}")))
}
