use std::time::Duration;

use serde::{Deserialize, Serialize};
use stormbox::sql::sqlx::{self, SqliteConnection, SqlitePool};
use stormbox::sql::{Options, SqliteStore};
use stormbox::testing::{advance, drain, enqueued};
use stormbox::*;

#[derive(Debug, PartialEq, Serialize, Deserialize, Message)]
#[message(topic = "orders", kind = "order.placed")]
struct Placed { #[key] order: i64 }

#[derive(Debug, PartialEq, Serialize, Deserialize, Message)]
#[message(topic = "parcels", kind = "parcel.sent")]
struct Sent { #[key] order: i64 }

/// A new database with a table `orders`. It lasts as long as the folder.
async fn shop() -> anyhow::Result<(SqliteStore, SqlitePool, tempfile::TempDir)> {
    let folder = tempfile::tempdir()?;
    let url = format!("sqlite://{}/shop.db", folder.path().display());
    let store = SqliteStore::open(&url, &Options::default())?;
    store.migrate().await?;
    let pool = SqlitePool::connect(&url).await?;
    sqlx::query("CREATE TABLE orders (id INTEGER PRIMARY KEY)").execute(&pool).await?;
    Ok((store, pool, folder))
}
