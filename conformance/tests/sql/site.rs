//! A fresh set of tables for one test, and plain SQL access to them.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use libtest_mimic::Trial;
use stormbox::sql::sqlx::{self, AssertSqlSafe, Connection, Executor};
use stormbox::sql::{Dialect, Options, SqlStore};
use stormbox::store::{
    Change, DeadLetters, LANES, Lease, Limit, RelayId, Row, Scheduled, Store, Topic, Transactional,
};
use stormbox::{Clock, Envelope, TokioClock, Uuid};
use stormbox_conformance::store::Capabilities;
use tempfile::TempDir;

/// Only a failing test runs this long.
const GIVE_UP: Duration = Duration::from_secs(120);
pub const LONG: Duration = Duration::from_secs(3600);
pub const ROOMY: Limit = Limit { rows: 100_000, bytes: 1 << 28 };

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Postgres,
    MySql,
    Sqlite,
}

pub trait Database: Dialect {
    const FAMILY: Family;
    const CAPABILITIES: Capabilities = {
        let is_server = !matches!(Self::FAMILY, Family::Sqlite);
        Capabilities { concurrent_writers: is_server, ends_idle_transactions: is_server }
    };

    fn script(on: &mut Self::Connection, sql: String) -> BoxFuture<'_, sqlx::Result<()>>;
    fn number(on: &mut Self::Connection, sql: String) -> BoxFuture<'_, sqlx::Result<i64>>;
}

macro_rules! database {
    ($name:ident) => {
        impl Database for sqlx::$name {
            const FAMILY: Family = Family::$name;

            fn script(on: &mut Self::Connection, sql: String) -> BoxFuture<'_, sqlx::Result<()>> {
                on.execute(sqlx::raw_sql(AssertSqlSafe(sql))).map(|done| done.map(drop)).boxed()
            }

            fn number(on: &mut Self::Connection, sql: String) -> BoxFuture<'_, sqlx::Result<i64>> {
                sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(on).boxed()
            }
        }
    };
}

database!(Sqlite);
#[cfg(feature = "sql-servers")]
database!(Postgres);
#[cfg(feature = "sql-servers")]
database!(MySql);

pub struct Site<DB: Database> {
    pub url: String,
    pub options: Options,
    pub store: SqlStore<DB>,
    pub clock: Arc<dyn Clock>,
    _folder: TempDir,
}

/// A test on migrated tables, which are dropped after it however it ends.
pub fn trial<DB: Database>(
    name: &str,
    test: impl AsyncFnOnce(&Site<DB>) + Send + 'static,
) -> Trial {
    on_runtime(format!("{}::{name}", DB::URL_SCHEMES[0]), async move || {
        let site = Site::new();
        site.store.migrate().await.expect("migrate");
        let outcome =
            AssertUnwindSafe(site.clock.timeout(GIVE_UP, test(&site))).catch_unwind().await;
        if let Some(schema) = &site.options.schema {
            let cascade = if DB::FAMILY == Family::Postgres { "CASCADE" } else { "" };
            site.run(&format!("DROP SCHEMA IF EXISTS {schema} {cascade}")).await;
        }
        site.store.close().await;
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).expect("it never ended");
    })
}

pub fn on_runtime(name: String, test: impl AsyncFnOnce() + Send + 'static) -> Trial {
    Trial::test(name, move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(test());
        Ok(())
    })
}

impl<DB: Database> Site<DB> {
    fn new() -> Self {
        let (folder, clock) = (TempDir::new().expect("a folder"), TokioClock::shared());
        let schema = Some(format!("stormbox_test_{:016x}", clock.random()));
        let from = |variable| std::env::var(variable).unwrap_or_else(|_| panic!("set {variable}"));
        let (url, schema) = match DB::FAMILY {
            Family::Postgres => (from("STORMBOX_POSTGRES_URL"), schema),
            Family::MySql => (from("STORMBOX_MYSQL_URL"), schema),
            Family::Sqlite => (format!("sqlite://{}/test.db", folder.path().display()), None),
        };
        let options = Options { schema, ..Options::default() };
        let store = SqlStore::open(&url, &options).expect("open");
        Self { url, options, store, clock, _folder: folder }
    }

    /// A connection such as an application has, on which the site's tables need no schema.
    pub async fn connect(&self) -> DB::Connection {
        let mut connection = DB::Connection::connect(&self.url).await.expect("connect");
        if let Some(schema) = &self.options.schema {
            let enter = if DB::FAMILY == Family::Postgres { "SET search_path =" } else { "USE" };
            DB::script(&mut connection, format!("{enter} {schema}"))
                .await
                .expect("enter the schema");
        }
        connection
    }

    pub async fn try_run(&self, sql: &str) -> sqlx::Result<()> {
        let mut connection = self.connect().await;
        DB::script(&mut connection, sql.into()).await.and(connection.close().await)
    }

