//! What differs between the databases: pieces of SQL, types, and the meaning of errors.
//!
//! Each dialect defines these pieces, and may replace those that `statement` has for all. `r` is
//! always the row in hand.
//!
//! | Piece | Meaning |
//! |---|---|
//! | `now` | The statement's time, in microseconds since the Unix epoch. |
//! | `line` | A text that is the same for the rows of one topic and key, and NULL with no key. |
//! | `own_line` | The same for a row with no key, which stands in a line of its own. |
//! | `each` | The bound `:list`, as a table `j` with the column `value`. |
//! | `named`, `is_named` | The source and the condition that find the given rows of `{table}`. |
//! | `is_named_in_range` | With arrays, a quicker `is_named` for neighbouring rows of one lane. |
//! | `given_0` to `given_2`, `given_text` | The values given for such a row. |
//! | `delete_named`, `update_named` | Statements on those rows; the second sets `{changes}`. |
//! | `remove_if_leased` | With arrays, the fence and a delete that a crash may undo, in one statement. |
//! | `own_lane` | With arrays, the lane that the table would give the row. |
//! | `then_join` | A join that keeps the written order, unless [`Syntax::pending`] is replaced. |
//! | `commit`, `rollback` | What ends a transaction, and undoes what its start has set. |
//! | `end_handler` | Fails unless a handler's transaction is the one that was begun. |
//! | `begin_migration` | Opens a transaction, and waits for any other migration. |

use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use sqlx::error::BoxDynError;

use super::statement::{Statement, Value};
use super::{ConfigError, Options, read, survey};
use crate::store::{Lease, RowId, Topic};

/// sqlx's options for a connection to `DB`.
pub type ConnectOptions<DB> = <<DB as sqlx::Database>::Connection as sqlx::Connection>::Options;

/// What a transaction is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Statements that only read. The first may be sent twice.
    Read,
    /// Several statements that read from one snapshot.
    Snapshot,
    /// An operator's question, which may take long.
    Inspect,
    Write,
    Heartbeat,
    /// A write that a crash may undo, and that may be sent twice.
    Remove,
    Handler,
}

/// A statement that is ready to send.
pub struct Request<DB: sqlx::Database> {
    pub text: String,
    pub arguments: DB::Arguments,
    /// Worth a place in the connection's cache of prepared statements.
    pub recurs: bool,
}

/// A database that [`SqlStore`](super::SqlStore) can use: sqlx's `Postgres`, `MySql` or `Sqlite`.
///
/// It cannot be implemented elsewhere. For another database, implement the [`store`](crate::store)
/// traits.
pub trait Dialect: Syntax + Driver {}

impl<DB: Syntax + Driver> Dialect for DB {}

pub trait Syntax: sqlx::Database + Sync {
    const PIECES: &[(&str, &str)];
    /// One script for each version, from 1.
    const MIGRATIONS: &[&str];
    const QUOTE: char = '"';
    /// Parameters are numbered, and may be arrays.
    const HAS_ARRAYS: bool = false;
    /// It has the pieces with which polls and reads start at their [`floors`](super::floors).
    const HAS_FLOORS: bool = false;
    /// The query for a [`packed`](super::packed) read, if that is quicker here.
    const PACKED: Option<&str> = None;
    const HAS_RETURNING: bool = true;
    const HAS_ONE_WRITER: bool = false;
    /// A received payload is stored in parts of this size, if a request cannot hold just any.
    const PART_BYTES: Option<usize> = None;
    const TEXT_PARAMETER: &str = "?";
    /// Runs on each of the store's own connections.
    const ON_CONNECT: Option<&str> = None;

    /// Makes the application's options fit for the store's own connections.
    fn adapt(
        connect: ConnectOptions<Self>,
        _: &Options,
    ) -> Result<ConnectOptions<Self>, ConfigError> {
        Ok(connect)
    }

    /// A connection on which a lone statement needs nothing of [`begin`](Self::begin), if the
    /// server gives such a one.
    fn connect_tuned(
        _: &ConnectOptions<Self>,
    ) -> impl Future<Output = sqlx::Result<Option<Self::Connection>>> + Send {
        async { Ok(None) }
    }

    /// The options for a migration, which may create the database's file.
    fn creating(connect: ConnectOptions<Self>) -> ConnectOptions<Self> {
        connect
    }

