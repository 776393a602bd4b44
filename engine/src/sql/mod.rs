//! Stores on PostgreSQL, MySQL and SQLite, through sqlx.
//!
//! [`SqlStore`] holds the logic of every operation. A [`Dialect`] supplies the pieces of SQL that
//! differ. No call has a deadline of its own, and any call may be dropped.
//!
//! ```
//! # #[cfg(feature = "sqlite")]
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let file = std::env::temp_dir().join(format!("stormbox-{}", std::process::id()));
//! # std::fs::create_dir_all(&file)?;
//! # let url = format!("sqlite://{}/shop.db", file.display());
//! use stormbox::sql::{Options, SqliteStore, sqlx};
//! use stormbox::{Envelope, Outbox};
//!
//! let store = SqliteStore::open(&url, &Options::default())?;
//! store.migrate().await?;
//! let outbox = Outbox::new(store);
//!
//! let pool = sqlx::SqlitePool::connect(&url).await?;
//! let mut transaction = pool.begin().await?;
//! outbox.enqueue(&mut transaction, Envelope::new("orders", "{}").with_key("order-7")).await?;
//! transaction.commit().await?;
//! # pool.close().await;
//! # Ok(std::fs::remove_dir_all(file)?)
//! # }
//! # #[cfg(not(feature = "sqlite"))]
//! # fn main() {}
//! ```

mod archive;
mod chart;
mod decode;
mod dialect;
mod error;
mod floors;
mod handler;
#[cfg(test)]
#[cfg(feature = "sqlite")]
mod idle_rows;
mod ids;
mod inbox;
mod insert;
mod leases;
mod link;
mod migrate;
mod named;
mod open;
mod operator;
mod options;
mod packed;
mod parts;
mod pool;
mod read;
mod scheduled;
mod session;
mod settle;
mod statement;
mod store;
mod survey;
mod testing;
mod turnstile;

pub use sqlx;

pub use self::dialect::Dialect;
pub(crate) use self::error::failure;
pub use self::migrate::{Migrated, SCHEMA_VERSION};
pub use self::open::{AnyStore, open};
pub use self::options::{ConfigError, Options};
pub use self::store::SqlStore;

/// A store on PostgreSQL.
#[cfg(feature = "postgres")]
pub type PostgresStore = SqlStore<sqlx::Postgres>;
/// A store on MySQL or MariaDB.
#[cfg(feature = "mysql")]
pub type MySqlStore = SqlStore<sqlx::MySql>;
/// A store in a SQLite file.
#[cfg(feature = "sqlite")]
pub type SqliteStore = SqlStore<sqlx::Sqlite>;

type Result<T, E = crate::store::StoreError> = std::result::Result<T, E>;
