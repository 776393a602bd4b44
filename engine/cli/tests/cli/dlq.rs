//! Dead letters. The relay that makes and mends them runs in the test, on a stand-in broker.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use stormbox::broker::{Broker, Run, RunOutcome, Subscription};
use stormbox::sql::{self, Options};
use stormbox::{Envelope, Failure, Relay, async_trait};

use crate::support::{Sqlite, counts, eventually, status};

const FIRST: &str = "00000000-0000-4000-8000-00000000000a";
const SECOND: &str = "00000000-0000-4000-8000-00000000000b";
const UNKNOWN: &str = "00000000-0000-4000-8000-00000000000c";

/// Rejects the kind `poison`, until it is mended.
struct Picky {
    is_mended: bool,
    taken: Mutex<Vec<Envelope>>,
}

#[async_trait]
impl Broker for Picky {
    async fn probe(&self, _: &str) -> Result<(), Failure> {
        Ok(())
    }

    async fn publish(&self, _: &str, runs: &[Run<'_>], _: Duration) -> Vec<RunOutcome> {
        let is_good = |one: &&&Envelope| self.is_mended || one.kind.as_deref() != Some("poison");
        let take = |run: &Run| {
            let confirmed = run.iter().take_while(is_good).count();
            self.taken.lock().unwrap().extend(run[..confirmed].iter().copied().cloned());
            let failure = (confirmed < run.len()).then(|| Failure::reject("no\x1b[2J\nthanks"));
            RunOutcome::new(confirmed, failure)
        };
        runs.iter().map(take).collect()
    }

    async fn subscribe(&self, _: &str, _: &str) -> Result<Box<dyn Subscription>, Failure> {
        Err(Failure::unavailable("it only takes messages"))
    }
}

/// Relays until `status` shows `wanted`, and returns the kinds that the broker took.
async fn relay_until(database: &Sqlite, is_mended: bool, wanted: Value) -> Vec<String> {
    let broker = Arc::new(Picky { is_mended, taken: Mutex::default() });
    let store = sql::open(&database.url, &Options::default()).unwrap();
    let is_reached = eventually(async || status(&database.url).await == wanted);
    Relay::new(store, broker.clone()).run(is_reached).await.unwrap();
    assert_eq!(status(&database.url).await, wanted);
    broker.taken.lock().unwrap().iter().filter_map(|message| message.kind.clone()).collect()
}

/// Two dead letters, and one message behind the first.
async fn poisoned() -> Sqlite {
    let database = Sqlite::migrated().await;
    let enqueue = format!(
        r#"INSERT INTO stormbox_outbox (id, topic, message_key, kind, headers, payload) VALUES
            ('{FIRST}', 'orders', 'a', 'poison', '{{"tenant":"é"}}', CAST('{{"n":1}}' AS BLOB)),
            ('{SECOND}', 'orders', NULL, 'poison', NULL, x'ff00');
        INSERT INTO stormbox_outbox (topic, message_key, kind, payload)
            VALUES ('orders', 'a', 'follower', x'');
        UPDATE stormbox_outbox SET enqueued_at = 1700000000000000"#
    );
    database.execute(&enqueue).await;
    assert_eq!(relay_until(&database, false, counts(0, 1, 2)).await, [""; 0]);
    database
}

#[tokio::test]
async fn list_and_show_tell_what_died_and_why() {
    let database = poisoned().await;
    let mut first = json!({
        "id": FIRST, "topic": "orders", "consumer": null, "key": "a", "kind": "poison",
        "enqueued_at": "2023-11-14T22:13:20Z", "attempts": 1, "reason": "no\x1b[2J\nthanks",
    });
    let letters = async |arguments| database.run(arguments).await.json()["dead_letters"].take();
    let listed = letters(&["dlq", "list", "--json"]).await;
    assert_eq!((&listed[0], &listed[1]["id"], &listed[2]), (&first, &json!(SECOND), &Value::Null));

    (first["headers"], first["payload"]) = (json!({ "tenant": "é" }), json!(r#"{"n":1}"#));
    assert_eq!(letters(&["dlq", "show", FIRST, "--json"]).await, json!([first]));
    assert_eq!(letters(&["dlq", "show", SECOND, "--json"]).await[0]["payload_base64"], "/wA=");
    database.run(&["dlq", "show", UNKNOWN]).await.assert_failed(1, UNKNOWN);
}

#[tokio::test]
async fn stored_text_cannot_drive_the_terminal() {
    let database = poisoned().await;
    let listed = database.run(&["dlq", "list"]).await.stdout;
    let shown = database.run(&["dlq", "show", FIRST]).await.stdout;
    assert_eq!(listed.lines().count(), 3, "{listed}");
    assert!(shown.contains(r#"{"n":1}"#) && shown.contains("tenant: é"), "{shown}");
    for text in [listed, shown] {
        assert!(text.contains(FIRST) && text.contains(r"no\u{1b}[2J\nthanks"), "{text}");
    }
}

#[tokio::test]
async fn replayed_message_goes_ahead_of_what_waited_behind_it() {
    let database = poisoned().await;
    let replayed = database.run(&["dlq", "replay", FIRST, "--json"]).await.json();
    assert_eq!(replayed, json!({ "replayed": 1 }));
    assert_eq!(relay_until(&database, true, counts(0, 0, 1)).await, ["poison", "follower"]);
}

#[tokio::test]
async fn discarded_message_is_never_sent_and_frees_its_key() {
    let database = poisoned().await;
    let discarded = database.run(&["dlq", "discard", "--all", "--yes", "--json"]).await.json();
    assert_eq!(discarded, json!({ "discarded": 2 }));
    assert_eq!(relay_until(&database, true, counts(0, 0, 0)).await, ["follower"]);
    assert_eq!(database.run(&["dlq", "list"]).await.stdout, "no dead letters\n");
}

#[tokio::test]
async fn nothing_changes_without_consent_or_with_a_mistyped_id() {
    let database = poisoned().await;
    database.run(&["dlq", "discard", FIRST]).await.assert_failed(2, "--yes");
    database.run(&["dlq", "replay", "--all"]).await.assert_failed(2, "--yes");
    database.run(&["dlq", "discard", FIRST, UNKNOWN, "--yes"]).await.assert_failed(1, UNKNOWN);
    assert_eq!(status(&database.url).await, counts(0, 1, 2));
}

/// util-linux's `script` gives the command a terminal.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn consent_does_not_cover_what_dies_while_the_question_is_open() {
    use std::io::{BufRead, BufReader, Write};
    use std::process::{Command, Stdio};

    let database = poisoned().await;
    let mut terminal = Command::new("script")
        .args(["-qec", r#""$BINARY" dlq discard --all"#, "/dev/null"])
        .envs([("SHELL", "/bin/sh"), ("BINARY", env!("CARGO_BIN_EXE_stormbox"))])
        .env("STORMBOX_DATABASE", &database.url)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .expect("the program `script`");
    let (mut screen, mut question) = (BufReader::new(terminal.stdout.take().unwrap()), Vec::new());
    screen.read_until(b'?', &mut question).unwrap();
    assert_eq!(String::from_utf8_lossy(&question), "Really discard 2 dead letters?");

    let late =
        "INSERT INTO stormbox_outbox (topic, kind, payload) VALUES ('orders', 'poison', x'')";
    database.execute(late).await;
    relay_until(&database, false, counts(0, 1, 3)).await;
    terminal.stdin.as_mut().unwrap().write_all(b"y\n").unwrap();
    assert!(terminal.wait().unwrap().success());
    assert_eq!(relay_until(&database, true, counts(0, 0, 1)).await, ["follower"]);
}

#[tokio::test]
async fn list_has_every_dead_letter_however_many() {
    let database = Sqlite::migrated().await;
    let enqueue = "INSERT INTO stormbox_outbox (topic, message_key, kind, payload)
        WITH RECURSIVE keys (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM keys WHERE n < 99)
        SELECT 'orders', CAST(n AS TEXT), 'poison', x'' FROM keys";
    database.execute(enqueue).await;
    relay_until(&database, false, counts(0, 0, 100)).await;
    let listed = database.run(&["dlq", "list", "--json"]).await.json();
    let keys = listed["dead_letters"].as_array().unwrap().iter().map(|letter| &letter["key"]);
    assert_eq!(Value::from_iter(keys.cloned()), Value::from_iter((0..100).map(|n| n.to_string())));
}
