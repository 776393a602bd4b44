//! A scratch database.

use anyhow::{Context, Result};
use stormbox_matrix::script::{Rows, script};
use stormbox_servers::Kind;
use url::Url;

use super::{Lifetime, OUTBOX, Site, scratch_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Engine {
    Postgres,
    MySql,
    Sqlite,
}

/// It has no `Debug`, since its URL may hold a password.
#[derive(Clone)]
pub struct Database {
    pub engine: Engine,
    pub name: String,
    pub url: String,
    /// The server's first process, if we started it: see [`crate::usage::cpu_seconds`].
    pub process: Option<u32>,
}

impl Site {
    /// A new database with no tables. SQLite's file does not exist yet.
    pub async fn empty_database(&self, engine: Engine, until: Lifetime) -> Result<Database> {
        if engine == Engine::Sqlite {
            let folder = tempfile::Builder::new().prefix("stormbox-load-").tempdir()?;
            let url = format!("sqlite://{}/outbox.db", folder.path().display());
            self.defer(until, async { Ok(folder.close()?) });
            return Ok(Database { engine, name: "main".into(), url, process: None });
        }
        self.create_database(engine, "", until).await
    }

    /// A copy of a PostgreSQL database for this run, which is much quicker than loading another.
    pub async fn copy_database(&self, original: &Database) -> Result<Database> {
        // Copying the files forces checkpoints, which a user's server is spared.
        let strategy = if original.process.is_some() { "FILE_COPY" } else { "WAL_LOG" };
        let options = format!("TEMPLATE {} STRATEGY {strategy}", original.name);
        self.create_database(Engine::Postgres, &options, Lifetime::Run).await
    }

    async fn create_database(
        &self,
        engine: Engine,
        options: &str,
        until: Lifetime,
    ) -> Result<Database> {
        let (kind, force) = match engine {
            Engine::Postgres => (Kind::Postgres, "WITH (FORCE)"),
            _ => (Kind::MySql, ""),
        };
        let (host, name) = (self.host(kind).await?, scratch_name());
        let mut url = Url::parse(&host.url)?;
        url.set_path(&name);
        // It would override the path, and lead the run into the user's own database.
        if url.query_pairs().any(|(name, _)| name == "dbname") {
            let others = url.query_pairs().into_owned().filter(|(name, _)| name != "dbname");
            let others = Vec::from_iter(others);
            url.query_pairs_mut().clear().extend_pairs(others);
        }
        let (server, drop) = (host.url.clone(), format!("DROP DATABASE IF EXISTS {name} {force}"));
        self.defer(until, async move {
            script(&server, drop.clone()).await.context(drop)?;
            Ok(())
        });
        let created = script(&host.url, format!("CREATE DATABASE {name} {options}")).await;
        created.with_context(|| format!("creating a scratch database on {engine}"))?;
        Ok(Database { engine, name, url: url.into(), process: host.process })
    }
}

impl Database {
    /// Runs statements on a new connection, and returns their rows, whose columns must be text.
    pub async fn script(&self, sql: impl Into<String>) -> Result<Rows> {
        Ok(script(&self.url, sql.into()).await?)
    }

    /// The value of a numeric expression, such as `(SELECT count(*) FROM t)`.
    pub async fn number(&self, expression: &str) -> Result<f64> {
        let rows = self.script(format!("SELECT CAST({expression} AS CHAR(64))")).await?;
        Ok(rows.concat().concat().parse()?)
    }

    /// How many messages the outbox holds.
    pub async fn backlog(&self) -> Result<u64> {
        Ok(self.number(&format!("(SELECT count(*) FROM {OUTBOX})")).await? as u64)
    }

    /// On PostgreSQL, does now what autovacuum would otherwise do at some moment of the timed part.
    pub async fn vacuum(&self) -> Result<()> {
        if self.engine == Engine::Postgres {
            let tables = "SELECT oid::regclass::text FROM pg_class
                WHERE relkind = 'r' AND relnamespace = to_regnamespace(current_schema())";
            let tables = self.script(tables).await?.concat().join(", ");
            self.script(format!("VACUUM (ANALYZE) {tables}")).await?;
        }
        Ok(())
    }

    /// Has a PostgreSQL that we started read the outbox into its buffers, if it fits. A copy is
    /// then in the same state as a database that was just loaded.
    pub async fn prewarm(&self) -> Result<()> {
        if self.engine == Engine::Postgres && self.process.is_some() {
            let prewarm = format!(
                "CREATE EXTENSION IF NOT EXISTS pg_prewarm;
                SELECT pg_prewarm(oid)::text FROM pg_class
                WHERE relname IN ('{OUTBOX}', '{OUTBOX}_pkey') AND pg_total_relation_size('{OUTBOX}')
                    < pg_size_bytes(current_setting('shared_buffers'))"
            );
            self.script(prewarm).await?;
        }
        Ok(())
    }

    /// Writes out what loading left in memory, so that the timed part does not pay for it.
    /// A checkpoint concerns a whole server, so the user's own gets none.
    pub async fn checkpoint(&self) -> Result<()> {
        match (self.engine, self.process) {
            (Engine::Postgres, Some(_)) => drop(self.script("CHECKPOINT").await?),
            (Engine::MySql, Some(_)) => {
                let tables = "SELECT CAST(table_name AS CHAR(64)) FROM information_schema.tables
                    WHERE table_schema = DATABASE() AND table_type = 'BASE TABLE'";
                let tables = self.script(tables).await?.concat().join(", ");
                self.script(format!("FLUSH TABLES {tables} FOR EXPORT; UNLOCK TABLES")).await?;
            }
            // SQLite does it when its last connection closes.
            _ => {}
        }
        Ok(())
    }
}
