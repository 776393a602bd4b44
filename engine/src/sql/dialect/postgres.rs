//! PostgreSQL. No statement changes a setting beyond its transaction, so a pooler may swap the session.

use std::time::Duration;

use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgDatabaseError, PgSeverity};
use sqlx::{Arguments, ConnectOptions, Connection, Executor, PgConnection, Postgres};

use super::{Purpose, Syntax};
use crate::sql::statement::{Statement, Value, sql};
use crate::sql::{ConfigError, Options};
use crate::store::{Lease, RowId, StoreErrorKind, Topic};

/// Defines some settings as the statements that set them for one transaction, and as a list.
macro_rules! settings {
    ($(#[$doc:meta])* $script:ident, $list:ident: $($name:literal = $value:literal),+) => {
        $(#[$doc])*
        const $script: &str = concat!($("SET LOCAL ", $name, " = '", $value, "'; "),+);
        const $list: &[(&str, &str)] = &[$(($name, $value)),+];
    };
}

settings! {
    /// The outbox swings between empty and huge faster than its statistics do, and a plan made for
    /// the one is ruinous for the other. Each statement is written for one index, so rule out the
    /// rest. The time limits are there because a statement runs on after its caller has gone.
    SET_LOCALLY, SET_FOR_GOOD:
    "enable_seqscan" = "off", "enable_bitmapscan" = "off", "enable_sort" = "off", "jit" = "off",
    "plan_cache_mode" = "force_generic_plan", "lock_timeout" = "10s", "statement_timeout" = "60s"
}

/// An operator's question may read whole tables, and take as long as that does.
const ANY_PLAN: &str = "SET LOCAL enable_seqscan = on; SET LOCAL enable_bitmapscan = on;
    SET LOCAL enable_sort = on; SET LOCAL plan_cache_mode = auto; SET LOCAL statement_timeout = 0";

/// A caller that gives up closes its connection, and this makes the server notice. Otherwise slow
/// polls would pile up. Some other systems refuse the setting.
const END_WITH_CALLER: (&str, &str) = ("client_connection_check_interval", "500ms");

/// glibc gives freed memory back to the system, and so maps it afresh for every batch, until it has
/// once freed a block that is larger.
const KEEP_MEMORY: &str = "SELECT octet_length(repeat(repeat(' ', 1000), 4000))";

/// The poll's search for outbox rows, from each lane's floor up. `g` has a row for each listed topic,
/// and one before the first. From there `t` hops through the unlisted topics up to the next.
const CHARTED_LANES: &str = "WITH RECURSIVE g AS (
        SELECT g.consumer, g.topic, g.floor, g.place, coalesce(g.topic || chr(1), '') AS gap_start,
            coalesce(g.next, repeat(chr(1114111), 513)) AS gap_end
        FROM unnest(:consumers, :topics, :nexts, :gap_floors)
            WITH ORDINALITY AS g (consumer, topic, next, floor, place)
    ), t (consumer, topic, gap_end, floor) AS (
        SELECT t.consumer, ({next_topic} >= t.gap_start ORDER BY r.topic LIMIT 1), t.gap_end, t.floor
        FROM g t
        UNION ALL
        SELECT t.consumer, ({next_topic} > t.topic ORDER BY r.topic LIMIT 1), t.gap_end, t.floor
        FROM t WHERE t.topic IS NOT NULL
    )
    SELECT w.consumer, w.topic, w.lane, f.sequence AS oldest, CASE WHEN f.sequence > :nearly_drawn
        THEN ({from_floor} ORDER BY r.sequence DESC LIMIT 1) ELSE f.sequence END AS newest
    FROM (
        SELECT t.consumer, t.topic, n.lane, t.floor FROM t, generate_series(0, 15) AS n (lane)
        WHERE t.topic IS NOT NULL
        UNION ALL
        SELECT g.consumer, g.topic, n.lane, (:floors)[g.place * 16 - 15 + n.lane]
        FROM g, generate_series(0, 15) AS n (lane) WHERE g.topic IS NOT NULL
    ) w, LATERAL ({from_floor} ORDER BY r.sequence LIMIT 1) f";

/// The SQLSTATE with which the tables' own function refuses to complete a message.
const LOST: &str = "SB001";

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
        (
            "is_not_leaving",
            "(r.sequence = (:sequences){place} AND r.id = (:ids){place}) IS NOT TRUE",
        ),
        ("given_0", "(:given_0){place}"),
        ("given_1", "(:given_1){place}"),
        ("given_2", "(:given_2){place}"),
        ("given_text", "(:given_texts){place}"),
        ("delete_named", "DELETE FROM {named} WHERE {is_named}"),
        ("update_named", "UPDATE {named} SET {changes} WHERE {is_named}"),
        ("commit", "COMMIT"),
        ("rollback", "ROLLBACK"),
        ("set_locally", SET_LOCALLY),
        (
            "incarnation",
            // Recovery from a crash resets the statistics, even under the same postmaster.
            "((date_part('epoch', pg_postmaster_start_time()) * 1000000)::bigint
                + coalesce(date_part('epoch', pg_stat_get_bgwriter_stat_reset_time()) * 1000000, 0)::bigint
                + coalesce(pg_relation_filenode('{outbox}')::bigint, 0))",
        ),
        (
            "observe",
            "SELECT {incarnation}, d.dead_rows, CASE WHEN d.dead_rows >= :dead_rows_min THEN (
                SELECT string_agg(CASE WHEN pid IS NULL THEN :prepared ELSE virtualtransaction END, ' ')
                FROM pg_locks WHERE relation = '{outbox}'::regclass AND mode = 'RowExclusiveLock'
                    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
            ) END, CASE WHEN has_sequence_privilege(s.name, 'SELECT, USAGE')
                THEN coalesce(pg_sequence_last_value(s.name::regclass), 0) END
            FROM pg_stat_get_dead_tuples('{outbox}'::regclass) AS d (dead_rows),
                pg_get_serial_sequence('{outbox}', 'sequence') AS s (name)",
        ),
        ("charted_lanes", CHARTED_LANES),
        (
            "next_topic",
            "SELECT r.topic FROM {outbox} r WHERE r.consumer = t.consumer
                AND r.sequence >= t.floor AND r.topic < t.gap_end AND r.topic",
        ),
        ("from_floor", "SELECT r.sequence FROM {outbox} r WHERE {of_lane} AND r.sequence >= w.floor"),
        (
            "oldest_of_lane",
            "FROM {outbox} r WHERE {of_topic} AND r.lane = {lane}
                AND r.sequence >= (:floors)[{lane} + 1] * (SELECT ({incarnation} = :incarnation)::int)
                AND {stays} ORDER BY r.sequence LIMIT :rows",
        ),
        ("extent", "w.oldest, w.newest"),
        (
            "remove_if_leased",
            // The sum keeps the planner from searching by that condition.
            "WITH held AS MATERIALIZED (
                SELECT r.lane, r.epoch FROM {lanes} r WHERE {of_topic} AND r.lane IN (:leased)
                    AND r.epoch = (:epochs)[array_position(:leased, r.lane::bigint)]
                ORDER BY r.lane FOR SHARE
            ), gone AS (
                {delete_named} AND r.lane + 0 = ANY(ARRAY(SELECT lane FROM held))
            )
            SELECT lane, epoch, set_config('synchronous_commit', 'off', true) FROM held",
        ),

        ("lost", LOST),
        ("routines", ", {outbox}_complete('', '', 0, 0, 0, NULL)"),
        ("own_lane", "coalesce(hashtext(r.message_key), uuid_hash(r.id)) & 15"),
        (
            "end_handler",
            // The setting is empty once the transaction has ended. A savepoint would cost more.
            "SELECT current_setting('stormbox.handler')::bool; {set_locally}
            SET LOCAL idle_in_transaction_session_timeout = '{idle_seconds}s'",
        ),
        (
            "begin_migration",
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL client_min_messages = warning;
            SELECT pg_advisory_xact_lock(hashtext('stormbox migration'))",
        ),
    ];
    const MIGRATIONS: &[&str] = &[include_str!("../migrations/postgres/1.sql")];
    const HAS_ARRAYS: bool = true;
    const HAS_FLOORS: bool = true;
    const PACKED: Option<&str> = Some(
        // Each key is looked for among the parked rows once, however many messages it has.
        "SELECT p.are_small, p.sequences, p.times, p.ids, p.lengths, p.keys, p.kinds, p.headers,
            p.payloads, (SELECT json_agg(r.message_key)::text FROM (
                SELECT :consumer, :topic, k.key FROM unnest(p.to_probe) AS k (key) GROUP BY k.key
            ) r (consumer, topic, message_key) WHERE {is_held})
        FROM (
            SELECT bool_and(r.is_small)::int,
                string_agg(int8send(r.sequence), ''), string_agg(int8send(r.enqueued_at), ''),
                string_agg(uuid_send(r.id), ''), string_agg(int8send({lengths}), ''),
                string_agg(r.message_key, '') FILTER (WHERE r.is_small),
                string_agg(r.kind, '') FILTER (WHERE r.is_small),
                string_agg(r.headers, '') FILTER (WHERE r.is_small),
                string_agg(r.payload, '') FILTER (WHERE r.is_small),
                array_agg(r.message_key) FILTER (WHERE {has_parked} AND r.is_small)
            FROM (SELECT r.*, {is_small} AS is_small {oldest_of_lane}) r
        ) p (are_small, sequences, times, ids, lengths, keys, kinds, headers, payloads, to_probe)",
    );

    fn adapt(connect: PgConnectOptions, _: &Options) -> Result<PgConnectOptions, ConfigError> {
        // PgBouncer refuses this parameter, and since version 12 its default loses nothing.
        let connect = connect.extra_float_digits(None);
        Ok(match connect.get_application_name() {
            Some(_) => connect,
            None => connect.application_name("stormbox"),
        })
    }

    /// The settings go in the startup message, which no pooler passes on to another client. One
    /// that does not follow them either refuses them or drops them.
    async fn connect_tuned(connect: &PgConnectOptions) -> sqlx::Result<Option<PgConnection>> {
        let further = [END_WITH_CALLER, ("default_transaction_isolation", "read committed")];
        let tuned = connect.clone().options(SET_FOR_GOOD.iter().copied().chain(further));
        let mut connection = match tuned.connect().await {
            // A wrong password is not tried twice.
            Err(sqlx::Error::Database(error))
                if !error.code().is_some_and(|code| code.starts_with("28")) =>
            {
                return Ok(None);
            }
            connected => connected?,
        };
        let count = "SELECT count(*) FROM pg_settings WHERE name = ANY($1) AND source = 'client'";
        let names: Vec<_> = SET_FOR_GOOD.iter().chain(&further).map(|(name, _)| *name).collect();
        let applied: i64 =
            sqlx::query_scalar(count).bind(&names).fetch_one(&mut connection).await?;
        if applied == names.len() as i64 {
            connection.execute(KEEP_MEMORY).await?;
            return Ok(Some(connection));
        }
        connection.close().await.map(|()| None)
    }

    fn begin(purpose: Purpose, idle_max: Duration) -> Option<String> {
        let millis = idle_max.as_millis().clamp(1, i32::MAX as u128);
        let level = if purpose == Purpose::Snapshot { "REPEATABLE READ" } else { "READ COMMITTED" };
        let begin = format!(
            "BEGIN ISOLATION LEVEL {level};
            SET LOCAL idle_in_transaction_session_timeout = {millis}"
        );
        Some(match purpose {
            Purpose::Inspect => format!("{begin}; {ANY_PLAN}"),
            Purpose::Handler => format!(
                "{begin}; SET LOCAL statement_timeout = {millis}; SET LOCAL stormbox.handler = on"
            ),
            Purpose::Read | Purpose::Snapshot => {
                let (name, value) = END_WITH_CALLER;
                format!(
                    "{begin}; {SET_LOCALLY}
                    SELECT set_config('{name}', '{value}', true) WHERE version() LIKE '%linux%'"
                )
            }
            _ => format!("{begin}; {SET_LOCALLY}"),
        })
    }

    fn complete<'a>(topic: &Topic, lease: Lease, row: RowId) -> Option<Statement<'a>> {
        // A script takes no parameters, so all but plain letters go as escapes that hold only digits.
        let text = |name: &str| {
            let mut text = String::from("E'");
            for letter in name.chars() {
                match letter.is_ascii_alphanumeric() {
                    true => text.push(letter),
                    false => text += &format!("\\U{:08x}", u32::from(letter)),
                }
            }
            text + "'"
        };
        let (consumer, name) =
            (text(topic.consumer.as_deref().unwrap_or_default()), text(&topic.name));
        let (Lease { lane, epoch }, RowId { sequence, message, .. }) = (lease, row);
        Some(sql(format!(
            "SET LOCAL statement_timeout = '60s';
            SELECT {{outbox}}_complete({consumer}, {name}, {lane}, {epoch}, {sequence}, '{message}');
            COMMIT"
        )))
    }

    fn is_lost(error: &sqlx::Error) -> bool {
        error.as_database_error().and_then(|error| error.code()).is_some_and(|code| code == LOST)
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
        let statement = sql("SELECT {columns} FROM (
                SELECT r.*, sum({size}) OVER (ORDER BY r.sequence ROWS UNBOUNDED PRECEDING)
                    - {size} AS bytes_ahead
                FROM {source}
            ) r WHERE r.bytes_ahead < :bytes")
        .piece("oldest", "SELECT * {oldest_of_lane}");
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
        "42P01" | "42703" | "42883" | "3F000" => StoreErrorKind::Schema,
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
