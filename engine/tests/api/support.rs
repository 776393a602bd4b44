use std::fmt::Display;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use stormbox::sql::sqlx::{self, Sqlite, SqliteConnection, SqlitePool, Transaction};
use stormbox::sql::{Options, SqliteStore};
use stormbox::store::{Counts, DeadLetter, DeadLetters, Selection};
use stormbox::{Failure, Inbox, IntoEnvelope, Message, Outbox, Received, To};
use tempfile::TempDir;

/// Only so that a broken test ends.
pub const GIVE_UP_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq, Serialize, Deserialize, Message)]
#[message(topic = "orders", kind = "order.placed")]
pub struct Placed(#[key] pub i64);

#[derive(Debug, PartialEq, Serialize, Deserialize, Message)]
#[message(topic = "orders", kind = "order.paid")]
pub struct Paid(#[key] pub i64);

#[derive(Debug, PartialEq, Serialize, Deserialize, Message)]
#[message(topic = "parcels", kind = "parcel.sent")]
pub struct Sent(#[key] pub i64);

/// A database of its own, with a table of notes.
pub struct Shop {
    pub store: SqliteStore,
    pub pool: SqlitePool,
    _folder: TempDir,
}

impl Shop {
    pub async fn open() -> Self {
        let folder = TempDir::new().unwrap();
        let url = format!("sqlite://{}/shop.db", folder.path().display());
        let store = SqliteStore::open(&url, &Options::default()).unwrap();
        store.migrate().await.unwrap();
        let pool = SqlitePool::connect(&url).await.unwrap();
        sqlx::query("CREATE TABLE notes (text TEXT NOT NULL)").execute(&pool).await.unwrap();
        Self { store, pool, _folder: folder }
    }

    /// With no routes.
    pub fn outbox(&self) -> Outbox<SqliteStore> {
        Outbox::new(self.store.clone())
    }

    /// One that sends all orders to the listener `clerk`.
    pub fn outbox_to_clerk(&self) -> Outbox<SqliteStore> {
        self.outbox().with_topic_route("orders", &[To::Listener("clerk")]).unwrap()
    }

    pub async fn begin(&self) -> Transaction<'static, Sqlite> {
        self.pool.begin_with("BEGIN IMMEDIATE").await.unwrap()
    }

    pub async fn commit(
        &self,
        outbox: &Outbox<SqliteStore>,
        messages: impl IntoIterator<Item: IntoEnvelope>,
    ) -> Vec<stormbox::Uuid> {
        let mut tx = self.begin().await;
        let ids = outbox.enqueue_all(&mut tx, messages).await.unwrap();
        tx.commit().await.unwrap();
        ids
    }

    /// Runs `inbox` for real, retries and all, until exactly this much is left.
    pub async fn run_until(&self, inbox: Inbox<SqliteStore>, left: Counts) {
        let reached = async {
            while self.counts().await != left {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        inbox.run(tokio::time::timeout(GIVE_UP_AFTER, reached)).await.unwrap();
        assert_eq!(self.counts().await, left);
    }

    pub async fn counts(&self) -> Counts {
        self.store.counts().await.unwrap()
    }

    pub async fn dead(&self) -> Vec<DeadLetter> {
        self.store.list(&Selection::All, i64::MIN, 100).await.unwrap()
    }

    pub async fn notes(&self) -> Vec<String> {
        let notes = sqlx::query_scalar("SELECT text FROM notes ORDER BY rowid");
        notes.fetch_all(&self.pool).await.unwrap()
    }

    /// For notes on different keys, which have no order.
    pub async fn sorted_notes(&self) -> Vec<String> {
        let mut notes = self.notes().await;
        notes.sort();
        notes
    }
}

pub fn left(parked: u64, dead: u64) -> Counts {
    Counts { parked, dead, ..Counts::default() }
}

pub async fn note(tx: &mut SqliteConnection, text: impl Display) -> sqlx::Result<()> {
    sqlx::query("INSERT INTO notes VALUES (?)").bind(text.to_string()).execute(tx).await.map(drop)
}

/// A handler that writes down what it gets.
pub async fn take_note<M: std::fmt::Debug>(
    tx: &mut SqliteConnection,
    message: Received<M>,
) -> Result<(), Failure> {
    Ok(note(tx, format!("{:?}", message.into_inner())).await?)
}
