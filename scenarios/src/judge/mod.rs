//! Tells from a history alone whether the promises held, in time linear in its length.

mod bounded;
mod delay;
mod facts;
mod fair_attempts;
mod fenced;
mod key_order;
mod message;
mod probes;
mod safety;
mod weather;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use self::facts::Facts;
pub use self::facts::Malformed;
pub use self::probes::{Probe, Tally};
use crate::history::{Event, Id, Time};

/// What Stormbox promises. When several break at once, the first is the one to look at.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Promise {
    /// A committed message is delivered, pending or visibly parked. Only an operator discards one.
    NoLoss,
    /// Nothing from an open or rolled-back transaction is published, and nothing early or cancelled.
    NoPhantom,
    /// A message arrives as it was enqueued.
    Intact,
    /// Each message takes effect once for each consumer.
    OneEffect,
    /// A key's messages first arrive, and take effect, in order.
    KeyOrder,
    /// A write under a lost lease changes nothing.
    Fenced,
    /// Only a message's own failures count against it.
    FairAttempts,
    /// A bad message delays only its key, and a bad topic only itself.
    Isolation,
    /// Once faults stop, everything is delivered in a stated time.
    Drains,
    /// Memory, retries and repeats stay within stated limits, and finished rows are removed.
    Bounded,
}

/// How a promise was broken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Breach {
    /// What happened, in a sentence.
    pub text: String,
    /// The messages that it happened to.
    pub about: Vec<Id>,
    /// When that became clear.
    pub time: Time,
}

/// What a history showed.
#[derive(Clone, Debug, Default)]
pub struct Verdict {
    /// The first breach of each broken promise, in the order of the promises.
    pub breaches: Vec<(Promise, Breach)>,
    /// What was tried, and which rare things happened.
    pub tally: Tally,
    /// The promises about which it has too little to say.
    pub unjudged: Vec<Promise>,
}

type Check = Result<(), Breach>;

/// Watches over one promise.
trait Checker {
    /// Whether the history has what it takes to break the promise.
    fn can_judge(&self, _facts: &Facts) -> bool {
        true
    }

    /// `facts` do not yet include `event`.
    fn observe(&mut self, _facts: &Facts, _event: &Event) -> Check {
        Ok(())
    }

    fn finish(&self, _facts: &Facts) -> Check {
        Ok(())
    }
}

/// Reads a history, one event at a time.
pub struct Judge {
    facts: Facts,
    checkers: Vec<(Promise, Box<dyn Checker>, Check)>,
    probes: probes::Probes,
}

impl Default for Judge {
    fn default() -> Self {
        let checker = |promise| -> Box<dyn Checker> {
            match promise {
                Promise::NoLoss => Box::new(safety::NoLoss),
                Promise::NoPhantom => Box::new(safety::NoPhantom),
                Promise::Intact => Box::new(safety::Intact),
                Promise::OneEffect => Box::new(safety::OneEffect),
                Promise::KeyOrder => Box::new(key_order::KeyOrder),
                Promise::Fenced => Box::<fenced::Fenced>::default(),
                Promise::FairAttempts => Box::new(fair_attempts::FairAttempts),
                Promise::Isolation => Box::new(delay::Isolation),
                Promise::Drains => Box::new(delay::Drains),
                Promise::Bounded => Box::new(bounded::Bounded),
            }
        };
        Self {
            facts: Facts::default(),
            checkers: Promise::VARIANTS.iter().map(|&one| (one, checker(one), Ok(()))).collect(),
            probes: probes::Probes::default(),
        }
    }
}

impl Judge {
    /// Judges a whole history.
    pub fn judge<'a>(history: impl IntoIterator<Item = &'a Event>) -> Result<Verdict, Malformed> {
        let mut judge = Self::default();
        history.into_iter().try_for_each(|event| judge.observe(event))?;
        Ok(judge.finish())
    }

    /// Takes the next event.
    pub fn observe(&mut self, event: &Event) -> Result<(), Malformed> {
        self.facts.turn_to(event)?;
        for (_, checker, check) in self.checkers.iter_mut().filter(|(_, _, check)| check.is_ok()) {
            *check = checker.observe(&self.facts, event);
        }
        self.probes.observe(&self.facts, event);
        self.facts.learn(event)
    }

    /// Ends the history.
    pub fn finish(self) -> Verdict {
        let blind = self
            .checkers
            .iter()
            .filter(|(_, it, check)| check.is_ok() && !it.can_judge(&self.facts));
        let unjudged = blind.map(|&(promise, ..)| promise).collect();
        let breaches = self.checkers.into_iter().filter_map(|(promise, checker, check)| {
            Some((promise, check.and_then(|()| checker.finish(&self.facts)).err()?))
        });
        Verdict { breaches: breaches.collect(), tally: self.probes.tally, unjudged }
    }
}
