//! Whole runs on servers that stand for a user's own. They need `stormbox` from the same build.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rdkafka::consumer::{BaseConsumer, Consumer};
use stormbox_conformance::broker::plain::kafka::PlainKafka;
use stormbox_servers::{Kind, Options, Provider, Server, installation};
use tempfile::TempDir;
use tokio::process::Command;

const LOADTEST: &str = env!("CARGO_BIN_EXE_stormbox-loadtest");

struct User {
    postgres: Server,
    kafka: Server,
    folder: TempDir,
}

impl User {
    async fn new() -> Self {
        let options = Options { provider: Some(Provider::Local), links: 0, ..Options::default() };
        let start = |kind| Server::start(kind, &options);
        let (postgres, kafka) =
            tokio::try_join!(start(Kind::Postgres), start(Kind::Kafka)).unwrap();
        Self { postgres, kafka, folder: tempfile::tempdir().unwrap() }
    }

    /// The command, for a `stormbox` that runs `mischief` on its outbox before it relays.
    fn loadtest(&self, mischief: &str, arguments: &str) -> Command {
        let (psql, real) = (installation().unwrap().join("postgres/bin/psql"), Path::new(LOADTEST));
        let script = format!(
            "#!/bin/sh -e\n[ $1 != relay ] || {psql:?} \"$STORMBOX_DATABASE\" -c \"{mischief}\"\n\
             exec {:?} \"$@\"\n",
            real.with_file_name("stormbox")
        );
        let stormbox = self.folder.path().join("stormbox");
        fs::write(&stormbox, script).unwrap();
        fs::set_permissions(&stormbox, Permissions::from_mode(0o755)).unwrap();

        let mut command = Command::new(LOADTEST);
        command.arg("--tiny").args(arguments.split_whitespace());
        command.args(["--database", &self.postgres.url(), "--broker", &self.kafka.url()]);
        command.arg("--stormbox").arg(stormbox).arg("--out").arg(self.folder.path());
        command
    }

    async fn assert_nothing_is_left(&self) {
        let left = "SELECT datname FROM pg_database WHERE datname LIKE 'stormbox_load%'
            UNION ALL SELECT slot_name FROM pg_replication_slots
            UNION ALL SELECT tablename FROM pg_tables WHERE schemaname = 'public'";
        assert_eq!(self.postgres.sql(left).await.unwrap(), "");
        let client: BaseConsumer =
            PlainKafka::new(&self.kafka.url()).unwrap().config().create().unwrap();
        let metadata = client.fetch_metadata(None, std::time::Duration::from_secs(30)).unwrap();
        let topics = metadata.topics().iter().map(|topic| topic.name());
        assert_eq!(Vec::from_iter(topics.filter(|name| !name.starts_with("__"))), [""; 0]);
    }
}

async fn assert_ends(mut command: Command, status: i32, saying: &str) {
    let output = command.output().await.unwrap();
    let progress = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(status), "{progress}");
    assert!(progress.contains(saying) && !progress.contains("warning"), "{progress}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_loss_a_repeat_or_a_reordering_fails_the_run() {
    let user = User::new().await;
    let first = "payload = (SELECT payload FROM stormbox_outbox ORDER BY payload LIMIT 1)";
    let columns = "topic, message_key, kind, payload";
    let insert = format!("INSERT INTO stormbox_outbox ({columns}) SELECT {columns}");
    let delete = format!("DELETE FROM stormbox_outbox WHERE {first}");
    for (mischief, promise) in [
        (delete.clone(), "BROKE: no-loss"),
        (format!("{insert} FROM stormbox_outbox WHERE {first}"), "BROKE: bounded: message 0"),
        (format!("WITH moved AS ({delete} RETURNING *) {insert} FROM moved"), "BROKE: key-order"),
    ] {
        assert_ends(user.loadtest(&mischief, "drain/one-key --subject stormbox"), 1, promise).await;
    }
    for (case, table) in [("million-scheduled", "scheduled"), ("million-parked", "parked")] {
        let delete = format!("DELETE FROM stormbox_{table} WHERE id::text LIKE '%0001'");
        let command = user.loadtest(&delete, &format!("drain/{case}"));
        assert_ends(command, 1, "BROKE: the tables hold").await;
    }
    user.assert_nothing_is_left().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn repeated_runs_share_a_backlog_and_leave_nothing_behind() {
    let user = User::new().await;
    assert_ends(user.loadtest("SELECT", "drain/one-key idle/1-topic --runs 2"), 0, "2/2").await;

    let mut without_debezium = user.loadtest("SELECT", "drain/one-key");
    without_debezium.env("STORMBOX_SERVERS", user.folder.path());
    assert_ends(without_debezium, 1, "run `ci/install-servers debezium`").await;
    user.assert_nothing_is_left().await;
}
