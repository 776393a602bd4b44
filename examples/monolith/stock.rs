//! Takes each ordered item off the shelf.

use stormbox::sql::sqlx::{self, SqliteConnection, SqlitePool};
use stormbox::{Failure, Received};

use crate::orders::Placed;

pub const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS stock (item TEXT PRIMARY KEY, count INTEGER NOT NULL);
    INSERT OR IGNORE INTO stock VALUES ('cups', 10), ('tea', 10)";

/// It need not look for repeats: what it writes commits once for each order.
pub async fn reserve(tx: &mut SqliteConnection, placed: Received<Placed>) -> Result<(), Failure> {
    let take = sqlx::query("UPDATE stock SET count = count - 1 WHERE item = ? AND count > 0");
    match take.bind(&placed.item).execute(tx).await?.rows_affected() {
        0 => Err(Failure::retry("the item is out of stock")),
        _ => Ok(()),
    }
}

pub async fn levels(pool: &SqlitePool) -> sqlx::Result<Vec<(String, i64)>> {
    sqlx::query_as("SELECT item, count FROM stock ORDER BY item").fetch_all(pool).await
}
