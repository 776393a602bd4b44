//! The orders service, which alone decides how an order ends.

use std::time::Duration;

use stormbox::store::Transactional;
use stormbox::{Error, Failure, Message, Uuid};

use super::messages::{Cancelled, Charge, News, Refund, Reply, Reserve};
use super::{Order, Service, Status};

/// Starts the saga. The order, its first request and its timeout commit together, or none does.
pub async fn place<S: Transactional>(
    Service { outbox, rows }: &Service<S>,
    tx: &mut S::Connection,
    order: Order,
    timeout: Duration,
) -> Result<(), Error> {
    // A customer may send the same order twice.
    if rows.lock(tx, order.number).await? != Status::Unknown {
        return Ok(());
    }
    rows.set(tx, order.number, Status::Reserving).await?;
    outbox.enqueue(tx, &Reserve(order)).await?;
    let reminder = Reply(order, News::Timeout).envelope()?.with_id(timeout_id(order));
    outbox.schedule(tx, reminder, timeout).await?;
    Ok(())
}

/// Takes the order's next step.
pub async fn on_reply<S: Transactional>(
    Service { outbox, rows }: &Service<S>,
    tx: &mut S::Connection,
    &Reply(order, news): &Reply,
) -> Result<(), Failure> {
    let status = match (rows.lock(tx, order.number).await?, news) {
        (Status::Reserving, News::Reserved) => {
            outbox.enqueue(tx, &Charge(order)).await?;
            return Ok(rows.set(tx, order.number, Status::Paying).await?);
        }
        (Status::Reserving, News::OutOfStock) => Status::OutOfStock,
        (Status::Paying, News::Paid) => Status::Completed,
        (Status::Paying, News::Declined) => Status::Declined,
        (Status::Reserving | Status::Paying, News::Timeout) => Status::TimedOut,
        // Only now is it known that there is something to refund.
        (Status::TimedOut, News::Paid) => {
            outbox.enqueue(tx, &Refund(order)).await?;
            return Ok(());
        }
        // The order has ended, and `Cancelled` undoes a reservation however late it is.
        _ => return Ok(()),
    };
    rows.set(tx, order.number, status).await?;
    if matches!(status, Status::Declined | Status::TimedOut) {
        outbox.enqueue(tx, &Cancelled(order)).await?;
    }
    // It may be too late for this. The timeout then finds the order ended, and does nothing.
    outbox.cancel(tx, timeout_id(order)).await?;
    Ok(())
}

/// The id of the order's timeout. It follows from the number, and so needs no column.
pub fn timeout_id(order: Order) -> Uuid {
    Uuid::from_u64_pair(u64::from_be_bytes(*b"deadline"), order.number.into())
}
