//! One of the store's own connections: opening it, and starting a transaction on it.

use std::time::Duration;

use sqlx::{AssertSqlSafe, ConnectOptions as _, Connection};

use super::dialect::{ConnectOptions, Purpose};
use super::{Dialect, Result};
use crate::store::{StoreError, StoreErrorKind};

const CONNECT_TRIES_MAX: u32 = 5;

pub struct Link<DB: Dialect> {
    pub connection: DB::Connection,
    /// It has the store's settings for good, so a lone statement needs no transaction to set them.
    is_tuned: bool,
}

impl<DB: Dialect> Link<DB> {
    pub async fn open(options: &ConnectOptions<DB>, purpose: Purpose) -> Result<Self> {
        let tuned = match purpose {
            Purpose::Handler | Purpose::Heartbeat => None,
            _ => DB::connect_tuned(options).await.map_err(cannot_connect)?,
        };
        Ok(match tuned {
            Some(connection) => Self { connection, is_tuned: true },
            None => Self { connection: connect::<DB>(options).await?, is_tuned: false },
        })
    }

    /// Returns whether the purpose needed a transaction.
    pub async fn begin(&mut self, purpose: Purpose, idle_max: Duration) -> Result<bool> {
        if self.is_tuned && matches!(purpose, Purpose::Read | Purpose::Remove) {
            return Ok(false);
        }
        let Some(script) = DB::begin(purpose, idle_max) else { return Ok(false) };
        // sqlx must count a handler's connection as inside a transaction, or the handler's own
        // `begin` and `commit` would end ours instead of using a savepoint. It is told once, and
        // never of the ends: such a connection serves nothing but handlers.
        if purpose == Purpose::Handler && !self.connection.is_in_transaction() {
            std::mem::forget(self.connection.begin_with(AssertSqlSafe(script)).await?);
        } else {
            DB::run(&mut self.connection, script).await?;
        }
        Ok(true)
    }
}

pub async fn connect<DB: Dialect>(options: &ConnectOptions<DB>) -> Result<DB::Connection> {
    let mut tries = 1;
    let mut connection = loop {
        let error = match options.connect().await {
            Ok(connection) => break connection,
            Err(error) => StoreError::from(error),
        };
        match error.kind() {
            // Of two that switch a SQLite file to WAL together, one fails without waiting.
            StoreErrorKind::Conflict if tries < CONNECT_TRIES_MAX => {
                #[expect(clippy::disallowed_methods, reason = "the other runs in real time")]
                tokio::time::sleep(Duration::from_millis(20) * tries).await;
                tries += 1;
            }
            // A missing file is as good as missing tables. Anything else may be over in a moment.
            StoreErrorKind::Schema if DB::HAS_ONE_WRITER => return Err(error),
            _ => return Err(cannot_connect(error)),
        }
    };
    if let Some(script) = DB::ON_CONNECT {
        DB::run(&mut connection, script.into()).await?;
    }
    Ok(connection)
}

fn cannot_connect(error: impl Into<StoreError>) -> StoreError {
    StoreError::new(StoreErrorKind::Unavailable, format!("cannot connect: {}", error.into()))
}
