//! `key-order`: a message follows all of its key that committed before it was enqueued, and all
//! that its own transaction enqueued earlier.

use super::facts::{Destination, Facts, Line, Message};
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
    // The earliest position at which a message can have got there, and its place in its transaction.
    let earliest = |message: &&Message| {
        let delivery = &message.deliveries[destination];
        (delivery.first.map_or(u64::MAX, |(earliest, _)| earliest.position), delivery.handled_at)
    };
    let later = |a, b| [a, b].into_iter().flatten().max_by_key(earliest);
    // For each number of commits, the message among them that got there last.
    let mut last_of_first: Vec<Option<&Message>> = vec![None];
    let mut last_of_transaction: Option<&Message> = None;
    for message in line.committed.iter().map(|&index| &facts.messages[index]) {
        last_of_transaction = last_of_transaction.filter(|sibling| sibling.tx == message.tx);
        let ahead = later(last_of_first[message.predecessors], last_of_transaction);
        let ordered = Some(message).filter(|_| !message.is_discarded(destination));
        if let (Some(ahead), Some(_), Some((_, latest))) =
            (ahead, ordered, message.deliveries[destination].first)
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
