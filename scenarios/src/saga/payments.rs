//! The payments service. A refund is asked for only once its charge is confirmed, so it keeps no
//! status.

use stormbox::Failure;
use stormbox::store::Transactional;

use super::Service;
use super::messages::{Charge, News, Refund, Reply};

/// Takes the order's money, if the customer has it.
pub async fn on_charge<S: Transactional>(
    Service { outbox, rows }: &Service<S>,
    tx: &mut S::Connection,
    &Charge(order): &Charge,
) -> Result<(), Failure> {
    let is_paid = rows.add(tx, order.number, order.customer, -i64::from(order.cents)).await?;
    outbox.enqueue(tx, &Reply(order, if is_paid { News::Paid } else { News::Declined })).await?;
    Ok(())
}

/// Gives it back.
pub async fn on_refund<S: Transactional>(
    Service { rows, .. }: &Service<S>,
    tx: &mut S::Connection,
    &Refund(order): &Refund,
) -> Result<(), Failure> {
    rows.add(tx, order.number, order.customer, order.cents.into()).await?;
    Ok(())
}
