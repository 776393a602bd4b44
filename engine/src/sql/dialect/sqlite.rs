//! SQLite. It has one writer at a time, so no row needs a lock.

use std::time::Duration;

use sqlx::Sqlite;
use sqlx::error::DatabaseError;
use sqlx::sqlite::{SqliteConnectOptions, SqliteError, SqliteJournalMode};

use super::{Purpose, Syntax};
use crate::sql::{ConfigError, Options};
use crate::store::StoreErrorKind;

driver!(Sqlite);

impl Syntax for Sqlite {
    const PIECES: &[(&str, &str)] = &[
        ("now", "(CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000)"),
        (
            "line",
            "CASE WHEN r.message_key IS NOT NULL
                THEN hex(r.consumer) || ' ' || hex(r.topic) || ' ' || hex(r.message_key) END",
        ),
        ("own_line", "CAST(r.sequence AS TEXT)"),
        ("each", "json_each(:list) j"),
        ("named", "json_each(:named) j CROSS JOIN {table} r"),
        // A plus sign keeps the planner from using that column's index.
        (
            "is_named",
            "r.sequence = j.value ->> 1 AND +r.consumer = :consumer AND +r.topic = :topic
                AND r.lane = j.value ->> 0 AND r.id = j.value ->> 2",
        ),
        ("given_0", "(j.value ->> 3)"),
        ("given_1", "(j.value ->> 4)"),
        ("given_2", "(j.value ->> 5)"),
        ("given_text", "(j.value ->> 6)"),
        (
            "delete_named",
            "DELETE FROM {table}
            WHERE sequence IN (SELECT r.sequence FROM {named} WHERE {is_named})",
        ),
        (
            "update_named",
            "UPDATE {table} AS r SET {changes} FROM json_each(:named) j WHERE {is_named}",
        ),
        ("then_join", "CROSS JOIN"),
        ("by_lane", "INDEXED BY {prefix}outbox_by_lane"),
        ("by_line", "INDEXED BY {prefix}parked_by_line"),
        ("by_due", "INDEXED BY {prefix}parked_by_due"),
        ("lock_shared", ""),
        ("lock", ""),
        ("lock_or_skip", ""),
        ("commit", "COMMIT"),
        ("rollback", "ROLLBACK"),
        ("end_handler", "RELEASE SAVEPOINT stormbox_handler"),
        ("begin_migration", "BEGIN IMMEDIATE"),
    ];
    const MIGRATIONS: &[&str] = &[include_str!("../migrations/sqlite/1.sql")];
    const HAS_ONE_WRITER: bool = true;
    const PACKED: Option<&str> = Some(
        "SELECT min(r.payload IS NOT NULL),
            unhex(group_concat(printf('%016x', r.sequence), '')),
            unhex(group_concat(printf('%016x', r.enqueued_at), '')),
            unhex(group_concat(r.id, ''), '-'), unhex(group_concat(printf('%016x', r.lengths), '')),
            group_concat(r.message_key, '') FILTER (WHERE r.payload IS NOT NULL),
            group_concat(r.kind, '') FILTER (WHERE r.payload IS NOT NULL),
            group_concat(r.headers, '') FILTER (WHERE r.payload IS NOT NULL),
            CAST(group_concat(r.payload, '') AS BLOB),
            json_group_array(DISTINCT CAST(r.message_key AS TEXT)) FILTER (WHERE r.held = 1)
        FROM (
            SELECT r.sequence, r.enqueued_at, r.id, {lengths} AS lengths, r.message_key, r.kind,
                r.headers, CASE WHEN {is_small} THEN r.payload END AS payload, {held} AS held
            FROM {outbox} r {by_lane} WHERE {of_topic} AND r.lane = :lane AND {stays}
            ORDER BY r.sequence LIMIT :rows
        ) r",
    );
    // Each lane's delete rewrites the same pages, which a later checkpoint then copies only once.
    const ON_CONNECT: Option<&str> = Some("PRAGMA wal_autocheckpoint = 16000");
    const TEXT_PARAMETER: &str = "CAST(? AS TEXT)";

    fn adapt(
        connect: SqliteConnectOptions,
        options: &Options,
    ) -> Result<SqliteConnectOptions, ConfigError> {
        if options.schema.is_some() {
            let rule = "left out on SQLite; use `table_prefix`";
            return Err(ConfigError::Option { name: "schema", rule });
        }
        let file = connect.get_filename().to_string_lossy();
        if file.is_empty() || file.starts_with("file:sqlx-in-memory") {
            return Err(ConfigError::Url("it must name a file, as in sqlite://outbox.db".into()));
        }
        // Without a write-ahead log, each poll would block the application's commits.
        Ok(connect.journal_mode(SqliteJournalMode::Wal))
    }

    fn creating(connect: SqliteConnectOptions) -> SqliteConnectOptions {
        connect.create_if_missing(true)
    }

    /// A writer takes the lock at once: one that has read first fails instead of waiting for it.
    fn begin(purpose: Purpose, _: Duration) -> Option<String> {
        let script = match purpose {
            Purpose::Read | Purpose::Inspect => return None,
            Purpose::Snapshot => "BEGIN",
            Purpose::Write | Purpose::Heartbeat => "PRAGMA synchronous = FULL; BEGIN IMMEDIATE",
            Purpose::Remove => "PRAGMA synchronous = NORMAL; BEGIN IMMEDIATE",
            Purpose::Handler => {
                "PRAGMA synchronous = FULL; BEGIN IMMEDIATE; SAVEPOINT stormbox_handler"
            }
        };
        Some(script.into())
    }

    bind_scalars!();
}

pub fn classify(error: &SqliteError) -> StoreErrorKind {
    let is_missing = |what| error.message().starts_with(what);
    match error.code().and_then(|code| code.parse::<u32>().ok()).unwrap_or_default() {
        // Busy, locked.
        code if matches!(code & 0xff, 5 | 6) => StoreErrorKind::Conflict,
        // The file is missing, or is not a database.
        14 | 26 => StoreErrorKind::Schema,
        // These share the general code, and SQLite's texts are never translated.
        1 if ["no such table", "no such column", "no such index"].into_iter().any(is_missing) => {
            StoreErrorKind::Schema
        }
        // Permissions, memory, a read-only file, an interrupt, the disk, corruption, locking.
        code if matches!(code & 0xff, 3 | 7..=11 | 13..=15) => StoreErrorKind::Unavailable,
        _ => StoreErrorKind::Refused,
    }
}
