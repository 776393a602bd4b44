//! Unit tests as an application would write them: no broker, and no waiting.

use std::time::Duration;

use anyhow::Result;
use stormbox::store::DeadLetters;
use stormbox::testing::{advance, drain, enqueued};
use tempfile::tempdir;

use crate::orders::Placed;
use crate::{Shop, stock};

const DAY: Duration = Duration::from_hours(24);

#[tokio::test]
async fn placing_an_order_says_so_and_a_failed_payment_says_nothing() -> Result<()> {
    let folder = tempdir()?;
    let (shop, store) = Shop::open(folder.path(), DAY).await?;
    let mut tx = shop.pool.begin().await?;
    shop.orders.place(&mut tx, "tea").await?;
    assert!(shop.orders.pay(&mut tx, 99).await.is_err());

    let messages = enqueued(&store, &mut tx).await?;
    assert_eq!(messages.of::<Placed>()?, [Placed { order: 1, item: "tea".into() }]);
    assert_eq!(messages.0.len(), 1);
    Ok(())
}

#[tokio::test]
async fn an_order_from_before_a_restart_takes_its_item() -> Result<()> {
    let folder = tempdir()?;
    Shop::open(folder.path(), DAY).await?.0.place("tea").await?;
    let (shop, _) = Shop::open(folder.path(), DAY).await?;
    drain(&shop.inbox).await?;
    assert_eq!(stock::levels(&shop.pool).await?, [("cups".into(), 10), ("tea".into(), 9)]);
    Ok(())
}

#[tokio::test]
async fn an_item_that_is_out_of_stock_fails_its_listener() -> Result<()> {
    let folder = tempdir()?;
    let (shop, _) = Shop::open(folder.path(), DAY).await?;
    shop.place("coffee").await?;
    assert!(drain(&shop.inbox).await.unwrap_err().to_string().contains("out of stock"));
    Ok(())
}

#[tokio::test]
async fn only_an_unpaid_order_gets_a_reminder_and_not_early() -> Result<()> {
    let folder = tempdir()?;
    let (mut shop, store) = Shop::open(folder.path(), 3 * DAY).await?;
    let (paid, unpaid) = (shop.place("tea").await?, shop.place("cups").await?);
    shop.pay(paid).await?;
    drain(&shop.inbox).await?;
    assert_eq!(store.counts().await?.scheduled, 1);

    advance(&store, 2 * DAY).await?;
    drain(&shop.inbox).await?;
    assert!(shop.mailbox.is_empty());

    advance(&store, DAY).await?;
    drain(&shop.inbox).await?;
    assert!(shop.mailbox.try_recv()?.starts_with(&format!("please pay for order {unpaid} ")));
    assert!(shop.mailbox.is_empty());
    Ok(())
}

#[test]
fn the_program_runs_to_its_end() -> Result<()> {
    let (done, result) = std::sync::mpsc::channel();
    std::thread::spawn(move || done.send(crate::main()));
    result.recv_timeout(Duration::from_secs(60))?
}
