//! The promises about one message at a time: `no-loss`, `no-phantom`, `intact` and `one-effect`.

use super::facts::Facts;
use super::message::{BROKER, Delivery, Destination, Fate, Message};
use super::{Breach, Check, Checker};
use crate::history::{Event, What};

pub(super) struct NoLoss;

impl Checker for NoLoss {
    fn finish(&self, facts: &Facts) -> Check {
        for (message, destination, delivery) in facts.owed() {
            // A scheduled message is one row for all its destinations.
            let upstream = Some(&message.deliveries[BROKER])
                .filter(|_| !delivery.is_direct || message.schedule.is_some());
            let is_stored =
                delivery.remaining || upstream.is_some_and(|it| it.remaining && it.count == 0);
            if is_stored || message.is_discarded(destination) {
                continue;
            }
            let name = || facts.name_of(message, destination);
            if delivery.count == 0 {
                return Err(
                    facts.breach(message, format!("was committed and never reached {}", name()))
                );
            }
            if !delivery.archived && belongs_in_archive(facts, message, destination) {
                return Err(
                    facts.breach(message, format!("reached {}, and is not in the archive", name()))
                );
            }
        }
        Ok(())
    }
}

/// Whether a delivered message cannot have expired from the archive yet.
fn belongs_in_archive(facts: &Facts, message: &Message, destination: Destination) -> bool {
    let (topic, error) =
        (&facts.topics[message.topic], facts.limits.clock_error.unwrap_or_default());
    let consumer = destination.checked_sub(1).map(|place| &topic.consumers[place]);
    let is_young = |retention| message.offered.plus(retention) > facts.now.time.plus(error);
    topic.rules.archive_min.is_some_and(is_young)
        && consumer.is_none_or(|consumer| !topic.rules.unarchived.contains(consumer))
}

pub(super) struct NoPhantom;

impl Checker for NoPhantom {
    fn observe(&mut self, facts: &Facts, event: &Event) -> Check {
        let (What::Arrived { id, .. } | What::Handling { id, .. }) = &event.what else {
            return Ok(());
        };
        let Some((_, message)) = facts.subject() else {
            let text = format!("message {id} was delivered, and no one had enqueued it");
            return Err(Breach { text, about: vec![id.clone()], time: event.time });
        };
        let latest_now = event.time.plus(facts.limits.clock_error.unwrap_or_default());
        if let Some((due, _)) = message.schedule.filter(|&(due, _)| latest_now < due) {
            return Err(facts.breach(message, format!("was delivered before its time, {due}")));
        }
        if matches!(event.what, What::Arrived { .. }) && facts.rules(message).local {
            return Err(facts.breach(message, "reached the broker, and was only for listeners"));
        }
        match message.fate {
            Fate::Open => {
                Err(facts.breach(message, "was published while its transaction was open"))
            }
            Fate::RolledBack => {
                Err(facts.breach(message, "was published after it was rolled back"))
            }
            Fate::Committing | Fate::Committed(_) => Ok(()),
        }
    }

    fn finish(&self, facts: &Facts) -> Check {
        let is_delivered = |it: &&Message| it.deliveries.iter().any(|delivery| delivery.count > 0);
        for message in facts.messages.iter().filter(is_delivered) {
            if !matches!(message.fate, Fate::Committed(_)) {
                return Err(facts.breach(message, "was published, and its commit failed"));
            }
            if message.cancelled {
                return Err(facts.breach(message, "was delivered, and its cancel committed"));
            }
        }
        Ok(())
    }
}

pub(super) struct Intact;

impl Checker for Intact {
    fn can_judge(&self, facts: &Facts) -> bool {
        facts.messages.iter().any(|message| message.digest.is_some())
    }

    fn observe(&mut self, facts: &Facts, event: &Event) -> Check {
        if let What::Archived { consumer, position, .. } = &event.what
            && let Some((message, delivery)) = facts.delivery(consumer.as_ref())
        {
            check_position(facts, message, delivery, *position)?;
        }
        let (digest, place) = match &event.what {
            What::Committing { tx } => return check_trace(facts, *tx),
            What::Archived { digest: Some(digest), .. } => (digest, "the archive"),
            What::Arrived { digest: Some(digest), .. } => (digest, "the broker"),
            What::Handling { digest: Some(digest), .. } => (digest, "a handler"),
            _ => return Ok(()),
        };
        match facts.subject() {
            Some((_, message)) if message.digest.is_some_and(|enqueued| enqueued != *digest) => {
                Err(facts.breach(
                    message,
                    format!("reached {place} with other content than was enqueued"),
                ))
            }
            _ => Ok(()),
        }
    }
}

fn check_position(
    facts: &Facts,
    message: &Message,
    delivery: &Delivery,
    archived: Option<(i32, i64)>,
) -> Check {
    // A client that had to send again may be told only that the broker has the message.
    let was_disturbed =
        facts.weather.last_cause_of_repeats(&facts.topics[message.topic].name).is_some();
    match archived {
        Some(at @ (partition, offset)) if !delivery.positions.contains(&at) => {
            let what = format!(
                "is archived with partition {partition} and offset {offset}, where it is not"
            );
            Err(facts.breach(message, what))
        }
        None if !delivery.positions.is_empty() && !was_disturbed => {
            Err(facts.breach(message, "is archived without its position"))
        }
        _ => Ok(()),
    }
}

/// What the handler of one message enqueues continues that message's trace.
fn check_trace(facts: &Facts, tx: u64) -> Check {
    let &[(handled, _)] = facts.handled_in(tx) else { return Ok(()) };
    let cause = &facts.messages[handled];
    let mut enqueued = facts.enqueued_in(tx).iter().map(|&index| &facts.messages[index]);
    match enqueued.find(|it| cause.trace.is_some() && it.trace != cause.trace) {
        Some(it) => {
            Err(facts.breach(it, format!("has lost the trace of {}", facts.describe(cause))))
        }
        None => Ok(()),
    }
}

pub(super) struct OneEffect;

impl Checker for OneEffect {
    fn can_judge(&self, facts: &Facts) -> bool {
        facts.topics.iter().any(|topic| !topic.consumers.is_empty())
    }

    fn finish(&self, facts: &Facts) -> Check {
        match facts.owed().find(|(_, to, delivery)| *to != BROKER && delivery.count > 1) {
            Some((message, to, delivery)) => {
                let name = facts.name_of(message, to);
                let what = format!("took effect {} times for {name}", delivery.count);
                Err(Breach { time: delivery.latest, ..facts.breach(message, what) })
            }
            None => Ok(()),
        }
    }
}
