//! A database with transactions and row locks.
//!
//! Sequences are drawn at insert and rows appear at commit, so the two orders differ. A statement
//! sees one snapshot. A writer waits for locks, and a cycle of waiters loses a victim. A request
//! runs whether or not its sender still waits for it.

mod client;
mod locks;
mod operator;
mod scheduled;
mod shop;
mod statements;
mod tables;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use stormbox::Timestamp;
use stormbox::store::{StoreError, StoreErrorKind};
use stormbox_scenarios::history::What;
use stormbox_scenarios::{Name, Server};

pub use self::client::DatabaseClient;
use self::locks::{Locks, Mode, Resource};
use self::tables::Tables;
use crate::runtime::Runtime;
use crate::world::clock::START_MICROS;
use crate::world::network::Port;

type TransactionId = u64;
type Write = Box<dyn FnOnce(&mut Tables) + Send>;

/// Why a statement did not finish.
enum Halt {
    /// It needs a lock that these hold. It has changed nothing, and will be run again.
    Wait(Vec<TransactionId>),
    Fail(StoreErrorKind, &'static str),
}

type Step<T> = Result<T, Halt>;

impl From<Halt> for StoreError {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Wait(_) => Self::new(StoreErrorKind::Conflict, "lock timeout"),
            Halt::Fail(kind, cause) => Self::new(kind, cause),
        }
    }
}

struct Transaction {
    client: Port,
    writes: Vec<Write>,
    savepoint: usize,
    /// The rows that it has added or deleted, each with the place of that among its writes.
    own_rows: Vec<(usize, Resource, bool)>,
    idle_max: Duration,
    last_heard: Duration,
    /// A statement failed, so all that is left is to roll back.
    is_aborted: bool,
}

pub(crate) struct Database {
    pub tables: Tables,
    /// How far its clock is off, in microseconds.
    pub step: i64,
    runtime: Arc<dyn Runtime>,
    /// How long the engine's own transactions may stay idle.
    idle_max: Duration,
    outages: i32,
    transactions: BTreeMap<TransactionId, Transaction>,
    transaction_ids: TransactionId,
    locks: Locks,
}

impl Database {
    pub fn new(runtime: Arc<dyn Runtime>, idle_max: Duration) -> Self {
        let (tables, transactions, locks) = Default::default();
        Self {
            tables,
            step: 0,
            runtime,
            idle_max,
            outages: 0,
            transactions,
            transaction_ids: 0,
            locks,
        }
    }

    pub fn add_outages(&mut self, outages: i32) {
        self.outages += outages;
        if outages > 0 {
            self.transactions.clear();
            self.locks = Locks::default();
        }
    }

    pub fn is_drained(&mut self) -> bool {
        self.end_abandoned();
        self.transactions.is_empty() && self.remaining().next().is_none()
    }

    pub fn remaining(&self) -> impl Iterator<Item = What> {
        let queued = self.tables.messages().map(|(topic, it)| (it.id, topic.consumer.as_ref()));
        let scheduled = self.tables.scheduled.keys().map(|&id| (id, None));
        queued.chain(scheduled).map(|(id, consumer)| What::Remaining {
            id: id.into(),
            consumer: consumer.map(Name::new),
        })
    }

    pub fn archived(&self) -> impl Iterator<Item = What> {
        self.tables.archive.values().map(|(copy, _)| What::archived(copy, self.now()))
    }

    pub fn ids_older_than(&self, age: Duration) -> u64 {
        let horizon = self.time_in(-micros(age));
        let stamps = self.tables.inboxes.values().flat_map(|inbox| inbox.ids.values());
        stamps.filter(|&&stamp| stamp < horizon).count() as u64
    }

    /// Its clock's time of day, this many microseconds from now.
    fn time_in(&self, offset: i64) -> Timestamp {
        Timestamp(START_MICROS + micros(self.runtime.now()) + self.step + offset)
    }

    fn now(&self) -> Timestamp {
        self.time_in(0)
    }

