//! A run's own tables: Stormbox's and the bank's, in SQL that all three databases take.
//!
//! Nothing but numbers, ids and our own names is ever written into these statements.

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use futures_util::TryFutureExt;
use stormbox::async_trait;
use stormbox::sql::{AnyStore, Options};
use stormbox::store::StoreError;
use stormbox_matrix::script::{Database, Rows, script};
use stormbox_scenarios::bank::{Books, Closing, Entry, Movement};
use stormbox_scenarios::history::What;
use stormbox_scenarios::shop::Shop;
use stormbox_scenarios::{Plan, Role, saga};
use strum::VariantArray;

use crate::shop::{self, SqlRows};

const TABLES: [&str; 12] = [
    "outbox",
    "parked",
    "scheduled",
    "archive",
    "lanes",
    "relays",
    "inbox",
    "horizons",
    "parts",
    "migrations",
    "entries",
    "balances",
];

pub fn store_options(prefix: &str) -> Options {
    Options { table_prefix: prefix.into(), ..Options::default() }
}

/// The bank's statements.
pub struct SqlBooks<DB> {
    prefix: String,
    database: PhantomData<DB>,
}

impl<DB: Database> SqlBooks<DB> {
    pub fn new(prefix: &str) -> Self {
        Self { prefix: prefix.into(), database: PhantomData }
    }

    async fn run(on: &mut DB::Connection, sql: impl Into<String>) -> Result<(), StoreError> {
        DB::script(on, sql.into()).map_ok(drop).err_into().await
    }
}

#[async_trait]
impl<DB: Database> Books<DB::Connection> for SqlBooks<DB> {
    async fn post(&self, on: &mut DB::Connection, entry: Entry) -> Result<(), StoreError> {
        let Entry { book, tx, message, movement: Movement { from, to, cents } } = entry;
        let prefix = &self.prefix;
        let mut sql = format!(
            "INSERT INTO {prefix}entries VALUES ('{book}', {tx}, '{message}', {from}, {to}, {cents})"
        );
        // In the order of the accounts, so that two transfers cannot deadlock.
        for (account, sign) in BTreeSet::from([(from, '-'), (to, '+')]) {
            sql += &format!(
                "; UPDATE {prefix}balances SET cents = cents {sign} {cents}
                 WHERE book = '{book}' AND account = {account}"
            );
        }
        Self::run(on, sql).await
    }

    async fn savepoint(&self, on: &mut DB::Connection) -> Result<(), StoreError> {
        Self::run(on, "SAVEPOINT transfer").await
    }

    async fn roll_back_to_savepoint(&self, on: &mut DB::Connection) -> Result<(), StoreError> {
        Self::run(on, "ROLLBACK TO SAVEPOINT transfer").await
    }
}

impl<DB: Database> Shop<DB::Connection> for SqlBooks<DB> {
    fn rows_of(&self, service: Role, opening: i64) -> Box<dyn saga::Rows<DB::Connection>> {
        let prefix = self.prefix.clone();
        Box::new(SqlRows::<DB> { prefix, service, opening, database: PhantomData })
    }
}

/// The runner's view of them. Each call connects anew, so a restart does not matter.
pub struct Tables {
    url: String,
    prefix: String,
}

/// What the tables hold at one moment.
#[derive(Default)]
pub struct Snapshot {
    pub closing: Closing,
    /// A `Remaining` event for each undelivered row.
    pub remaining: Vec<What>,
}

impl Tables {
    pub fn new(url: &str, prefix: &str) -> Self {
        Self { url: url.into(), prefix: prefix.into() }
    }

    pub async fn create(&self, plan: &Plan) -> Result<Arc<dyn AnyStore>> {
        let prefix = &self.prefix;
        let store = stormbox::sql::open(&self.url, &store_options(prefix))?;
        store.migrate().await?;
        let accounts: BTreeSet<_> = plan.transfers.iter().flat_map(|it| [it.from, it.to]).collect();
        let of_book =
            |book| accounts.iter().map(move |account| format!("('{book}', {account}, 0)"));
        let balances = Vec::from_iter(Role::VARIANTS.iter().flat_map(of_book)).join(", ");
        self.script(format!(
            "CREATE TABLE {prefix}entries (book VARCHAR(16), tx BIGINT, message VARCHAR(36),
                 payer INTEGER, payee INTEGER, cents BIGINT);
             CREATE TABLE {prefix}balances (book VARCHAR(16), account INTEGER, cents BIGINT,
                 PRIMARY KEY (book, account));
             INSERT INTO {prefix}balances VALUES {balances}"
        ))
        .await?;
        self.script(shop::create(prefix)).await?;
        Ok(store)
    }

    pub async fn remove(&self) -> Result<()> {
        let drop_table = |table| format!("DROP TABLE IF EXISTS {}{table}", self.prefix);
        let mut drops = Vec::from_iter(TABLES.iter().chain(&shop::TABLES).map(drop_table));
        if self.url.starts_with("postgres") {
            drops.push(format!("DROP FUNCTION IF EXISTS {}outbox_lane()", self.prefix));
        }
        self.script(drops.join("; ")).await.map(drop)
    }

    pub async fn snapshot(&self) -> Result<Snapshot> {
        // One statement, and so one snapshot.
        let parts = [
            ("entries", ["book", "cents", "tx", "message", "payer", "payee"]),
            ("balances", ["book", "cents", "account", "''", "''", "''"]),
            ("outbox", ["consumer", "id", "''", "''", "''", "''"]),
            ("parked", ["consumer", "id", "''", "''", "''", "''"]),
            ("scheduled", ["''", "id", "''", "''", "''", "''"]),
        ];
        let selects = parts.into_iter().chain(shop::COLUMNS).map(|(table, columns)| {
            let columns = columns.map(|column| format!("CAST({column} AS CHAR(64))")).join(", ");
            format!("SELECT '{table}', {columns} FROM {}{table}", self.prefix)
        });
        let mut snapshot = Snapshot::default();
        let Snapshot { closing, remaining } = &mut snapshot;
        for row in self.script(Vec::from_iter(selects).join(" UNION ALL ")).await? {
            match Vec::from_iter(row.iter().map(String::as_str))[..] {
                ["entries", book, cents, tx, message, from, to] => closing.entries.push(Entry {
                    book: book.parse()?,
                    tx: tx.parse()?,
                    message: message.parse()?,
                    movement: Movement {
                        from: from.parse()?,
                        to: to.parse()?,
                        cents: cents.parse()?,
                    },
                }),
                ["balances", book, cents, account, ..] => {
                    closing.balances.insert((book.parse()?, account.parse()?), cents.parse()?);
                }
                [table, ..] if shop::TABLES.contains(&table) => {
                    shop::read(&mut closing.shop, &row)?
                }
                [_, consumer, id, ..] => remaining.push(What::Remaining {
                    id: id.into(),
                    consumer: (!consumer.is_empty()).then(|| consumer.into()),
                }),
                _ => unreachable!("each row has seven columns"),
            }
        }
        Ok(snapshot)
    }

    /// How many of the ids that inboxes remember are older than `age`.
    pub async fn ids_older_than(&self, age: Duration) -> Result<u64> {
        let horizon = SystemTime::UNIX_EPOCH.elapsed()?.saturating_sub(age).as_micros();
        let count = format!(
            "SELECT CAST(count(*) AS CHAR(64)) FROM {}inbox WHERE stamped_at < {horizon}",
            self.prefix
        );
        Ok(self.script(count).await?.concat().concat().parse()?)
    }

    async fn script(&self, sql: String) -> Result<Rows> {
        Ok(script(&self.url, sql).await?)
    }
}
