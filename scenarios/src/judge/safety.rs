//! The promises about one message at a time: `no-loss`, `no-phantom`, `intact` and `one-effect`.

use super::facts::{BROKER, Facts, Fate};
use super::{Breach, Check, Checker};
use crate::history::{Event, What};

pub(super) struct NoLoss;

impl Checker for NoLoss {
    fn finish(&self, facts: &Facts) -> Check {
        for (message, destination, delivery) in facts.owed() {
            let upstream = &message.deliveries[BROKER];
            let is_stored = delivery.remaining || upstream.remaining && upstream.count == 0;
            if delivery.count == 0 && !is_stored && !message.is_discarded(destination) {
                let name = facts.name_of(message, destination);
                return Err(
                    facts.breach(message, format!("was committed and never reached {name}"))
                );
            }
        }
        Ok(())
    }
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
        for message in facts.messages.iter().filter(|one| !matches!(one.fate, Fate::Committed(_))) {
            if message.deliveries.iter().any(|delivery| delivery.count > 0) {
                return Err(facts.breach(message, "was published, and its commit failed"));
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
        let (digest, place) = match &event.what {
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
