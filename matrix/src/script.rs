//! Plain SQL on any of the three databases.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use stormbox::sql::Dialect;
use stormbox::sql::sqlx::{self, AssertSqlSafe, Connection, Executor, Row};

pub trait Database: Dialect {
    /// Runs statements in one round trip, and returns their rows, whose columns must be text.
    fn script(on: &mut Self::Connection, sql: String) -> BoxFuture<'_, sqlx::Result<Rows>>;
}

pub type Rows = Vec<Vec<String>>;

macro_rules! database {
    ($($name:ident),*) => {$(
        impl Database for sqlx::$name {
            fn script(on: &mut Self::Connection, sql: String) -> BoxFuture<'_, sqlx::Result<Rows>> {
                // PostgreSQL pads with spaces.
                let texts = |row: &Self::Row| {
                    let text = |at| row.try_get(at).map(|text: &str| text.trim_end().to_owned());
                    (0..row.len()).map(text).collect()
                };
                let rows = on.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql)));
                rows.map(move |rows| rows?.iter().map(texts).collect()).boxed()
            }
        }
    )*};
}
database!(Postgres, MySql, Sqlite);

/// Awaits `function::<DB>(arguments)`, for the database that a URL names.
#[macro_export]
macro_rules! on_database {
    ($url:expr, $function:ident($($argument:expr),*)) => {{
        use stormbox::sql::sqlx::{MySql, Postgres, Sqlite};
        match $url.split(':').next() {
            Some("sqlite") => $function::<Sqlite>($($argument),*).await,
            Some("mysql" | "mariadb") => $function::<MySql>($($argument),*).await,
            _ => $function::<Postgres>($($argument),*).await,
        }
    }};
}

/// Runs a script on a connection of its own.
pub async fn script(url: &str, sql: String) -> sqlx::Result<Rows> {
    on_database!(url, script_at(url, sql))
}

async fn script_at<DB: Database>(url: &str, sql: String) -> sqlx::Result<Rows> {
    let mut connection = DB::Connection::connect(url).await?;
    let rows = DB::script(&mut connection, sql).await?;
    connection.close().await.map(|()| rows)
}