    pub async fn run(&self, sql: &str) {
        self.try_run(sql).await.unwrap_or_else(|error| panic!("{error}: {sql:.200}"));
    }

    pub async fn number(&self, sql: &str) -> i64 {
        let mut connection = self.connect().await;
        let number = DB::number(&mut connection, sql.into()).await.expect(sql);
        connection.close().await.expect("close");
        number
    }

    pub async fn is_mariadb(&self) -> bool {
        let count = "SELECT count(*) FROM DUAL WHERE version() LIKE '%MariaDB%'";
        DB::FAMILY == Family::MySql && self.number(count).await == 1
    }

    /// Another store in the same schema.
    pub fn store_with(&self, change: impl FnOnce(&mut Options)) -> SqlStore<DB> {
        let mut options = self.options.clone();
        change(&mut options);
        SqlStore::open(&self.url, &options).expect("open")
    }

    /// The name of one of the site's tables on a handler's connection.
    pub fn table(&self, name: &str) -> String {
        self.options.schema.as_ref().map_or(name.into(), |schema| format!("{schema}.{name}"))
    }

    /// A message to `orders`, with the key `a`.
    pub fn message(&self, payload: impl ToString) -> Envelope {
        Envelope::new("orders", payload.to_string()).with_key("a").with_id(self.clock.new_id())
    }

    pub async fn enqueue(&self, messages: &[Envelope]) {
        let mut transaction = self.store.begin(LONG).await.expect("begin");
        self.store.enqueue(transaction.connection(), messages).await.expect("enqueue");
        transaction.commit().await.expect("commit");
    }

    /// Records `ids` for the consumer `billing`.
    pub async fn record(&self, ids: &[Uuid]) {
        let mut transaction = self.store.begin(LONG).await.expect("begin");
        self.store.record_ids(transaction.connection(), "billing", ids).await.expect("record");
        transaction.commit().await.expect("commit");
    }

    pub async fn schedule(&self, scheduled: &Scheduled) {
        let mut transaction = self.store.begin(LONG).await.expect("begin");
        self.store.schedule(transaction.connection(), scheduled).await.expect("schedule");
        transaction.commit().await.expect("commit");
    }

    /// All the outbox rows of `orders`, by sequence.
    pub async fn pending(&self) -> Vec<Row> {
        self.pending_in(&orders()).await
    }

    pub async fn pending_in(&self, topic: &Topic) -> Vec<Row> {
        self.store.read_pending(topic, &Vec::from_iter(0..LANES), &[], ROOMY).await.expect("read")
    }

    /// Enqueues `count` messages of one key, and leases their lane.
    pub async fn line(&self, count: usize) -> (Lease, Vec<Row>) {
        self.enqueue(&Vec::from_iter((0..count).map(|number| self.message(number)))).await;
        let rows = self.pending().await;
        (self.claim(Lease { lane: rows[0].lane, epoch: 0 }).await.expect("a free lane"), rows)
    }

    /// Claims a lane of `orders` for a relay with no heartbeat, from which any other can take it.
    pub async fn claim(&self, seen: Lease) -> Option<Lease> {
        let won = self.store.claim(RelayId(self.clock.new_id()), &orders(), &[seen]).await;
        won.expect("claim").first().map(|claimed| claimed.lease)
    }

    /// Pending, parked and dead.
    pub async fn counts(&self) -> (u64, u64, u64) {
        let counts = self.store.counts().await.expect("counts");
        (counts.pending, counts.parked, counts.dead)
    }
}

pub fn orders() -> Topic {
    Topic::outgoing("orders")
}

pub fn billing() -> Topic {
    Topic::local("billing", "orders")
}

/// A message for the broker, to be enqueued after `delay`.
pub fn timer(message: Envelope, delay: Duration) -> Scheduled {
    Scheduled { message, due: delay.into(), to_broker: true, listeners: Vec::new() }
}

/// Each way to open a transaction.
pub fn starts<DB: Database>() -> Vec<String> {
    let levels = ["READ UNCOMMITTED", "READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"];
    match DB::FAMILY {
        Family::Postgres => levels.map(|level| format!("BEGIN ISOLATION LEVEL {level}")).to_vec(),
        Family::MySql => {
            levels.map(|level| format!("SET TRANSACTION ISOLATION LEVEL {level}; BEGIN")).to_vec()
        }
        Family::Sqlite => vec!["BEGIN".into(), "BEGIN IMMEDIATE".into(), "BEGIN EXCLUSIVE".into()],
    }
}

pub fn delivery(row: &Row) -> [Change; 1] {
    [Change::Delivered(row.id())]
}

pub fn payloads(rows: &[Row]) -> Vec<String> {
    rows.iter().map(|row| String::from_utf8_lossy(&row.message.payload).into()).collect()
}

/// Waits for `condition`, for as long as the trial lasts.
pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    while !condition().await {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
