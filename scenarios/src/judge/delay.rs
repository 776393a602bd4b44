//! The promises about time: `isolation` and `drains`.
//!
//! A message is *stuck* if it waited for longer than the limit while no fault concerned its topic,
//! though no message of its key ever had trouble. If some other message or topic had, that breaks
//! `isolation`, and otherwise `drains`. Where a dead message frees its key, its trouble ends with it.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::facts::Facts;
use super::message::{BROKER, Delivery, Fate, Message};
use super::{Breach, Check, Checker};
use crate::history::Time;

pub(super) struct Isolation;

impl Checker for Isolation {
    fn can_judge(&self, facts: &Facts) -> bool {
        facts.limits.deliver_within.is_some()
    }

    fn finish(&self, facts: &Facts) -> Check {
        stuck(facts, true).map_or(Ok(()), Err)
    }
}

pub(super) struct Drains;

impl Checker for Drains {
    fn can_judge(&self, facts: &Facts) -> bool {
        facts.limits.deliver_within.is_some()
            || facts.limits.drain_within.is_some() && facts.weather.healed.is_some()
    }

    fn finish(&self, facts: &Facts) -> Check {
        stuck(facts, false).map_or(Ok(()), Err)?;
        let (Some(healed), Some(limit)) = (facts.weather.healed, facts.limits.drain_within) else {
            return Ok(());
        };
        for (message, destination, delivery) in
            facts.owed().filter(|(one, to, _)| !one.is_discarded(*to))
        {
            let deadline = healed.max(message.offered.plus(message.delay())).plus(limit);
            if delivery.first.is_none_or(|(earliest, _)| earliest.time > deadline) {
                let name = facts.name_of(message, destination);
                let what = format!("had not reached {name} {limit} after the last fault ended");
                return Err(facts.breach(message, what));
            }
        }
        Ok(())
    }
}

/// The first message that was stuck beside another's trouble, or else with no trouble anywhere.
fn stuck(facts: &Facts, beside_trouble: bool) -> Option<Breach> {
    let limit = facts.limits.deliver_within?;
    // Most topics have no fault of their own, and share one list.
    let mut calms = FxHashMap::default();
    let holds = holds(facts);

    facts.owed().find_map(|(message, destination, delivery)| {
        let mut wait = wait(facts, message, delivery)?;
        let held_until = message.line.and_then(|line| holds.get(&(line, destination)));
        wait.start = wait.start.max(held_until.copied().unwrap_or_default());
        if wait.end.since(wait.start) <= limit
            || delivery.troubled
            || message.is_discarded(destination)
        {
            return None;
        }
        // Each calm is longer than the limit, so only the first can overlap the wait too briefly.
        let scope = facts.weather.narrowest_scope(&facts.topics[message.topic].name);
        let calms = calms.entry(scope.clone()).or_insert_with(|| facts.weather.calms(scope, limit));
        let overlapping =
            calms[calms.partition_point(|calm| calm.end <= wait.start)..].iter().take(2);
        let mut overlaps =
            overlapping.map(|calm| calm.start.max(wait.start)..calm.end.min(wait.end));
        let start = overlaps.find(|overlap| overlap.end.since(overlap.start) > limit)?.start;
        let time = start.plus(limit);
        let weather = &facts.weather;
        let had_trouble = weather.first_trouble.is_some_and(|first| first < time)
            && weather.healed.is_none_or(|healed| time <= healed);
        (had_trouble == beside_trouble).then(|| {
            let name = facts.name_of(message, destination);
            let what = format!(
                "waited for {name} from {start} to {time}, with no fault on its key or topic"
            );
            Breach { time, ..facts.breach(message, what) }
        })
    })
}

/// Until when trouble may have held each line, on its way to each destination.
fn holds(facts: &Facts) -> FxHashMap<(usize, usize), Time> {
    let mut holds = FxHashMap::default();
    for (message, to, delivery) in facts.owed().filter(|(.., it)| it.troubled) {
        let Some(line) = message.line else { continue };
        let freed_at = delivery.died_at.filter(|_| facts.rules(message).dead_frees_key);
        let until: &mut Time = holds.entry((line, to)).or_default();
        *until = freed_at.unwrap_or(Time::NEVER).max(*until);
    }
    holds
}

/// From when it could have been delivered, to when it was.
fn wait(facts: &Facts, message: &Message, delivery: &Delivery) -> Option<Range<Time>> {
    let ready = match message.fate {
        Fate::Committed(point) if delivery.is_direct => point.time.plus(message.delay()),
        _ => message.deliveries[BROKER].first?.1.time,
    };
    Some(ready..delivery.first.map_or(facts.now.time, |(earliest, _)| earliest.time))
}
