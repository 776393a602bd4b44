//! MySQL and MariaDB.

mod lookups;

use std::time::Duration;

use sqlx::MySql;
use sqlx::mysql::MySqlDatabaseError;

use super::{Purpose, Syntax};
use crate::store::StoreErrorKind;

driver!(MySql);

impl Syntax for MySql {
    const PIECES: &[(&str, &str)] = &[
        ("now", "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))"),
        (
            "line",
            "CAST(SHA2(CONCAT(HEX(r.consumer), ' ', HEX(r.topic), SHA2(r.message_key, 256)), 256)
                AS BINARY)",
        ),
        ("own_line", "CAST(r.sequence AS BINARY)"),
        // Stored, since a length can only be had by reading the value.
        ("size", "r.size"),
        ("is_dead", "r.state = 2"),
        ("is_not_waiting", "r.state IN (0, 2)"),
        ("may_be_due", "r.state = 0"),
        // The index gives this order, but asking for it in a subquery makes the server sort.
        ("in_due_order", ""),
        ("each", "JSON_TABLE(:list, '$[*]' COLUMNS (value VARBINARY(512) PATH '$')) j"),
        // One lookup of the primary key for each row. A scan, which `IN` becomes on a small table,
        // would wait for the locks of producers' open transactions.
        (
            "named",
            "JSON_TABLE(:named, '$[*]' COLUMNS (
                at_lane INT PATH '$[0]',
                at_sequence BIGINT PATH '$[1]',
                with_id CHAR(36) CHARACTER SET ascii PATH '$[2]'
                {given_columns}
            )) j STRAIGHT_JOIN {table} r {by_primary}",
        ),
        (
            "given_columns",
            ", given_0 BIGINT PATH '$[3]', given_1 BIGINT PATH '$[4]',
            given_2 BIGINT PATH '$[5]', given_text TEXT CHARACTER SET utf8mb4 PATH '$[6]'",
        ),
        (
            "is_named",
            "{of_topic} AND r.lane = j.at_lane AND r.sequence = j.at_sequence AND r.id = j.with_id",
        ),
        ("given_0", "j.given_0"),
        ("given_1", "j.given_1"),
        ("given_2", "j.given_2"),
        ("given_text", "j.given_text"),
        ("delete_named", "DELETE r FROM {named} WHERE {is_named}"),
        ("update_named", "UPDATE {named} SET {changes} WHERE {is_named}"),
        ("with_ids", lookups::WITH_IDS),
        ("has_id", "r.id = j.id"),
        ("with_due_rows", lookups::WITH_DUE_ROWS),
        ("delete_r", "DELETE r"),
        ("then_join", "STRAIGHT_JOIN"),
        ("or_keep", "ON DUPLICATE KEY UPDATE {any_column} = {any_column}"),
        ("or_update_relay", "ON DUPLICATE KEY UPDATE"),
        ("by_primary", "FORCE INDEX (PRIMARY)"),
        ("by_lane", "FORCE INDEX (PRIMARY)"),
        ("by_line", "FORCE INDEX (by_line)"),
        ("by_due", "FORCE INDEX (by_due)"),
        ("by_time", "FORCE INDEX (by_time)"),
        ("lock_shared", "LOCK IN SHARE MODE"),
        ("commit", "COMMIT; SET SESSION wait_timeout = DEFAULT"),
        ("rollback", "ROLLBACK; SET SESSION wait_timeout = DEFAULT"),
        (
            "end_handler",
            "RELEASE SAVEPOINT stormbox_handler; SET SESSION wait_timeout = {idle_seconds}",
        ),
        // DDL commits by itself, so each script must be safe to run again.
        ("begin_migration", "DO GET_LOCK('stormbox migration', 3600)"),
    ];
    const MIGRATIONS: &[&str] = &[include_str!("../migrations/mysql/1.sql")];
    const HAS_RETURNING: bool = false;
    const QUOTE: char = '`';
    // Half of the smallest `max_allowed_packet`, which leaves room for the key and the headers.
    const PART_BYTES: Option<usize> = Some(8 * 1024 * 1024);
    // Under REPEATABLE READ the store's locks would cover gaps, and so block producers' inserts.
    const ON_CONNECT: Option<&str> = Some(
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SET SESSION autocommit = 1, innodb_lock_wait_timeout = 10, lock_wait_timeout = 60",
    );

    fn begin(purpose: Purpose, idle_max: Duration) -> Option<String> {
        // MySQL has no limit for idle transactions, only this one for idle connections.
        let seconds = idle_max.as_millis().div_ceil(1000).clamp(1, 2_147_483);
        let limit = format!("SET SESSION wait_timeout = {seconds}");
        match purpose {
            Purpose::Read | Purpose::Inspect => None,
            Purpose::Snapshot => Some(format!(
                "{limit}; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
                START TRANSACTION READ ONLY"
            )),
            // A deadlock ends the transaction. What a handler does after it must not autocommit.
            Purpose::Handler => {
                Some(format!("{limit}, autocommit = 0; BEGIN; SAVEPOINT stormbox_handler"))
            }
            Purpose::Write | Purpose::Heartbeat | Purpose::Remove => {
                Some(format!("{limit}; BEGIN"))
            }
        }
    }

    bind_scalars!();

    /// The server skips through the index by itself. The caller drops other consumers' lanes.
    fn occupied_lanes(source: &str, condition: &str) -> String {
        format!(
            "SELECT r.consumer, r.topic, r.lane FROM {source} WHERE {condition}
            GROUP BY r.consumer, r.topic, r.lane"
        )
    }
}

/// By number, since many errors share a SQLSTATE and the text follows the server's language.
pub fn classify(error: &MySqlDatabaseError) -> StoreErrorKind {
    match error.number() {
        // A changed row (MariaDB), a lock timeout, a deadlock, NOWAIT, group replication.
        1020 | 1205 | 1213 | 3572 | 3101 => StoreErrorKind::Conflict,
        // No such database, column or table.
        1046 | 1049 | 1054 | 1146 => StoreErrorKind::Schema,
        // The disk, memory, or too many connections.
        3 | 1021 | 1026 | 1030 | 1037 | 1040 | 1041 | 1114 | 1203 | 1226 | 1461
        // A shutdown, a killed or idle connection, a failed commit.
        | 1053 | 1180 | 1317 | 1927 | 3032 | 3169 | 4031
        // A read-only server, as after a failover.
        | 1290 | 1792 | 1836 => StoreErrorKind::Unavailable,
        // Too large a packet, which is the sender's doing though it ends the connection.
        1153 => StoreErrorKind::Refused,
        _ => match error.code().and_then(|state| state.get(..2)) {
            Some("08" | "28") => StoreErrorKind::Unavailable,
            _ => StoreErrorKind::Refused,
        },
    }
}

/// Whether the error's text may quote a value.
pub fn quotes_data(error: &MySqlDatabaseError) -> bool {
    error.code().is_some_and(|state| state.starts_with("22"))
        || matches!(error.number(), 1062 | 1064 | 1300 | 1366 | 1411 | 1525 | 1586 | 3854)
}
