//! Row locks, and who waits for whom.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stormbox::store::Topic;
use stormbox_scenarios::Role;
use uuid::Uuid;

use super::{Halt, Step, TransactionId};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Resource {
    Lane(u8, Topic),
    /// A message's row, by its sequence.
    Row(i64),
    /// A consumer's record of an id.
    Id(Uuid, Arc<str>),
    /// A scheduled message's row.
    Scheduled(Uuid),
    Account(Role, u16),
    /// An order's row in one of the saga's services.
    Order(Role, u32),
    /// An item's stock, or a customer's money.
    Holding(Role, u16),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    Shared,
    Exclusive,
}

#[derive(Default)]
pub(super) struct Locks {
    holders: BTreeMap<Resource, Vec<(TransactionId, Mode)>>,
    held: BTreeMap<TransactionId, Vec<Resource>>,
    waits: BTreeMap<TransactionId, Vec<TransactionId>>,
}

impl Locks {
    /// Whether `asker` could take the lock now. A statement on its own needs no more than that.
    pub fn check(&self, asker: Option<TransactionId>, resource: &Resource, mode: Mode) -> Step<()> {
        let conflicts = |&&(holder, held): &&(TransactionId, Mode)| {
            Some(holder) != asker && (held == Mode::Exclusive || mode == Mode::Exclusive)
        };
        let holders = self.holders.get(resource).into_iter().flatten();
        let blockers: Vec<_> = holders.filter(conflicts).map(|&(holder, _)| holder).collect();
        if blockers.is_empty() { Ok(()) } else { Err(Halt::Wait(blockers)) }
    }

    pub fn take(&mut self, id: TransactionId, resource: Resource, mode: Mode) -> Step<()> {
        self.check(Some(id), &resource, mode)?;
        let holders = self.holders.entry(resource.clone()).or_default();
        if !holders.contains(&(id, mode)) {
            holders.push((id, mode));
            self.held.entry(id).or_default().push(resource);
        }
        Ok(())
    }

    pub fn release(&mut self, id: TransactionId) {
        self.waits.remove(&id);
        for resource in self.held.remove(&id).unwrap_or_default() {
            if let Some(holders) = self.holders.get_mut(&resource) {
                holders.retain(|&(holder, _)| holder != id);
                if holders.is_empty() {
                    self.holders.remove(&resource);
                }
            }
        }
    }

    /// Notes whom `id` now waits for, and says whether that closes a cycle.
    pub fn would_deadlock(&mut self, id: TransactionId, blockers: Vec<TransactionId>) -> bool {
        if blockers.is_empty() {
            self.waits.remove(&id);
            return false;
        }
        let (mut reached, mut frontier) = (BTreeSet::new(), blockers.clone());
        self.waits.insert(id, blockers);
        while let Some(next) = frontier.pop() {
            if reached.insert(next) {
                frontier.extend(self.waits.get(&next).into_iter().flatten());
            }
        }
        reached.contains(&id)
    }
}
