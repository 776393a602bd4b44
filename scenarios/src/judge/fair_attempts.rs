//! `fair-attempts`: what is counted against a message, it did itself.

use super::facts::Facts;
use super::{Check, Checker};
use crate::history::{Event, Parking, What};

pub(super) struct FairAttempts;

impl Checker for FairAttempts {
    fn can_judge(&self, facts: &Facts) -> bool {
        facts.limits.attempts.is_some()
    }

    fn observe(&mut self, facts: &Facts, event: &Event) -> Check {
        let What::Parked { consumer, state, attempts, .. } = &event.what else { return Ok(()) };
        let Some((message, delivery)) = facts.delivery(consumer.as_ref()) else { return Ok(()) };
        let own = delivery.own_failures;
        if *attempts > own {
            let what =
                format!("has spent {attempts} attempts, and failed {own} times by its own fault");
            return Err(facts.breach(message, what));
        }
        if *state == Parking::Dead && !facts.is_doomed(message, delivery) {
            return Err(facts.breach(message, format!("is dead after {own} failures of its own")));
        }
        Ok(())
    }
}
