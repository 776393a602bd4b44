//! Debezium, in a standalone Kafka Connect worker.
//!
//! It has a table of its own, with a text payload and no index, and never deletes from it. As it
//! reads only the database's log, one backlog serves all of its runs: each starts from a copy of a
//! bookmark, which is a replication slot on PostgreSQL, and Connect's offsets on MySQL.

mod settings;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use url::Url;

pub use self::settings::Tuning;
use super::Running;
use crate::messages::Messages;
use crate::site::{Broker, Database, Engine, Lifetime, Site, Topics, scratch_name};
use crate::witness::Witness;

pub const TUNED: &str = "debezium-tuned";
pub const DEFAULT: &str = "debezium-default";
pub const TABLE: &str = "outbox";

/// The files in which the MySQL connector keeps its place.
const BOOKMARK_FILES: [&str; 2] = ["offsets", "history"];
const POLL: Duration = Duration::from_millis(100);
const TIMEOUT: Duration = Duration::from_secs(120);

/// A database with an empty [`TABLE`], and a bookmark in its log.
pub struct Source {
    pub database: Database,
    home: PathBuf,
    /// Where the [`BOOKMARK_FILES`] are.
    bookmark: Option<PathBuf>,
}

impl Source {
    pub async fn create(site: &Site, engine: Engine, until: Lifetime) -> Result<Self> {
        let home = stormbox_servers::installation()?.join("debezium");
        let is_installed = home.join(".installed").exists();
        ensure!(is_installed, "Debezium is not installed: run `ci/install-servers debezium`");
        let database = site.empty_database(engine, until).await?;
        let id = match engine {
            Engine::Postgres => "uuid NOT NULL DEFAULT gen_random_uuid()",
            _ => "CHAR(36) NOT NULL DEFAULT (UUID())",
        };
        let columns = "topic VARCHAR(255) NOT NULL, message_key VARCHAR(255), kind VARCHAR(255)";
        database.script(format!("CREATE TABLE {TABLE} (id {id}, {columns}, payload TEXT)")).await?;

        let mut source = Self { database, home, bookmark: None };
        if engine == Engine::Postgres {
            // Vacuuming it would only take time from the runs.
            let setup = format!(
                "CREATE PUBLICATION outbox FOR TABLE {TABLE};
                 ALTER TABLE {TABLE} SET (autovacuum_enabled = false)"
            );
            source.database.script(setup).await?;
            let slot = &source.database.name;
            let create = format!("pg_create_logical_replication_slot('{slot}', 'pgoutput')");
            source.make_slot(site, slot, &create, until).await?;
        } else {
            source.bookmark = Some(source.run_until_streaming(site, until).await?);
        }
        Ok(source)
    }

    /// Starts a worker at the bookmark.
    pub async fn start(&self, site: &Site, tuning: Tuning, topics: &Topics) -> Result<Running> {
        let folder = private_folder(site, Lifetime::Run)?;
        let slot = scratch_name();
        if let Some(bookmark) = &self.bookmark {
            for file in BOOKMARK_FILES {
                fs::copy(bookmark.join(file), folder.join(file))?;
            }
        } else {
            let copy =
                format!("pg_copy_logical_replication_slot('{}', '{slot}')", self.database.name);
            self.make_slot(site, &slot, &copy, Lifetime::Run).await?;
        }
        Running::default().and(site, "debezium", self.command(&folder, tuning, topics, &slot)?)
    }

    async fn make_slot(&self, site: &Site, slot: &str, call: &str, until: Lifetime) -> Result<()> {
        site.defer(until, drop_slot(self.database.clone(), slot.into()));
        let made = self.database.script(format!("SELECT slot_name::text FROM {call}")).await;
        made.map(drop).context("creating a replication slot for Debezium")
    }

    /// Has a worker learn the schema and deliver a first row, and returns its folder.
    async fn run_until_streaming(&self, site: &Site, until: Lifetime) -> Result<PathBuf> {
        let folder = private_folder(site, until)?;
        // It stays, since a worker that starts at the bookmark may send the last row again.
        let topics = site.topics_until(Broker::Kafka, &Topics::names(1), until).await?;
        let (witness, probe) = (Witness::connect(&topics).await?, Messages::usual(&topics.names));
        let command = self.command(&folder, Tuning::Drain, &topics, "")?;
        let mut worker = Running::default().and(site, "debezium-bookmark", command)?;
        let began = Instant::now();
        while witness.count().await? == 0 {
            worker.ensure_alive()?;
            ensure!(began.elapsed() < TIMEOUT, "Debezium does not stream; {}", worker.see_log());
            self.database.load(TABLE, &probe, 1).await?;
            tokio::time::sleep(POLL).await;
        }
        worker.stop().await?;
        Ok(folder)
    }

