//! The bank's own tables. Nothing in them stops a transfer from being posted twice.

use anyhow::{Result, ensure};

use crate::Transfer;
use crate::sqlx::{self, SqliteConnection, SqlitePool};

pub const TRANSFERS_EACH_RUN: i64 = 100;
const ACCOUNTS: [&str; 4] = ["ada", "ben", "cho", "dev"];
const OPENING_CENTS: i64 = 100_000;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS transfers (
        number INTEGER PRIMARY KEY, payer TEXT NOT NULL, payee TEXT NOT NULL, cents INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS ledger (
        transfer INTEGER NOT NULL, account TEXT NOT NULL, cents INTEGER NOT NULL);
    CREATE INDEX IF NOT EXISTS ledger_by_transfer ON ledger (transfer);
    CREATE VIEW IF NOT EXISTS progress AS SELECT transfers.*,
        (SELECT count(*) FROM ledger WHERE transfer = number AND ledger.cents < 0) AS debits,
        (SELECT count(*) FROM ledger WHERE transfer = number AND ledger.cents > 0) AS credits
        FROM transfers";

pub async fn post(
    on: &mut SqliteConnection,
    transfer: i64,
    account: &str,
    cents: i64,
) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO ledger VALUES (?, ?, ?)");
    insert.bind(transfer).bind(account).bind(cents).execute(on).await.map(drop)
}

/// What a killed run left undone, or else new transfers.
pub async fn transfers_to_debit(pool: &SqlitePool) -> Result<Vec<Transfer>> {
    let mut transaction = pool.begin_with("BEGIN IMMEDIATE").await?;
    sqlx::raw_sql(TABLES).execute(&mut *transaction).await?;
    let unfinished = "SELECT count(*), total(debits) FROM progress WHERE credits = 0";
    match sqlx::query_as::<_, (i64, f64)>(unfinished).fetch_one(&mut *transaction).await? {
        (0, _) => plan(&mut transaction).await?,
        (left, debited) => println!("resuming {left} transfers, {debited} of them already debited"),
    }
    let undebited = "SELECT number, payer, payee, cents FROM progress WHERE debits = 0 ORDER BY 1";
    let rows = sqlx::query_as(undebited).fetch_all(&mut *transaction).await?;
    transaction.commit().await?;
    let transfer = |(number, payer, payee, cents)| Transfer { number, payer, payee, cents };
    Ok(rows.into_iter().map(transfer).collect())
}

async fn plan(on: &mut SqliteConnection) -> Result<()> {
    let mut accounts = ACCOUNTS;
    for _ in 0..TRANSFERS_EACH_RUN {
        fastrand::shuffle(&mut accounts);
        let insert = sqlx::query("INSERT INTO transfers (payer, payee, cents) VALUES (?, ?, ?)");
        let insert = insert.bind(accounts[0]).bind(accounts[1]).bind(fastrand::i64(1..500));
        insert.execute(&mut *on).await?;
    }
    Ok(())
}

/// Prints the balances, and fails unless each transfer has one debit and one credit.
pub async fn audit(pool: &SqlitePool) -> Result<()> {
    let mut total = 0;
    for account in ACCOUNTS {
        let change = "SELECT coalesce(sum(cents), 0) FROM ledger WHERE account = ?";
        let change: i64 = sqlx::query_scalar(change).bind(account).fetch_one(pool).await?;
        println!("{account} has {} cents", OPENING_CENTS + change);
        total += OPENING_CENTS + change;
    }
    let count = "SELECT count(*), sum(debits != 1 OR credits != 1) FROM progress";
    let (transfers, wrong): (i64, i64) = sqlx::query_as(count).fetch_one(pool).await?;
    ensure!(wrong == 0, "{wrong} of {transfers} transfers lack a debit or a credit, or repeat one");
    println!("{transfers} transfers, each debited once and credited once; {total} cents in all");
    Ok(())
}
