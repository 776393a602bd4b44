//! `fenced`: no write that was sent after a later lease was granted is made, and no lease is
//! granted twice.

use rustc_hash::{FxHashMap, FxHashSet};

use super::facts::Facts;
use super::{Check, Checker};
use crate::Name;
use crate::history::{Event, Lease, Time, What};

#[derive(Default)]
pub(super) struct Fenced {
    lanes: FxHashMap<(Name, Option<Name>, u8), Grants>,
}

#[derive(Default)]
struct Grants {
    epochs: FxHashSet<u64>,
    /// Each epoch that was the highest yet when it became known, and when that was.
    highest: Vec<(u64, Time)>,
}

impl Fenced {
    fn grants_of(&mut self, lease: &Lease) -> &mut Grants {
        self.lanes.entry((lease.topic.clone(), lease.consumer.clone(), lease.lane)).or_default()
    }
}

impl Checker for Fenced {
    fn can_judge(&self, _: &Facts) -> bool {
        !self.lanes.is_empty()
    }

    fn observe(&mut self, facts: &Facts, event: &Event) -> Check {
        match &event.what {
            What::Claimed { lease, .. } => {
                let Grants { epochs, highest } = self.grants_of(lease);
                if !epochs.insert(lease.epoch) {
                    return Err(facts.general_breach(format!("{lease} was granted twice")));
                }
                if highest.last().is_none_or(|&(epoch, _)| epoch < lease.epoch) {
                    highest.push((lease.epoch, event.time));
                }
            }
            What::Wrote { lease, began } => {
                let highest = &self.grants_of(lease).highest;
                let first_later =
                    highest.get(highest.partition_point(|&(epoch, _)| epoch <= lease.epoch));
                if let Some((epoch, granted)) = first_later.filter(|(_, granted)| granted < began) {
                    let by = event.by.escape_debug();
                    return Err(facts.general_breach(format!(
                        "{by} wrote under {lease} at {began}, though epoch {epoch} was granted at {granted}"
                    )));
                }
            }
            _ => {}
        }
        Ok(())
    }
}
