//! Writes to a customer who has not paid in time.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stormbox::sql::SqliteStore;
use stormbox::sql::sqlx::{self, SqliteConnection};
use stormbox::{Failure, Handler, Inbox, Message, Outbox, Received, Uuid};

use crate::mail::Mail;
use crate::orders::{Paid, Placed};

pub const TABLES: &str =
    "CREATE TABLE IF NOT EXISTS timers (order_id INTEGER PRIMARY KEY, timer BLOB NOT NULL)";

#[derive(Serialize, Deserialize, Message)]
#[message(topic = "orders", kind = "order.overdue")]
pub struct Overdue {
    #[key]
    order: i64,
}

#[derive(Clone)]
pub struct Reminders {
    pub outbox: Outbox<SqliteStore>,
    pub time_to_pay: Duration,
}

impl Reminders {
    pub fn listen(self, inbox: Inbox<SqliteStore>) -> Inbox<SqliteStore> {
        let [start, stop, remind] = [self.clone(), self.clone(), self];
        inbox
            .handle("reminders", Handler::new(async move |tx, it| start.start(tx, it).await))
            .handle("reminders", Handler::new(async move |tx, it| stop.stop(tx, it).await))
            .handle("reminders", Handler::new(async move |tx, it| remind.remind(tx, it).await))
    }

    async fn start(&self, tx: &mut SqliteConnection, it: Received<Placed>) -> Result<(), Failure> {
        let timer =
            self.outbox.schedule(tx, &Overdue { order: it.order }, self.time_to_pay).await?;
        let insert = sqlx::query("INSERT INTO timers VALUES (?, ?)");
        insert.bind(it.order).bind(timer).execute(tx).await?;
        Ok(())
    }

    async fn stop(&self, tx: &mut SqliteConnection, it: Received<Paid>) -> Result<(), Failure> {
        if let Some(timer) = take_timer(tx, it.order).await? {
            self.outbox.cancel(tx, timer).await?;
        }
        Ok(())
    }

    async fn remind(
        &self,
        tx: &mut SqliteConnection,
        it: Received<Overdue>,
    ) -> Result<(), Failure> {
        // A payment may have come when it was too late to cancel.
        if take_timer(tx, it.order).await?.is_some() {
            let text = format!("please pay for order {}", it.order);
            self.outbox.enqueue(tx, &Mail { text }).await?;
        }
        Ok(())
    }
}

async fn take_timer(tx: &mut SqliteConnection, order: i64) -> sqlx::Result<Option<Uuid>> {
    let delete = sqlx::query_scalar("DELETE FROM timers WHERE order_id = ? RETURNING timer");
    delete.bind(order).fetch_optional(tx).await
}
