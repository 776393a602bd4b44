//! A shop whose modules share a SQLite file and talk only through events, with no broker.
//!
//! `orders` knows none of its listeners. Each gets its own copy of an event in the transaction that
//! enqueues it, and finishes it by itself, after a restart if need be.
//!
//! ```text
//! cargo run --example monolith
//! ```

mod mail;
mod orders;
mod reminders;
mod stock;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use stormbox::To::Listener;
use stormbox::sql::sqlx::sqlite::SqliteConnectOptions;
use stormbox::sql::sqlx::{self, SqlitePool};
use stormbox::sql::{Options, SqliteStore};
use stormbox::{Handler, Inbox, Outbox};
use tokio::sync::mpsc;

use self::mail::Mail;
use self::orders::{Orders, Paid, Placed};
use self::reminders::{Overdue, Reminders};

struct Shop {
    pool: SqlitePool,
    orders: Orders,
    inbox: Inbox<SqliteStore>,
    /// What the mail service was asked to send.
    mailbox: mpsc::UnboundedReceiver<String>,
}

impl Shop {
    async fn open(folder: &Path, time_to_pay: Duration) -> Result<(Self, SqliteStore)> {
        let connect = SqliteConnectOptions::new().filename(folder.join("shop.db"));
        let store = SqliteStore::new(connect.clone(), &Options::default())?;
        store.migrate().await?;
        let pool = SqlitePool::connect_with(connect).await?;
        for tables in [orders::TABLES, stock::TABLES, reminders::TABLES] {
            sqlx::raw_sql(tables).execute(&pool).await?;
        }

        let outbox = Outbox::new(store.clone())
            .with_route::<Placed>(&[Listener("stock"), Listener("reminders")])?
            .with_route::<Paid>(&[Listener("reminders")])?
            .with_route::<Overdue>(&[Listener("reminders")])?
            .with_route::<Mail>(&[Listener("mail")])?;
        let (service, mailbox) = mpsc::unbounded_channel();
        let inbox = outbox.inbox().handle("stock", Handler::new(stock::reserve));
        let inbox = inbox.handle("mail", mail::sender(service));
        let inbox = Reminders { outbox: outbox.clone(), time_to_pay }.listen(inbox);
        Ok((Self { pool, orders: Orders { outbox }, inbox, mailbox }, store))
    }

    async fn place(&self, item: &str) -> Result<i64> {
        let mut tx = self.pool.begin().await?;
        let placed = self.orders.place(&mut tx, item).await?;
        tx.commit().await?;
        Ok(placed.order)
    }

    async fn pay(&self, order: i64) -> Result<()> {
        let mut tx = self.pool.begin().await?;
        self.orders.pay(&mut tx, order).await?;
        Ok(tx.commit().await?)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (mut shop, _) = Shop::open(folder.path(), Duration::from_secs(2)).await?;
    let (tea, cups) = (shop.place("tea").await?, shop.place("cups").await?);
    shop.pay(tea).await?;
    println!("order {tea} is paid, and order {cups} has two seconds");

    let first_mail = async { println!("{}", shop.mailbox.recv().await.unwrap_or_default()) };
    shop.inbox.run(first_mail).await?;
    println!("in stock: {:?}", stock::levels(&shop.pool).await?);
    Ok(())
}
