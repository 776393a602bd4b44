//! One transaction on one of the store's own connections. Dropping it closes the connection.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};

use super::decode::Record;
use super::dialect::{Purpose, Request};
use super::link::Link;
use super::pool::Slot;
use super::statement::{Names, Statement, sql};
use super::turnstile::Turn;
use super::{Dialect, Result, SqlStore};
use crate::store::{StoreError, StoreErrorKind};

/// A statement with more parameters has a long list, and so a text that will seldom recur.
const RECURRING_PARAMETERS_MAX: usize = 100;

pub struct Session<DB: Dialect> {
    pub link: Link<DB>,
    pub store: SqlStore<DB>,
    purpose: Purpose,
    idle_max: Duration,
    in_transaction: bool,
    /// The connection was idle, and has not answered since.
    may_be_closed: bool,
    slot: Slot<Link<DB>>,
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

        let (link, may_be_closed) = match slot.take_idle() {
            Some(link) => (link, true),
            None => (Link::open(&shared.connect, purpose).await?, false),
        };
        let (store, in_transaction) = (self.clone(), false);
        let mut session =
            Session { link, store, purpose, idle_max, in_transaction, may_be_closed, slot, _turn };
        match session.link.begin(purpose, idle_max).await {
            Ok(true) => (session.in_transaction, session.may_be_closed) = (true, false),
            Ok(false) => {}
            Err(error) => session.start_again_after(error).await?,
        }
        Ok(session)
    }

    /// Runs a query on a connection that is not a session's.
    pub(super) async fn fetch_on(
        &self,
        connection: &mut DB::Connection,
        query: &Statement<'_>,
    ) -> sqlx::Result<Vec<Record<DB>>> {
        DB::fetch(connection, request(query, &self.shared.names)?)
            .map_ok(Record)
            .try_collect()
            .await
    }

    /// The same for a write. Returns how many rows it changed.
    pub(super) async fn execute_on(
        &self,
        connection: &mut DB::Connection,
        write: &Statement<'_>,
    ) -> sqlx::Result<u64> {
        DB::execute(connection, request(write, &self.shared.names)?).await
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

pub fn request<DB: Dialect>(statement: &Statement, names: &Names) -> sqlx::Result<Request<DB>> {
    let (text, values) = statement.render::<DB>(names);
    let mut arguments = DB::Arguments::default();
    for value in &values {
        DB::bind(&mut arguments, value).map_err(sqlx::Error::Encode)?;
    }
    Ok(Request { text, arguments, recurs: values.len() <= RECURRING_PARAMETERS_MAX })
}

impl<DB: Dialect> Session<DB> {
    /// Reconnects if `error` may only mean that the server closed the connection while it was idle.
    /// All that can have been sent is a transaction's start, or a statement that is safe to repeat.
    async fn start_again_after(&mut self, error: StoreError) -> Result<()> {
        if !std::mem::take(&mut self.may_be_closed) || error.kind() != StoreErrorKind::Unavailable {
            return Err(error);
        }
        self.link = Link::open(&self.store.shared.connect, self.purpose).await?;
        self.in_transaction = self.link.begin(self.purpose, self.idle_max).await?;
        Ok(())
    }

    pub async fn fetch(&mut self, statement: Statement<'_>) -> Result<Vec<Record<DB>>> {
        self.fetch_as(statement, Ok).await
    }

    /// Decodes each row as it arrives, while it is still in the processor's cache.
    pub async fn fetch_as<T>(
        &mut self,
        statement: Statement<'_>,
        decode: impl Fn(Record<DB>) -> Result<T>,
    ) -> Result<Vec<T>> {
        loop {
            let request = request(&statement, &self.store.shared.names)?;
            let (mut rows, mut decoded) =
                (DB::fetch(&mut self.link.connection, request), Vec::new());
            let error = loop {
                match rows.next().await {
                    Some(Ok(row)) => decoded.push(decode(Record(row))?),
                    Some(Err(error)) => break error,
                    None => {
                        self.may_be_closed = false;
                        return Ok(decoded);
                    }
                }
            };
            drop(rows);
            self.start_again_after(error.into()).await?;
        }
    }

    /// Returns how many rows it changed.
    pub async fn execute(&mut self, statement: Statement<'_>) -> Result<u64> {
        Ok(self.store.execute_on(&mut self.link.connection, &statement).await?)
    }

    /// Runs statements that have no parameters, in one round trip.
    pub async fn run(&mut self, script: Statement<'_>) -> Result<()> {
        let script = self.store.text(script);
        Ok(DB::run(&mut self.link.connection, script).await?)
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
        self.hand_back();
        Ok(())
    }

    /// Keeps the connection, whose transaction has ended.
    pub fn hand_back(self) {
        self.slot.hand_back(self.link);
    }
}
