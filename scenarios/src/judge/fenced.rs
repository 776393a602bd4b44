//! `fenced`: no write that was sent after a later lease was granted is made, and no lease is
//! granted twice.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use rustc_hash::FxHashMap;

use super::facts::Facts;
use super::{Check, Checker};
use crate::Name;
use crate::history::{Event, Lease, Time, What};

#[derive(Default)]
pub(super) struct Fenced {
    /// For each lane, when each epoch was known to be granted.
    grants: FxHashMap<(Name, Option<Name>, u8), BTreeMap<u64, Time>>,
}

impl Fenced {
    fn grants_of(&mut self, lease: &Lease) -> &mut BTreeMap<u64, Time> {
        self.grants.entry((lease.topic.clone(), lease.consumer.clone(), lease.lane)).or_default()
    }
}

impl Checker for Fenced {
    fn can_judge(&self, _: &Facts) -> bool {
        !self.grants.is_empty()
    }

    fn observe(&mut self, facts: &Facts, event: &Event) -> Check {
        match &event.what {
            What::Claimed { lease, .. } => {
                match self.grants_of(lease).insert(lease.epoch, event.time) {
                    Some(_) => Err(facts.general_breach(format!("{lease} was granted twice"))),
                    None => Ok(()),
                }
            }
            What::Wrote { lease, began } => {
                let mut later = self.grants_of(lease).range((Excluded(lease.epoch), Unbounded));
                match later.find(|&(_, granted)| granted < began) {
                    Some((epoch, granted)) => Err(facts.general_breach(format!(
                        "{} wrote under {lease} at {began}, though epoch {epoch} was granted at {granted}",
                        event.by.escape_debug()
                    ))),
                    None => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }
}
