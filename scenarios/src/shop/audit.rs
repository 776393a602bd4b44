//! Checks from the tables alone that each order is completed or fully compensated.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::Saga;
use crate::bank::Entry;
use crate::history::What;
use crate::judge::Probe;
use crate::saga::orders::timeout_id;
use crate::saga::{Order, Status};
use crate::{Role, Transfer};

/// An amount that was added to an item's stock or a customer's money.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    /// The item or the customer.
    pub to: u16,
    /// It is negative for what was taken.
    pub amount: i64,
}

/// What the database holds of the saga.
#[derive(Clone, Debug, Default)]
pub struct Records {
    /// For each service and order, its status.
    pub statuses: BTreeMap<(Role, u32), Status>,
    /// For each service and order, what was changed for it.
    pub changes: BTreeMap<(Role, u32), Vec<Change>>,
    /// For each service and its item or customer, what it has gained since the run began.
    pub gains: BTreeMap<(Role, u16), i64>,
}

impl Records {
    pub(crate) fn audit(&self, saga: Saga, transfers: &[Transfer]) -> Result<(), String> {
        transfers.iter().try_for_each(|transfer| self.audit_order(transfer.order()))?;

        let mut expected = BTreeMap::new();
        for (&(service, _), changes) in &self.changes {
            for change in changes {
                *expected.entry((service, change.to)).or_insert(0) += change.amount;
            }
        }
        for holder @ &(service, number) in expected.keys().chain(self.gains.keys()) {
            let level = |gains: &BTreeMap<_, i64>| {
                saga.opening(service) + gains.get(holder).copied().unwrap_or(0)
            };
            let (sum, level) = (level(&expected), level(&self.gains));
            if level != sum || level < 0 {
                return Err(format!(
                    "{service} has {level} for number {number}, and its changes leave {sum}"
                ));
            }
        }
        Ok(())
    }

    fn audit_order(&self, order: Order) -> Result<(), String> {
        let status = self.status(Role::Orders, order.number);
        let due = [
            (Role::Stock, order.item, i64::from(order.quantity)),
            (Role::Payments, order.customer, i64::from(order.cents)),
        ];
        for (service, to, amount) in due {
            let (taken, returned) = (Change { to, amount: -amount }, Change { to, amount });
            let mut changes = self.changes_for(service, order.number).to_vec();
            changes.sort_unstable();
            let is_right = match status {
                Status::Unknown => changes.is_empty(),
                Status::Completed => changes == [taken],
                Status::OutOfStock | Status::Declined | Status::TimedOut => {
                    changes.is_empty() || changes == [taken, returned]
                }
                _ => return Err(format!("{order} never ended: it is still {status}")),
            };
            if !is_right {
                let amounts: Vec<_> = changes.iter().map(|change| change.amount).collect();
                return Err(format!("{order} is {status}, and {service} has booked {amounts:?}"));
            }
        }
        Ok(())
    }

    /// The events that say how each order ended. `entries` has one for each step that committed.
    pub(crate) fn findings(&self, transfers: &[Transfer], entries: &[Entry]) -> Vec<What> {
        let replies = entries.iter().filter(|entry| entry.book == Role::Orders);
        let handled: FxHashSet<_> = replies.map(|entry| entry.message).collect();
        let mut events = Vec::new();
        for order @ Order { number, .. } in transfers.iter().map(Transfer::order) {
            let status = self.status(Role::Orders, number);
            let changes = |service| self.changes_for(service, number).len();
            let is_completed = status == Status::Completed;
            let is_cancelled = self.status(Role::Stock, number) == Status::Cancelled;
            let probes = [
                (Probe::OrderCompleted, is_completed),
                (Probe::OrderOutOfStock, status == Status::OutOfStock),
                (Probe::OrderDeclined, status == Status::Declined),
                (Probe::OrderTimedOut, status == Status::TimedOut),
                (Probe::LatePaymentRefunded, changes(Role::Payments) == 2),
                (Probe::CancellationOvertook, is_cancelled && changes(Role::Stock) == 0),
                (Probe::TimeoutLostRace, is_completed && handled.contains(&timeout_id(order))),
            ];
            let reached = probes.into_iter().filter(|&(_, is_reached)| is_reached);
            events.extend(reached.map(|(probe, _)| What::Found { order: number, probe }));
        }
        events
    }

    /// The order's status in `service`.
    pub fn status(&self, service: Role, order: u32) -> Status {
        self.statuses.get(&(service, order)).copied().unwrap_or_default()
    }

    fn changes_for(&self, service: Role, order: u32) -> &[Change] {
        self.changes.get(&(service, order)).map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Audits one order for two items at 100 cents, of which the shop had `opening`.
    fn audit(status: Status, stock: &[i64], money: &[i64], opening: u32, lost: i64) -> String {
        let transfer = Transfer { number: Some(1), parts: 2, ..Transfer::default() };
        let mut records = Records::default();
        records.statuses.insert((Role::Orders, 1), status);
        for (service, to, amounts) in [(Role::Stock, 1, stock), (Role::Payments, 0, money)] {
            let changes = amounts.iter().map(|&amount| Change { to, amount });
            records.changes.insert((service, 1), changes.collect());
            records.gains.insert((service, to), amounts.iter().sum::<i64>() - lost);
        }
        let saga = Saga { timeout: Duration::ZERO, stock: opening, cents: 100 };
        records.audit(saga, &[transfer]).err().unwrap_or_default()
    }

    #[test]
    fn an_order_is_completed_or_fully_compensated() {
        use Status::*;
        let cases: [(_, &[_], &[_], _); 11] = [
            (Completed, &[-2], &[-100], ""),
            (Declined, &[-2, 2], &[], ""),
            (TimedOut, &[-2, 2], &[100, -100], ""),
            (Unknown, &[], &[], ""),
            (Paying, &[-2], &[], "order-1 never ended: it is still paying"),
            (Completed, &[-2], &[], "order-1 is completed, and payments has booked []"),
            (Completed, &[-2, -2], &[-100], "order-1 is completed, and stock has booked [-2, -2]"),
            (Completed, &[-2, 2], &[-100], "order-1 is completed, and stock has booked [-2, 2]"),
            (TimedOut, &[], &[-100], "order-1 is timed-out, and payments has booked [-100]"),
            (Declined, &[2], &[], "order-1 is declined, and stock has booked [2]"),
            (Unknown, &[-2], &[], "order-1 is unknown, and stock has booked [-2]"),
        ];
        for (status, stock, money, expected) in cases {
            assert_eq!(audit(status, stock, money, 2, 0), expected);
        }
    }

    #[test]
    fn nothing_is_lost_or_oversold() {
        let completed = |opening, lost| audit(Status::Completed, &[-2], &[-100], opening, lost);
        assert_eq!(completed(5, 1), "stock has 2 for number 1, and its changes leave 3");
        assert_eq!(completed(1, 0), "stock has -1 for number 1, and its changes leave -1");
    }
}
