//! `key-order`: a message follows all of its key that committed before it was enqueued, and all
//! that its own transaction enqueued earlier.
//!
//! A scheduled message stands outside it. Where a dead message frees its key, it gives up its place
//! from when it deserves to be dead.

use super::facts::{Facts, Line};
use super::message::{Destination, Message};
use super::{Check, Checker};

pub(super) struct KeyOrder;

impl Checker for KeyOrder {
    fn can_judge(&self, facts: &Facts) -> bool {
        !facts.lines.is_empty()
    }

    fn finish(&self, facts: &Facts) -> Check {
        for line in &facts.lines {
            let destinations =
                line.committed.first().map_or(0, |&one| facts.messages[one].deliveries.len());
            (0..destinations).try_for_each(|destination| check_line(facts, line, destination))?;
        }
        Ok(())
    }
}

fn check_line(facts: &Facts, line: &Line, destination: Destination) -> Check {
    let steps_aside_at = |message: &Message| {
        let dooms = message.way_to(destination).filter_map(|delivery| delivery.doomed_at);
        dooms.min().filter(|_| facts.rules(message).dead_frees_key)
    };
    // The earliest position at which a message can have got there, and its place in its transaction.
    let earliest = |message: &&Message| {
        let delivery = &message.deliveries[destination];
        let first = delivery.first.map_or(u64::MAX, |(earliest, _)| earliest.position);
        (first.min(steps_aside_at(message).unwrap_or(u64::MAX)), delivery.handled_at)
    };
    let later = |a, b| [a, b].into_iter().flatten().max_by_key(earliest);
    // For each number of commits, the message among them that got there last.
    let mut last_of_first: Vec<Option<&Message>> = vec![None];
    let mut last_of_transaction: Option<&Message> = None;
    for message in line.committed.iter().map(|&index| &facts.messages[index]) {
        last_of_transaction = last_of_transaction.filter(|sibling| sibling.tx == message.tx);
        let ahead = later(last_of_first[message.predecessors], last_of_transaction);
        let ordered = Some(message)
            .filter(|_| !message.is_discarded(destination) && message.schedule.is_none());
        if let (Some(ahead), Some(_), Some((_, latest))) =
            (ahead, ordered, message.deliveries[destination].first)
            && steps_aside_at(message).is_none()
            && let (theirs, ours) = (earliest(&ahead), earliest(&message))
            && (latest.position < theirs.0 || ours.0 == theirs.0 && ours < theirs)
        {
            let (name, earlier) = (facts.name_of(message, destination), facts.describe(ahead));
            let mut breach = facts.breach(message, format!("reached {name} ahead of {earlier}"));
            breach.about.push(ahead.id.clone());
            breach.time = latest.time;
            return Err(breach);
        }
        last_of_transaction = later(last_of_transaction, ordered);
        last_of_first.push(later(last_of_first[last_of_first.len() - 1], ordered));
    }
    Ok(())
}
