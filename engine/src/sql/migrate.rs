//! Creating the tables, and checking that they are the ones that this code knows.

use sqlx::Connection;

use super::decode::number;
use super::dialect::Purpose;
use super::link::connect;

use super::statement::{Statement, sql};
use super::{Dialect, Result, SqlStore};
use crate::store::{StoreError, StoreErrorKind};

/// The version of the tables that this code reads and writes.
pub const SCHEMA_VERSION: u32 = 1;

const CREATE_SCHEMA: &str = "CREATE SCHEMA IF NOT EXISTS {schema};\n\n";
const CREATE_VERSIONS: &str =
    "CREATE TABLE IF NOT EXISTS {migrations} (version INTEGER NOT NULL PRIMARY KEY);\n\n";
const VERSION: &str = "SELECT coalesce(max(version), 0) FROM {migrations}";

/// One column that is each table's own, so that a stranger by the same name does not pass, and any
/// function that the store calls.
const PROBE: &str = "SELECT o.lane, p.line, l.epoch, r.topics, i.stamped_at, h.purged_up_to,
    s.consumers, a.broker_offset {routines} FROM {outbox} o, {parked} p, {lanes} l, {relays} r,
    {inbox} i, {horizons} h, {scheduled} s, {archive} a WHERE 1 = 0";

/// What a migration did. The versions are equal if it had nothing to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Migrated {
    /// The version that it found; 0 if there were no tables.
    pub from: u32,
    /// The version that it left.
    pub to: u32,
}

impl<DB: Dialect> SqlStore<DB> {
    /// Creates or upgrades the tables, and on SQLite the file. Nothing else runs DDL.
    ///
    /// Any number of processes may call it at once, and again after it was cut short.
    pub async fn migrate(&self) -> Result<Migrated> {
        if verify(self).await.is_ok() {
            return Ok(Migrated { from: SCHEMA_VERSION, to: SCHEMA_VERSION });
        }
        // Its own connection, whose end releases MySQL's lock.
        let mut connection = connect::<DB>(&DB::creating(self.shared.connect.clone())).await?;
        let on = &mut connection;
        DB::run(on, self.text(sql("{begin_migration}"))).await?;
        // IF NOT EXISTS would still need the right to create one.
        if let Some(schema) = self.shared.schema.as_deref() {
            let count =
                sql("SELECT count(*) FROM information_schema.schemata WHERE schema_name = :name");
            if self.number_on(on, count.bind("name", schema)).await? == 0 {
                DB::run(on, self.text(sql(CREATE_SCHEMA))).await?;
            }
        }
        DB::run(on, self.text(sql(CREATE_VERSIONS))).await?;
        let from = self.number_on(on, sql(VERSION)).await?;
        for script in self.scripts().skip(from as usize) {
            DB::run(on, script).await?;
        }
        DB::run(on, self.text(sql("{commit}"))).await?;
        connection.close().await?;
        verify(self).await.map(|()| Migrated { from, to: SCHEMA_VERSION })
    }

    /// The SQL that [`migrate`](Self::migrate) runs on an empty database, for your own migration
    /// tool. It needs no server.
    pub fn migration_script(&self) -> String {
        let schema = self.shared.schema.as_ref().map(|_| CREATE_SCHEMA);
        let start = schema.into_iter().chain([CREATE_VERSIONS]).map(|part| self.text(sql(part)));
        start.chain(self.scripts()).collect()
    }

    fn scripts(&self) -> impl Iterator<Item = String> {
        DB::MIGRATIONS.iter().zip(1..).map(|(script, version): (_, u32)| {
            let record =
                format!("INSERT INTO {{migrations}} (version) VALUES ({version}) {{or_keep}}");
            self.text(sql(format!("{script}\n{record};\n")).piece("any_column", "version"))
        })
    }

    async fn number_on(
        &self,
        connection: &mut DB::Connection,
        query: Statement<'_>,
    ) -> Result<u32> {
        number(&self.fetch_on(connection, &query).await?)
    }
}

pub async fn verify<DB: Dialect>(store: &SqlStore<DB>) -> Result<()> {
    let wrong = |problem: String| {
        let tables = store.text(sql("{outbox}"));
        StoreError::new(
            StoreErrorKind::Schema,
            format!("{tables} and the tables beside it {problem}"),
        )
    };
    let query = async |template, problem| {
        store.query(Purpose::Inspect, sql(template)).await.map_err(|error| match error.kind() {
            StoreErrorKind::Schema => wrong(format!("{problem} ({error})")),
            _ => error,
        })
    };
    match number(&query(VERSION, "are missing; run `stormbox migrate`").await?)? {
        SCHEMA_VERSION => query(PROBE, "are incomplete, or have been altered").await.map(drop),
        older @ ..SCHEMA_VERSION => Err(wrong(format!(
            "are at version {older}, and this Stormbox needs {SCHEMA_VERSION}; \
            run `stormbox migrate`"
        ))),
        newer => Err(wrong(format!(
            "are at version {newer}, newer than this Stormbox's {SCHEMA_VERSION}; upgrade Stormbox"
        ))),
    }
}
