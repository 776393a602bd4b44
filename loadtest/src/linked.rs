//! For what measures the library that is linked into this program, and not the `stormbox` binary.

use anyhow::Result;
use stormbox::Envelope;
use stormbox::sql::Options;
use stormbox::sql::sqlx::{
    self, AssertSqlSafe, Connection, MySqlConnection, PgConnection, SqliteConnection,
};

use crate::messages::{KIND, Messages};
use crate::site::{Database, Engine, Lifetime, Site};

/// A new database for this run, with the tables that this library makes.
pub async fn database(site: &Site, engine: Engine) -> Result<Database> {
    let database = site.empty_database(engine, Lifetime::Run).await?;
    let store = stormbox::sql::open(&database.url, &Options::default())?;
    store.migrate().await?;
    store.close().await;
    Ok(database)
}

/// The message with this number, with no id yet.
pub fn envelope(messages: &Messages, number: u64) -> Envelope {
    let mut envelope = Envelope::new(messages.topic(number), messages.payload(number));
    envelope.key = messages.key(number);
    envelope.with_kind(KIND)
}

/// The column of a table's own primary key, which counts up.
pub fn counter_column(engine: Engine) -> &'static str {
    match engine {
        Engine::Postgres => "place bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        Engine::MySql => "place BIGINT AUTO_INCREMENT PRIMARY KEY",
        Engine::Sqlite => "place INTEGER PRIMARY KEY",
    }
}

/// The type that sqlx binds a UUID as.
pub fn uuid_type(engine: Engine) -> &'static str {
    match engine {
        Engine::Postgres => "uuid",
        Engine::MySql => "BINARY(16)",
        Engine::Sqlite => "BLOB",
    }
}

/// An application's connection to any of the databases.
pub enum Client {
    Postgres(PgConnection),
    MySql(MySqlConnection),
    Sqlite(SqliteConnection),
}

/// Evaluates `$body` with `$on` bound to a [`Client`]'s connection, whichever type that has.
macro_rules! with_connection {
    ($client:expr, $on:ident => $body:expr) => {
        match $client {
            $crate::linked::Client::Postgres($on) => $body,
            $crate::linked::Client::MySql($on) => $body,
            $crate::linked::Client::Sqlite($on) => $body,
        }
    };
}
pub(crate) use with_connection;

impl Client {
    pub async fn connect(engine: Engine, url: &str) -> Result<Self> {
        Ok(match engine {
            Engine::Postgres => Self::Postgres(PgConnection::connect(url).await?),
            Engine::MySql => Self::MySql(MySqlConnection::connect(url).await?),
            Engine::Sqlite => Self::Sqlite(SqliteConnection::connect(url).await?),
        })
    }

    pub async fn execute(&mut self, statement: &str) -> Result<()> {
        let statement = AssertSqlSafe(statement);
        Ok(with_connection!(self, on => sqlx::query(statement).execute(on).await.map(drop))?)
    }

    /// The one value of a query, with 0 for NULL. A new connection for each would load the server.
    pub async fn integer(&mut self, query: &str) -> Result<u64> {
        let query = AssertSqlSafe(query);
        let value: Option<i64> =
            with_connection!(self, on => sqlx::query_scalar(query).fetch_one(on).await?);
        Ok(value.unwrap_or(0).try_into()?)
    }
}
