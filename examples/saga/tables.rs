//! A service's own tables. Nothing in them stops a step from being taken twice.

use stormbox::async_trait;
use stormbox::sql::sqlx::{self, SqliteConnection};
use stormbox::store::StoreError;
use stormbox_scenarios::saga::{Rows, Status};

/// A holding is an item's stock in one service, and a customer's money in another.
pub const SCHEMA: &str = "
    CREATE TABLE orders (number INTEGER PRIMARY KEY, status TEXT NOT NULL);
    CREATE TABLE holdings (holder INTEGER PRIMARY KEY, amount INTEGER NOT NULL);
    CREATE TABLE changes (number INTEGER NOT NULL, holder INTEGER NOT NULL, amount INTEGER NOT NULL)";

pub struct Tables;

#[async_trait]
impl Rows<SqliteConnection> for Tables {
    async fn lock(&self, tx: &mut SqliteConnection, order: u32) -> Result<Status, StoreError> {
        let upsert = sqlx::query_scalar(
            "INSERT INTO orders VALUES (?, 'unknown')
             ON CONFLICT (number) DO UPDATE SET status = orders.status RETURNING status",
        );
        let status: String = upsert.bind(order).fetch_one(tx).await?;
        Ok(status.parse::<Status>().map_err(|error| sqlx::Error::Decode(error.into()))?)
    }

    async fn set(
        &self,
        tx: &mut SqliteConnection,
        order: u32,
        status: Status,
    ) -> Result<(), StoreError> {
        let update = sqlx::query("UPDATE orders SET status = ? WHERE number = ?");
        update.bind(status.to_string()).bind(order).execute(tx).await?;
        Ok(())
    }

    async fn add(
        &self,
        tx: &mut SqliteConnection,
        order: u32,
        to: u16,
        amount: i64,
    ) -> Result<bool, StoreError> {
        let update =
            "UPDATE holdings SET amount = amount + ?1 WHERE holder = ?2 AND amount + ?1 >= 0";
        if sqlx::query(update).bind(amount).bind(to).execute(&mut *tx).await?.rows_affected() == 0 {
            return Ok(false);
        }
        let insert = sqlx::query("INSERT INTO changes VALUES (?, ?, ?)");
        insert.bind(order).bind(to).bind(amount).execute(tx).await?;
        Ok(true)
    }
}
