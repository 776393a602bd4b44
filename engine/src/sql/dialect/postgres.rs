//! PostgreSQL. Every setting is local to its transaction, so a pooler may swap the session.

use std::time::Duration;

use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgDatabaseError, PgSeverity};
use sqlx::{Arguments, Postgres};

use super::{Purpose, Syntax};
use crate::sql::statement::{Statement, Value, sql};
use crate::sql::{ConfigError, Options};
use crate::store::StoreErrorKind;

/// The outbox swings between empty and huge faster than its statistics do, and a plan made for the
/// one is ruinous for the other. Each statement is written for one index, so rule out the rest.
const INDEXES_ONLY: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_sort = off; SET LOCAL jit = off;
    SET LOCAL plan_cache_mode = force_generic_plan";

/// A statement runs on after its caller has gone.
const TIME_LIMITS: &str = "SET LOCAL lock_timeout = '10s'; SET LOCAL statement_timeout = '60s'";

/// A caller that gives up closes its connection, and this makes the server notice. Otherwise slow
/// polls would pile up. Some other systems refuse the setting.
const END_WITH_CALLER: &str = "SELECT set_config('client_connection_check_interval', '500ms', true)
    WHERE version() LIKE '%linux%'";

driver!(Postgres);

impl Syntax for Postgres {
    const PIECES: &[(&str, &str)] = &[
        ("now", "(date_part('epoch', statement_timestamp()) * 1000000)::bigint"),
        (
            "line",
            "encode(sha256(convert_to(length(r.consumer) || ' ' || length(r.topic) || ' '
                || r.consumer || r.topic || r.message_key, 'UTF8')), 'hex')",
        ),
        ("own_line", "r.sequence::text"),
        ("each", "unnest(:list) AS j (value)"),
        // One lookup for each row. A join could be planned either way round, and before version 17
        // `sequence = ANY(..)` may be tested against every row of the lane.
        ("named", "{table} r"),
        (
            "is_named",
            "r.ctid = ANY(ARRAY(SELECT (SELECT r.ctid FROM {table} r WHERE {of_topic}
                    AND r.lane = j.lane AND r.sequence = j.sequence AND r.id = j.id)
                FROM unnest(:lanes, :sequences, :ids) AS j (lane, sequence, id)))",
        ),
        (
            "is_named_in_range",
            "{of_topic} AND r.lane = (:lanes)[1]
                AND r.sequence BETWEEN (:sequences)[1] AND (:sequences)[cardinality(:sequences)]
                AND r.sequence = (:sequences){place} AND r.id = (:ids){place}",
        ),
        (
            "is_among_parked",
            "r.ctid = ANY(ARRAY(SELECT (SELECT r.ctid FROM {parked} r
                    WHERE r.lane = :lane AND r.sequence = j.sequence)
                FROM unnest(:sequences) AS j (sequence)))",
        ),
        // The arrays are sorted by sequence, so a binary search finds a row's place in them.
        ("place", "[width_bucket(r.sequence, :sequences)]"),
        ("new_attempts", "(:attempts){place}"),
        ("new_crashes", "(:crashes){place}"),
        ("new_delay", "(:delays){place}"),
        ("new_reason", "(:reasons){place}"),
        ("delete_named", "DELETE FROM {named} WHERE {is_named}"),
        ("update_named", "UPDATE {named} SET {changes} WHERE {is_named}"),
        ("commit", "COMMIT"),
        ("rollback", "ROLLBACK"),
        ("indexes_only", INDEXES_ONLY),
        ("time_limits", TIME_LIMITS),
        (
            "end_handler",
            "RELEASE SAVEPOINT stormbox_handler; {time_limits};
            SET LOCAL idle_in_transaction_session_timeout = '{idle_seconds}s'; {indexes_only}",
        ),
        (
            "begin_migration",
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL client_min_messages = warning;
            SELECT pg_advisory_xact_lock(hashtext('stormbox migration'))",
        ),
    ];
    const MIGRATIONS: &[&str] = &[include_str!("../migrations/postgres/1.sql")];
    const HAS_ARRAYS: bool = true;

    fn adapt(connect: PgConnectOptions, _: &Options) -> Result<PgConnectOptions, ConfigError> {
        // PgBouncer refuses this parameter, and since version 12 its default loses nothing.
        let connect = connect.extra_float_digits(None);
        Ok(match connect.get_application_name() {
            Some(_) => connect,
            None => connect.application_name("stormbox"),
        })
    }

    fn begin(purpose: Purpose, idle_max: Duration) -> Option<String> {
        let millis = idle_max.as_millis().clamp(1, i32::MAX as u128);
        let level = if purpose == Purpose::Snapshot { "REPEATABLE READ" } else { "READ COMMITTED" };
        let begin = format!(
            "BEGIN ISOLATION LEVEL {level};
            SET LOCAL idle_in_transaction_session_timeout = {millis}"
        );
        Some(match purpose {
            Purpose::Inspect => begin,
            Purpose::Handler => format!(
                "{begin}; SET LOCAL statement_timeout = {millis}; SAVEPOINT stormbox_handler"
            ),
            Purpose::Read | Purpose::Snapshot => {
                format!("{begin}; {TIME_LIMITS}; {INDEXES_ONLY}; {END_WITH_CALLER}")
            }
            Purpose::Remove => {
                format!(
                    "{begin}; {TIME_LIMITS}; {INDEXES_ONLY}; SET LOCAL synchronous_commit = off"
                )
            }
            _ => format!("{begin}; {TIME_LIMITS}; {INDEXES_ONLY}"),
        })
    }

    fn bind(arguments: &mut PgArguments, value: &Value) -> Result<(), BoxDynError> {
        match value {
            Value::Int(number) => arguments.add(number),
            Value::Text(_) => arguments.add(text(value)?),
            Value::Bytes(bytes) => arguments.add(bytes),
            Value::Id(id) => arguments.add(id),
            Value::Json(json) => arguments.add(json),
            Value::List(items) => bind_array(arguments, items),
        }
    }

    /// One pass: a large payload's size is known without reading it.
    fn pending<'a>(lanes: &[u8]) -> Statement<'a> {
        let oldest = "SELECT * FROM {outbox} r WHERE {of_topic} AND r.lane = {lane}
            ORDER BY r.sequence LIMIT :rows";
        let statement = sql("SELECT {columns} FROM (
                SELECT r.*, sum({size}) OVER (ORDER BY r.sequence ROWS UNBOUNDED PRECEDING)
                    - {size} AS bytes_ahead
                FROM {source}
            ) r WHERE r.bytes_ahead < :bytes")
        .piece("oldest", oldest);
        match *lanes {
            // Already in order, so nothing is sorted.
            [lane] => {
                statement.piece("source", "({oldest}) r").piece("lane", ":lane").bind("lane", lane)
            }
            _ => statement
                .piece("source", "{each}, LATERAL ({oldest}) r")
                .piece("lane", "j.value")
                .bind("list", Value::list(lanes.iter().copied())),
        }
    }
}

