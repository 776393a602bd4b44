//! One transaction on one of the store's own connections. Dropping it closes the connection.

use std::time::Duration;

use sqlx::{AssertSqlSafe, ConnectOptions as _, Connection};

use super::decode::Record;
use super::dialect::{ConnectOptions, Purpose, Request};
use super::pool::Slot;
use super::statement::{Names, Statement, sql};
use super::turnstile::Turn;
use super::{Dialect, Result, SqlStore};
use crate::store::{StoreError, StoreErrorKind};

/// A statement with more parameters has a long list, and so a text that will seldom recur.
const RECURRING_PARAMETERS_MAX: usize = 100;
const CONNECT_TRIES_MAX: u32 = 5;

pub struct Session<DB: Dialect> {
    pub connection: DB::Connection,
    pub store: SqlStore<DB>,
    in_transaction: bool,
    slot: Slot<DB::Connection>,
    _turn: Option<Turn>,
}

impl<DB: Dialect> SqlStore<DB> {
    pub(super) async fn session(&self, purpose: Purpose) -> Result<Session<DB>> {
        self.session_within(purpose, self.idle_max()).await
    }

    pub(super) async fn session_within(
        &self,
        purpose: Purpose,
        idle_max: Duration,
    ) -> Result<Session<DB>> {
        let shared = &*self.shared;
        let turn = async || match DB::HAS_ONE_WRITER {
            true => Some(shared.turnstile.enter().await),
            false => None,
        };
        let (slot, _turn) = match purpose {
            Purpose::Read | Purpose::Snapshot | Purpose::Inspect => {
                (shared.relaying.slot().await, None)
            }
            // The turn first, so that waiting writers leave the connections to readers.
            Purpose::Write | Purpose::Remove => {
                let turn = turn().await;
                (shared.relaying.slot().await, turn)
            }
            Purpose::Heartbeat => (shared.heartbeats.slot().await, turn().await),
            Purpose::Handler => (shared.handlers.slot().await, turn().await),
        };

        let script = DB::begin(purpose, idle_max);
        let in_transaction = script.is_some();
        let mut idle = slot.take_idle();
        loop {
            let is_reused = idle.is_some();
            let mut connection = match idle.take() {
                Some(connection) => connection,
                None => connect::<DB>(&shared.connect).await?,
            };
            match begin::<DB>(&mut connection, purpose, script.clone()).await {
                // The server closed it while it was idle. Nothing has happened yet.
                Err(error) if is_reused && error.kind() == StoreErrorKind::Unavailable => {}
                Err(error) => return Err(error),
                Ok(()) => {
                    let store = self.clone();
                    return Ok(Session { connection, store, in_transaction, slot, _turn });
                }
            }
        }
    }

    /// Runs one query on its own.
    pub(super) async fn query(
        &self,
        purpose: Purpose,
        statement: Statement<'_>,
    ) -> Result<Vec<Record<DB>>> {
        let mut session = self.session(purpose).await?;
        let records = session.fetch(statement).await?;
        session.commit().await?;
        Ok(records)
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
            _ => {
                let cause = format!("cannot connect: {error}");
                return Err(StoreError::new(StoreErrorKind::Unavailable, cause));
            }
        }
    };
    if let Some(script) = DB::ON_CONNECT {
        DB::run(&mut connection, script.into()).await?;
    }
    Ok(connection)
}

async fn begin<DB: Dialect>(
    connection: &mut DB::Connection,
    purpose: Purpose,
    script: Option<String>,
) -> Result<()> {
    match script {
        // sqlx must count a handler's connection as inside a transaction, or the handler's own
        // `begin` and `commit` would end ours instead of using a savepoint. It is told once, and
        // never of the ends: such a connection serves nothing but handlers.
        Some(script) if purpose == Purpose::Handler && !connection.is_in_transaction() => {
            std::mem::forget(connection.begin_with(AssertSqlSafe(script)).await?);
        }
        Some(script) => DB::run(connection, script).await?,
        None => {}
    }
    Ok(())
}

pub fn request<DB: Dialect>(statement: Statement, names: &Names) -> sqlx::Result<Request<DB>> {
    let (text, values) = statement.render::<DB>(names);
    let mut arguments = DB::Arguments::default();
    for value in &values {
        DB::bind(&mut arguments, value).map_err(sqlx::Error::Encode)?;
    }
    Ok(Request { text, arguments, recurs: values.len() <= RECURRING_PARAMETERS_MAX })
}

impl<DB: Dialect> Session<DB> {
    pub async fn fetch(&mut self, statement: Statement<'_>) -> Result<Vec<Record<DB>>> {
        let request = request(statement, &self.store.shared.names)?;
        Ok(DB::fetch(&mut self.connection, request).await?.into_iter().map(Record).collect())
    }

    /// Returns how many rows it changed.
    pub async fn execute(&mut self, statement: Statement<'_>) -> Result<u64> {
        let request = request(statement, &self.store.shared.names)?;
        Ok(DB::execute(&mut self.connection, request).await?)
    }

    /// Runs statements that have no parameters, in one round trip.
    pub async fn run(&mut self, script: Statement<'_>) -> Result<()> {
        let script = self.store.text(script);
        Ok(DB::run(&mut self.connection, script).await?)
    }

    pub async fn commit(self) -> Result<()> {
        self.end("{commit}").await
    }

    pub async fn rollback(self) -> Result<()> {
        self.end("{rollback}").await
    }

    async fn end(mut self, script: &'static str) -> Result<()> {
        if self.in_transaction {
            self.run(sql(script)).await?;
        }
        self.slot.hand_back(self.connection);
        Ok(())
    }
}