    fn command(
        &self,
        folder: &Path,
        tuning: Tuning,
        topics: &Topics,
        slot: &str,
    ) -> Result<Command> {
        let Self { database, home, .. } = self;
        let servers = topics.url.trim_start_matches("kafka://").trim_end_matches('/');
        ensure!(!servers.contains('?'), "Debezium cannot take the settings in the broker's URL");
        let plugins = home.join("plugins").join(database.engine.to_string()).display().to_string();
        let worker = [("bootstrap.servers", servers.into()), ("plugin.path", plugins)];
        write_properties(&folder.join("worker"), &[settings::WORKER, tuning.worker()], &worker)?;

        let name = &database.name;
        let mut own = login(database)?;
        own.push(("topic.prefix", name.clone()));
        let of_engine = if database.engine == Engine::Postgres {
            own.extend([("database.dbname", name.clone()), ("slot.name", slot.into())]);
            settings::POSTGRES
        } else {
            let replica = fastrand::u32(1 << 20..1 << 30).to_string();
            own.extend([("database.include.list", name.clone()), ("database.server.id", replica)]);
            settings::MYSQL
        };
        let fixed = [settings::CONNECTOR, of_engine, tuning.connector()];
        write_properties(&folder.join("connector"), &fixed, &own)?;

        let mut command = Command::new(home.join("bin/java"));
        command.current_dir(folder).args(tuning.java_flags().split_whitespace());
        command.arg("-cp").arg(home.join("libs/*"));
        command.args(["org.apache.kafka.connect.cli.ConnectStandalone", "worker", "connector"]);
        Ok(command)
    }
}

fn login(database: &Database) -> Result<Vec<(&'static str, String)>> {
    let url = Url::parse(&database.url)?;
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let default_port = if database.engine == Engine::Postgres { 5432 } else { 3306 };
    let mut login = vec![
        ("database.hostname", url.host_str().context("Debezium needs a host in the URL")?.into()),
        ("database.port", url.port().unwrap_or(default_port).to_string()),
        ("database.user", decode(url.username())),
        ("database.password", decode(url.password().unwrap_or_default())),
    ];
    for (name, value) in url.query_pairs() {
        match &*name {
            "sslmode" => login.push(("database.sslmode", value.into())),
            "ssl-mode" => login.push(("database.ssl.mode", value.to_lowercase())),
            _ => bail!("Debezium cannot take `{name}` in the database's URL"),
        }
    }
    Ok(login)
}

fn write_properties(
    path: &Path,
    fixed: &[settings::Properties],
    own: &[(&str, String)],
) -> Result<()> {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii_graphic() && byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    let own = own.iter().map(|(name, value)| (*name, value.as_str()));
    let lines = fixed.concat().into_iter().chain(own).map(|(name, value)| {
        format!("{name}={}\n", String::from_iter(value.encode_utf16().map(escape)))
    });
    Ok(fs::write(path, String::from_iter(lines))?)
}

/// Only we may read it, since the connector's settings hold the database's password.
fn private_folder(site: &Site, until: Lifetime) -> Result<PathBuf> {
    let mut builder = tempfile::Builder::new();
    let folder =
        builder.prefix("stormbox-load-").permissions(Permissions::from_mode(0o700)).tempdir()?;
    let path = folder.path().to_owned();
    site.defer(until, async { Ok(folder.close()?) });
    Ok(path)
}

/// A slot that stayed would make the server keep its log for ever.
async fn drop_slot(database: Database, slot: String) -> Result<()> {
    let ours = format!("FROM pg_replication_slots WHERE slot_name = '{slot}'");
    let began = Instant::now();
    // The server may take a moment to notice that the worker is gone.
    let drop = format!("SELECT pg_drop_replication_slot(slot_name)::text {ours}");
    while let Err(error) = database.script(&drop).await {
        ensure!(began.elapsed() < TIMEOUT, "dropping the replication slot {slot}: {error}");
        let _ =
            database.script(format!("SELECT pg_terminate_backend(active_pid)::text {ours}")).await;
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}
