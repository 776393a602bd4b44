//! The stock service. Its compensation is sent blind, so it must work in either order.

use stormbox::Failure;
use stormbox::store::Transactional;

use super::messages::{Cancelled, News, Reply, Reserve};
use super::{Service, Status};

/// Takes the order's goods, if there are enough.
pub async fn on_reserve<S: Transactional>(
    Service { outbox, rows }: &Service<S>,
    tx: &mut S::Connection,
    &Reserve(order): &Reserve,
) -> Result<(), Failure> {
    if rows.lock(tx, order.number).await? == Status::Cancelled {
        return Ok(());
    }
    let is_taken = rows.add(tx, order.number, order.item, -i64::from(order.quantity)).await?;
    let (status, news) = match is_taken {
        true => (Status::Reserved, News::Reserved),
        false => (Status::OutOfStock, News::OutOfStock),
    };
    rows.set(tx, order.number, status).await?;
    outbox.enqueue(tx, &Reply(order, news)).await?;
    Ok(())
}

/// Puts them back.
pub async fn on_cancelled<S: Transactional>(
    Service { rows, .. }: &Service<S>,
    tx: &mut S::Connection,
    &Cancelled(order): &Cancelled,
) -> Result<(), Failure> {
    match rows.lock(tx, order.number).await? {
        Status::Reserved => {
            _ = rows.add(tx, order.number, order.item, order.quantity.into()).await?
        }
        // It has overtaken the request, which the status will turn away.
        Status::Unknown => {}
        _ => return Ok(()),
    }
    Ok(rows.set(tx, order.number, Status::Cancelled).await?)
}
