//! Takes orders and payments, and says so.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use stormbox::sql::SqliteStore;
use stormbox::sql::sqlx::{self, SqliteConnection};
use stormbox::{Message, Outbox};

pub const TABLES: &str =
    "CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, item TEXT NOT NULL, paid_at TEXT)";

#[derive(Debug, PartialEq, Serialize, Deserialize, Message)]
#[message(topic = "orders", kind = "order.placed")]
pub struct Placed {
    #[key]
    pub order: i64,
    pub item: String,
}

/// It has the topic and key of [`Placed`], so no listener sees it first.
#[derive(Debug, PartialEq, Serialize, Deserialize, Message)]
#[message(topic = "orders", kind = "order.paid")]
pub struct Paid {
    #[key]
    pub order: i64,
}

pub struct Orders {
    pub outbox: Outbox<SqliteStore>,
}

impl Orders {
    #[stormbox::enqueue(self.outbox, tx)]
    pub async fn place(&self, tx: &mut SqliteConnection, item: &str) -> Result<Placed> {
        let insert = sqlx::query_scalar("INSERT INTO orders (item) VALUES (?) RETURNING id");
        Ok(Placed { order: insert.bind(item).fetch_one(tx).await?, item: item.into() })
    }

    #[stormbox::enqueue(self.outbox, tx)]
    pub async fn pay(&self, tx: &mut SqliteConnection, order: i64) -> Result<Paid> {
        let update = "UPDATE orders SET paid_at = datetime() WHERE id = ? AND paid_at IS NULL";
        let updated = sqlx::query(update).bind(order).execute(tx).await?;
        ensure!(updated.rows_affected() == 1, "order {order} is not waiting for a payment");
        Ok(Paid { order })
    }
}
