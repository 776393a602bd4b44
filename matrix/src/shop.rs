//! The saga's tables. Nothing but numbers and our own names is written into these statements.

use std::marker::PhantomData;

use anyhow::Result;
use stormbox::async_trait;
use stormbox::sql::sqlx::{self, Database as _};
use stormbox::store::{StoreError, StoreErrorKind};
use stormbox_matrix::script::Database;
use stormbox_scenarios::Role;
use stormbox_scenarios::saga::{Rows, Status};
use stormbox_scenarios::shop::{Change, Records};

pub const TABLES: [&str; 3] = ["statuses", "changes", "gains"];

/// Makes them, with a holding for each of the bank's accounts.
pub fn create(prefix: &str) -> String {
    format!(
        "CREATE TABLE {prefix}statuses (service VARCHAR(16), number BIGINT, status VARCHAR(16),
             PRIMARY KEY (service, number));
         CREATE TABLE {prefix}changes (service VARCHAR(16), number BIGINT, holder INTEGER,
             amount BIGINT);
         CREATE TABLE {prefix}gains (service VARCHAR(16), holder INTEGER, amount BIGINT,
             PRIMARY KEY (service, holder));
         INSERT INTO {prefix}gains SELECT book, account, 0 FROM {prefix}balances
             WHERE book IN ('stock', 'payments')"
    )
}

/// Each table with the columns of it that a snapshot takes.
pub const COLUMNS: [(&str, [&str; 6]); 3] = [
    ("statuses", ["service", "number", "status", "''", "''", "''"]),
    ("changes", ["service", "number", "holder", "amount", "''", "''"]),
    ("gains", ["service", "holder", "amount", "''", "''", "''"]),
];

/// Adds a snapshot's row, which begins with the name of one of these tables, to `records`.
pub fn read(records: &mut Records, row: &[String]) -> Result<()> {
    let [table, service, number, third, fourth, ..] = row else {
        unreachable!("each row has seven columns")
    };
    let service = service.parse()?;
    match table.as_str() {
        "statuses" => _ = records.statuses.insert((service, number.parse()?), third.parse()?),
        "gains" => _ = records.gains.insert((service, number.parse()?), third.parse()?),
        _ => {
            let change = Change { to: third.parse()?, amount: fourth.parse()? };
            records.changes.entry((service, number.parse()?)).or_default().push(change);
        }
    }
    Ok(())
}

/// One service's statements.
pub struct SqlRows<DB> {
    pub prefix: String,
    pub service: Role,
    pub opening: i64,
    pub database: PhantomData<fn(DB)>,
}

impl<DB: Database> SqlRows<DB> {
    /// Locks one row, and returns a column of it.
    async fn locked<T: std::str::FromStr>(
        &self,
        tx: &mut DB::Connection,
        column: &str,
        table: &str,
        condition: String,
    ) -> Result<T, StoreError> {
        let Self { prefix, service, .. } = self;
        // SQLite has one writer, and this transaction is it.
        let lock = if DB::NAME == sqlx::Sqlite::NAME { "" } else { "FOR UPDATE" };
        let select = format!(
            "SELECT CAST({column} AS CHAR(64)) FROM {prefix}{table}
             WHERE service = '{service}' AND {condition} {lock}"
        );
        let text = DB::script(tx, select).await?.concat().concat();
        let unreadable = || format!("the {column} in {table} is {text:?}");
        text.parse().map_err(|_| StoreError::new(StoreErrorKind::Schema, unreadable()))
    }
}

#[async_trait]
impl<DB: Database> Rows<DB::Connection> for SqlRows<DB> {
    async fn lock(&self, tx: &mut DB::Connection, order: u32) -> Result<Status, StoreError> {
        let Self { prefix, service, .. } = self;
        let unless_there = match DB::NAME == sqlx::MySql::NAME {
            true => "ON DUPLICATE KEY UPDATE status = status",
            false => "ON CONFLICT DO NOTHING",
        };
        let row = format!("'{service}', {order}, '{}'", Status::Unknown);
        DB::script(tx, format!("INSERT INTO {prefix}statuses VALUES ({row}) {unless_there}"))
            .await?;
        self.locked(tx, "status", "statuses", format!("number = {order}")).await
    }

    async fn set(
        &self,
        tx: &mut DB::Connection,
        order: u32,
        status: Status,
    ) -> Result<(), StoreError> {
        let Self { prefix, service, .. } = self;
        let update = format!(
            "UPDATE {prefix}statuses SET status = '{status}'
             WHERE service = '{service}' AND number = {order}"
        );
        Ok(DB::script(tx, update).await.map(drop)?)
    }

    async fn add(
        &self,
        tx: &mut DB::Connection,
        order: u32,
        to: u16,
        amount: i64,
    ) -> Result<bool, StoreError> {
        let Self { prefix, service, opening, .. } = self;
        let gain =
            amount + self.locked::<i64>(tx, "amount", "gains", format!("holder = {to}")).await?;
        if opening + gain < 0 {
            return Ok(false);
        }
        let writes = format!(
            "UPDATE {prefix}gains SET amount = {gain} WHERE service = '{service}' AND holder = {to};
             INSERT INTO {prefix}changes VALUES ('{service}', {order}, {to}, {amount})"
        );
        DB::script(tx, writes).await?;
        Ok(true)
    }
}