fn text<'v>(value: &'v Value) -> Result<Option<&'v str>, BoxDynError> {
    match value {
        Value::Text(text) => Ok(text.as_deref().map(str::from_utf8).transpose()?),
        _ => Err("a list holds more than one type".into()),
    }
}

fn bind_array(arguments: &mut PgArguments, items: &[Value]) -> Result<(), BoxDynError> {
    macro_rules! all {
        ($variant:ident) => {{
            let values = items.iter().map(|item| match item {
                Value::$variant(value) => Ok(*value),
                _ => Err("a list holds more than one type"),
            });
            arguments.add(values.collect::<Result<Vec<_>, _>>()?)
        }};
    }
    match items.first() {
        Some(Value::Int(_)) => all!(Int),
        Some(Value::Bytes(_)) => all!(Bytes),
        Some(Value::Id(_)) => all!(Id),
        _ => arguments.add(items.iter().map(text).collect::<Result<Vec<_>, _>>()?),
    }
}

/// By SQLSTATE, since the text follows the server's language.
pub fn classify(error: &PgDatabaseError) -> StoreErrorKind {
    match error.code() {
        "40001" | "40P01" | "55P03" => StoreErrorKind::Conflict,
        "42P01" | "42703" | "3F000" => StoreErrorKind::Schema,
        // A cancelled statement: the handler's own time limit, as a rule.
        "57014" => StoreErrorKind::Refused,
        // A standby after a failover, a transaction that the server ended, an unknown outcome.
        "25006" | "25P03" | "25P04" | "40003" => StoreErrorKind::Unavailable,
        // The connection, the login, the database's name, resources, a shutdown, the disk.
        code if matches!(code.get(..2), Some("08" | "28" | "3D" | "53" | "57" | "58")) => {
            StoreErrorKind::Unavailable
        }
        _ => StoreErrorKind::Refused,
    }
}

/// A malformed request, or one over a limit such as `temp_file_limit`. PgBouncer reports its
/// outages with the first code too, but as fatal.
pub fn is_statements_fault(error: &PgDatabaseError) -> bool {
    matches!(error.code(), "08P01" | "53400") && error.severity() == PgSeverity::Error
}

/// Whether the error's text may quote a value.
pub fn quotes_data(error: &PgDatabaseError) -> bool {
    error.code().starts_with("22") || error.code() == "42601"
}
