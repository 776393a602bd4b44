//! `migrate` and `status`, and what every command makes of the wrong tables.

use std::time::Duration;

use serde_json::json;
use stormbox::sql::{Options, SCHEMA_VERSION, SqliteStore};
use stormbox::{Envelope, Outbox};

use crate::support::{Sqlite, broken_server, counts, status, stormbox};

const ENQUEUE: &str = "INSERT INTO stormbox_outbox (topic, payload) VALUES ('orders', x'00')";

#[tokio::test]
async fn migrating_again_keeps_the_messages() {
    let database = Sqlite::absent();
    let migrate = async || database.run(&["migrate", "--json"]).await.json();
    assert_eq!(migrate().await, json!({ "from": 0, "to": SCHEMA_VERSION }));
    database.execute(ENQUEUE).await;
    assert_eq!(migrate().await, json!({ "from": SCHEMA_VERSION, "to": SCHEMA_VERSION }));
    assert_eq!(status(&database.url).await, counts(1, 0, 0));
    assert_eq!(database.run(&["status"]).await.stdout, "pending  1\nparked   0\ndead     0\n");
}

#[tokio::test]
async fn scheduled_messages_are_counted_among_the_parked() {
    let database = Sqlite::migrated().await;
    database.execute(ENQUEUE).await;
    let outbox = Outbox::new(SqliteStore::open(&database.url, &Options::default()).unwrap());
    let (mut connection, mut ids) = (database.connect().await, Vec::new());
    for hours in 1..=3 {
        let (message, delay) = (Envelope::new("orders", ""), Duration::from_hours(hours));
        ids.push(outbox.schedule(&mut connection, message, delay).await.unwrap());
    }
    assert!(outbox.cancel(&mut connection, ids[0]).await.unwrap());

    let expected = json!({ "pending": 1, "parked": 2, "dead": 0, "scheduled": 2 });
    assert_eq!(status(&database.url).await, expected);
    let text = database.run(&["status"]).await.stdout;
    assert_eq!(text, "pending  1\nparked   2 (2 scheduled)\ndead     0\n");
}

#[tokio::test]
async fn printed_script_makes_working_tables() {
    let database = Sqlite::absent();
    let printed = database.run(&["migrate", "--print"]).await;
    assert_eq!(database.folder.path().read_dir().unwrap().count(), 0, "it touched the database");
    database.execute(&printed.stdout).await;
    database.execute(ENQUEUE).await;
    assert_eq!(status(&database.url).await, counts(1, 0, 0));
}

#[tokio::test]
async fn printing_needs_no_server() {
    for scheme in ["postgres", "mysql"] {
        let url = format!("{scheme}://{}/shop", broken_server());
        let names = ["--schema", "messaging", "--table-prefix", "shop_"];
        let print = [&["migrate", "--print", "--json", "--database", &url][..], &names].concat();
        let script = stormbox(&print).await.json()["sql"].to_string().replace(['\\', '"', '`'], "");
        assert!(script.contains("CREATE TABLE IF NOT EXISTS messaging.shop_outbox"), "{script}");
    }
}

#[tokio::test]
async fn a_prefix_keeps_two_outboxes_apart() {
    let database = Sqlite::migrated().await;
    database.execute(ENQUEUE).await;
    let prefixed = async |command| database.run(&[command, "--json", "--table-prefix=shop_"]).await;
    prefixed("status").await.assert_failed(1, "shop_outbox");
    prefixed("migrate").await.json();
    assert_eq!(prefixed("status").await.json(), counts(0, 0, 0));
    assert_eq!(status(&database.url).await, counts(1, 0, 0));
}

async fn assert_every_command_fails(database: &Sqlite, cause: &str) {
    let broker = format!("kafka://{}", broken_server());
    for command in [&["status"][..], &["dlq", "list"], &["relay", "--broker", &broker]] {
        database.run(command).await.assert_failed(1, cause);
    }
}

#[tokio::test]
async fn missing_tables_are_named_and_not_created() {
    let database = Sqlite::absent();
    assert_every_command_fails(&database, "run `stormbox migrate`").await;
    assert_eq!(database.folder.path().read_dir().unwrap().count(), 0);

    database.execute("CREATE TABLE orders (id INTEGER)").await;
    assert_every_command_fails(&database, "run `stormbox migrate`").await;
    assert_eq!(database.number("SELECT count(*) FROM sqlite_schema").await, 1);
}

#[tokio::test]
async fn newer_tables_are_refused() {
    let database = Sqlite::migrated().await;
    database.execute("INSERT INTO stormbox_migrations (version) VALUES (999)").await;
    assert_every_command_fails(&database, "version 999, newer").await;
    database.run(&["migrate"]).await.assert_failed(1, "version 999, newer");
}