    /// What opens a transaction, if the purpose needs one. The server is to end it once it has been
    /// idle for `idle_max`.
    fn begin(purpose: Purpose, idle_max: Duration) -> Option<String>;

    fn bind(arguments: &mut Self::Arguments, value: &Value) -> Result<(), BoxDynError>;

    /// One script that checks a handler's transaction, deletes its outbox row under the lease and
    /// commits, if the database can do that. [`is_lost`](Self::is_lost) tells its refusal.
    fn complete<'a>(_: &Topic, _: Lease, _: RowId) -> Option<Statement<'a>> {
        None
    }

    fn is_lost(_: &sqlx::Error) -> bool {
        false
    }

    /// A query for the `consumer`, `topic` and `lane` of the rows of `source` that meet
    /// `condition`, among the consumers in `:list`. It must not read every row.
    fn occupied_lanes(source: &str, condition: &str) -> String {
        survey::skip_scan(source, condition)
    }

    /// A query for `{columns}` of the oldest `:rows` outbox rows of each lane, up to `:bytes`.
    fn pending<'a>(lanes: &[u8]) -> Statement<'a> {
        read::sizes_then_rows(lanes)
    }
}

/// The calls into sqlx, whose trait bounds would otherwise spread to every function.
pub trait Driver: sqlx::Database {
    /// Runs statements that have no parameters, in one round trip.
    fn run(connection: &mut Self::Connection, script: String) -> BoxFuture<'_, sqlx::Result<()>>;
    fn execute(
        connection: &mut Self::Connection,
        request: Request<Self>,
    ) -> BoxFuture<'_, sqlx::Result<u64>>;
    fn fetch(
        connection: &mut Self::Connection,
        request: Request<Self>,
    ) -> BoxStream<'_, sqlx::Result<Self::Row>>;
    fn int(row: &Self::Row, column: usize) -> sqlx::Result<Option<i64>>;
    fn bytes(row: &Self::Row, column: usize) -> sqlx::Result<Option<&[u8]>>;
}

macro_rules! driver {
    ($database:ty) => {
        const _: () = {
            use futures_util::future::BoxFuture;
            use futures_util::stream::BoxStream;
            use sqlx::{AssertSqlSafe, Executor, Result, Row};

            use super::{Driver, Request};

            fn query(request: Request<$database>) -> impl sqlx::Execute<'static, $database> {
                sqlx::query_with(AssertSqlSafe(request.text), request.arguments)
                    .persistent(request.recurs)
            }

            impl Driver for $database {
                fn run(on: &mut Self::Connection, script: String) -> BoxFuture<'_, Result<()>> {
                    let run = on.execute(sqlx::raw_sql(AssertSqlSafe(script)));
                    Box::pin(async { run.await.map(drop) })
                }

                fn execute(
                    on: &mut Self::Connection,
                    request: Request<Self>,
                ) -> BoxFuture<'_, Result<u64>> {
                    let execute = on.execute(query(request));
                    Box::pin(async { Ok(execute.await?.rows_affected()) })
                }

                fn fetch(
                    on: &mut Self::Connection,
                    request: Request<Self>,
                ) -> BoxStream<'_, Result<Self::Row>> {
                    on.fetch(query(request))
                }

                // Unchecked, so that any width of integer will do, and text can be read as bytes.
                fn int(row: &Self::Row, column: usize) -> Result<Option<i64>> {
                    row.try_get_unchecked(column)
                }

                fn bytes(row: &Self::Row, column: usize) -> Result<Option<&[u8]>> {
                    row.try_get_unchecked(column)
                }
            }
        };
    };
}

/// Binds for a database with no arrays and no type for UUIDs.
#[cfg(any(feature = "mysql", feature = "sqlite"))]
macro_rules! bind_scalars {
    () => {
        fn bind(
            arguments: &mut Self::Arguments,
            value: &super::Value,
        ) -> Result<(), sqlx::error::BoxDynError> {
            use sqlx::Arguments;

            use super::Value;
            match value {
                Value::Int(number) => arguments.add(number),
                Value::Text(text) => arguments.add(text.as_deref()),
                Value::Bytes(bytes) => arguments.add(bytes),
                Value::Id(id) => arguments.add(id.hyphenated()),
                Value::Json(json) => arguments.add(json.as_str()),
                Value::List(_) => Err("this database has no arrays".into()),
            }
        }
    };
}

#[cfg(feature = "mysql")]
pub mod mysql;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "sqlite")]
pub mod sqlite;