    /// Runs one statement, in `transaction` or else on its own.
    fn execute<T>(
        &mut self,
        transaction: Option<TransactionId>,
        statement: impl FnOnce(&mut Self) -> Step<T>,
    ) -> Step<T> {
        if self.outages > 0 {
            return Err(Halt::Fail(StoreErrorKind::Unavailable, "connection refused"));
        }
        self.end_abandoned();
        let result = statement(self);
        let Some(id) = transaction else { return result };
        let waits_for =
            if let Err(Halt::Wait(holders)) = &result { holders.clone() } else { Vec::new() };
        if self.locks.would_deadlock(id, waits_for) {
            self.abort(id);
            return Err(Halt::Fail(StoreErrorKind::Conflict, "deadlock"));
        }
        result
    }

    fn begin(&mut self, id: TransactionId, client: &Port, idle_max: Duration) {
        let last_heard = self.runtime.now();
        self.transactions.entry(id).or_insert_with(|| Transaction {
            client: client.clone(),
            writes: Vec::new(),
            savepoint: 0,
            own_rows: Vec::new(),
            idle_max,
            last_heard,
            is_aborted: false,
        });
    }

    /// The transaction, if it can take another statement.
    fn open(&mut self, id: TransactionId) -> Step<&mut Transaction> {
        let now = self.runtime.now();
        match self.transactions.get_mut(&id) {
            None => Err(Halt::Fail(StoreErrorKind::Unavailable, "the session was ended")),
            Some(it) if it.is_aborted => {
                Err(Halt::Fail(StoreErrorKind::Refused, "the transaction is aborted"))
            }
            Some(transaction) => {
                transaction.last_heard = now;
                Ok(transaction)
            }
        }
    }

    fn lock(&mut self, id: TransactionId, resource: Resource, mode: Mode) -> Step<()> {
        self.open(id)?;
        self.locks.take(id, resource, mode)
    }

    fn write(
        &mut self,
        id: TransactionId,
        write: impl FnOnce(&mut Tables) + Send + 'static,
    ) -> Step<()> {
        self.open(id)?.writes.push(Box::new(write));
        Ok(())
    }

    /// Whether the transaction's own writes have left `row` there, if they have touched it.
    fn own_view(&mut self, id: TransactionId, row: &Resource) -> Step<Option<bool>> {
        let own_rows = &self.open(id)?.own_rows;
        Ok(own_rows.iter().rfind(|(_, it, _)| it == row).map(|&(.., is_there)| is_there))
    }

    /// Notes that the transaction's next write adds or deletes `row`.
    fn touch(&mut self, id: TransactionId, row: Resource, is_there: bool) -> Step<()> {
        let Transaction { own_rows, writes, .. } = self.open(id)?;
        own_rows.push((writes.len(), row, is_there));
        Ok(())
    }

    fn roll_back_to_savepoint(&mut self, id: TransactionId) -> Step<()> {
        let Transaction { own_rows, writes, savepoint, .. } = self.open(id)?;
        writes.truncate(*savepoint);
        own_rows.retain(|(place, ..)| place < savepoint);
        Ok(())
    }

    fn commit(&mut self, id: TransactionId) -> Step<()> {
        let writes = self.open(id).map(|transaction| std::mem::take(&mut transaction.writes));
        self.end(id);
        for write in writes? {
            self.tables.flush();
            write(&mut self.tables);
        }
        Ok(())
    }

    fn abort(&mut self, id: TransactionId) {
        self.transactions.entry(id).and_modify(|transaction| transaction.is_aborted = true);
        self.locks.release(id);
    }

    /// Returns whether it was still open.
    fn end(&mut self, id: TransactionId) -> bool {
        self.locks.release(id);
        self.transactions.remove(&id).is_some()
    }

    /// A dead process's sockets are reset, but only a timeout finds one behind a partition.
    fn end_abandoned(&mut self) {
        // A commit that was on its way is ahead of the reset.
        const IN_FLIGHT_MAX: Duration = Duration::from_millis(50);
        let now = self.runtime.now();
        let is_abandoned = |_: &_, it: &mut Transaction| {
            let is_reset = it.client.gate.is_dead() && it.client.is_heard_by(Server::Database);
            now - it.last_heard > if is_reset { IN_FLIGHT_MAX } else { it.idle_max }
        };
        for (id, _) in self.transactions.extract_if(.., is_abandoned) {
            self.locks.release(id);
        }
    }
}

fn micros(duration: Duration) -> i64 {
    duration.as_micros().min(1 << 60) as i64
}
