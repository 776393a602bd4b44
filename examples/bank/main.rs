//! Moves money between accounts in a SQLite file, with no server.
//!
//! A transfer is two transactions. The first debits one account and enqueues a message; the second,
//! an inbox's handler, credits the other. Kill it at any moment and run it again: each transfer
//! still ends with one debit and one credit.
//!
//! ```text
//! cargo run --example bank [-- FILE]
//! ```

mod books;
#[path = "../handoff.rs"]
mod handoff;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stormbox::sql::sqlx::sqlite::SqliteConnectOptions;
use stormbox::sql::sqlx::{self, SqliteConnection, SqlitePool};
use stormbox::sql::{Options, SqliteStore};
use stormbox::store::{Counts, DeadLetters};
use stormbox::{Failure, Handler, Inbox, Message, Outbox, Received, Settings};
use tokio::sync::watch;

use self::handoff::Handoff;

/// Slow enough to watch, and to kill.
const PACE: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize, Message)]
#[message(topic = "transfers", kind = "transfer.debited")]
struct Transfer {
    number: i64,
    payer: String,
    #[key]
    payee: String,
    cents: i64,
}

/// The debit and its message commit together, or neither does.
async fn debit(pool: &SqlitePool, outbox: &Outbox<SqliteStore>, transfer: &Transfer) -> Result<()> {
    let mut transaction = pool.begin_with("BEGIN IMMEDIATE").await?;
    books::post(&mut transaction, transfer.number, &transfer.payer, -transfer.cents).await?;
    outbox.enqueue(&mut transaction, transfer).await?;
    Ok(transaction.commit().await?)
}

/// It need not look for repeats: the inbox commits its work once for each message.
async fn credit(on: &mut SqliteConnection, transfer: Received<Transfer>) -> Result<(), Failure> {
    Ok(books::post(on, transfer.number, &transfer.payee, transfer.cents).await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let beside_the_program = std::env::current_exe()?.with_extension("db");
    run(&std::env::args_os().nth(1).map_or(beside_the_program, PathBuf::from)).await
}

async fn run(file: &Path) -> Result<()> {
    println!("the bank is in {}", file.display());
    let connect = SqliteConnectOptions::new().filename(file);
    let store = SqliteStore::new(connect.clone(), &Options::default())?;
    store.migrate().await?;
    let pool = SqlitePool::connect_with(connect).await?;
    let outbox = Outbox::new(store.clone());

    // A killed run keeps its messages until its lease ends, after 10 s by default.
    let mut settings = Settings::default();
    (settings.lease, settings.store_timeout) = (Duration::from_secs(3), Duration::from_secs(2));
    let broker = Arc::new(Handoff::new(&[("bank", Transfer::TOPIC)]));
    let relay = outbox.relay(broker.clone()).with_settings(settings.clone());
    let inbox = Inbox::new(store.clone()).with_broker(broker).with_settings(settings);
    let inbox = inbox.handle("bank", Handler::new(credit));

    let (working, done) = watch::channel(());
    let work = async {
        let _working = working;
        for transfer in books::transfers_to_debit(&pool).await? {
            debit(&pool, &outbox, &transfer).await?;
            let Transfer { number, payer, payee, cents } = transfer;
            println!("transfer {number}: {payer} sends {cents} cents to {payee}");
            tokio::time::sleep(PACE).await;
        }
        while let Counts { pending: 1.., .. } | Counts { parked: 1.., dead: 0, .. } =
            store.counts().await?
        {
            tokio::time::sleep(PACE).await;
        }
        anyhow::Ok(())
    };
    let until_done = || {
        let mut done = done.clone();
        async move { done.changed().await }
    };
    tokio::try_join!(work, async { Ok(relay.run(until_done()).await?) }, async {
        Ok(inbox.run(until_done()).await?)
    },)?;
    books::audit(&pool).await
}
