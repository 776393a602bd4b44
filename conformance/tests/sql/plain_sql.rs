//! Producing on the application's own connection, with the library and without it.

use libtest_mimic::Trial;
use stormbox::sql::sqlx::Connection;
use stormbox::store::{DeadLetters, Selection, Verdict};
use stormbox::{Envelope, Outbox, Relay};

use crate::memory_broker::MemoryBroker;
use crate::site::{Database, Family, Site, payloads, starts, until};

pub fn trials<DB: Database>() -> Vec<Trial> {
    trials![
        insert_needs_only_a_topic_and_a_payload,
        insert_may_give_an_id_and_headers,
        insert_that_could_not_be_relayed_is_refused,
        insert_cannot_choose_its_lane,
        bad_row_is_dead_with_its_reason_and_delays_only_its_key,
        enqueue_joins_the_transaction_at_any_isolation_level,
        largest_messages_fit_in_one_enqueue,
    ]
}

async fn insert_needs_only_a_topic_and_a_payload(site: &Site<impl Database>) {
    site.run(
        "INSERT INTO stormbox_outbox (topic, message_key, kind, payload)
            VALUES ('orders', 'a', 'placed', 'z'), ('orders', 'a', NULL, ''),
                ('orders', 'a', 'é', 'x');
        INSERT INTO stormbox_outbox (topic, payload) VALUES ('orders', 'keyless')",
    )
    .await;
    site.enqueue(&[site.message("from the library")]).await;
    let rows = site.pending().await;
    assert_eq!(payloads(&rows), ["z", "", "x", "keyless", "from the library"]);
    let kinds: Vec<_> = rows.iter().map(|row| row.message.kind.as_deref()).collect();
    assert_eq!(kinds, [Some("placed"), None, Some("é"), None, None]);
    assert_eq!((rows[0].lane, &rows[3].message.key), (rows[4].lane, &None));
    assert!(rows.iter().all(|row| row.defect.is_none() && row.message.enqueued_at.is_some()));
    let ids = std::collections::BTreeSet::from_iter(rows.iter().map(|row| row.message.id));
    assert_eq!(ids.len(), rows.len());
}

async fn insert_may_give_an_id_and_headers(site: &Site<impl Database>) {
    site.run(
        r#"INSERT INTO stormbox_outbox (id, topic, headers, payload)
        VALUES ('0193A7F0-0000-7000-8000-00000000007F', 'orders', '{ "tenant": "é" }', 'p')"#,
    )
    .await;
    let message = site.pending().await.remove(0).message;
    assert_eq!(message.id.to_string(), "0193a7f0-0000-7000-8000-00000000007f");
    assert_eq!(Vec::from_iter(message.headers), [("tenant".into(), "é".into())]);
    // Its row must be found again, though the id was written in capitals.
    assert_eq!(relay_until(site, (0, 0, 0)).await, ["p"]);
}

async fn insert_that_could_not_be_relayed_is_refused(site: &Site<impl Database>) {
    for (column, value) in
        [("id", "'not-a-uuid'"), ("id", "'0193a7f0-0000-7000-8000-00000000007g'"), ("id", "NULL")]
    {
        let insert = format!(
            "INSERT INTO stormbox_outbox ({column}, topic, payload) VALUES ({value}, 'orders', 'p')"
        );
        assert!(site.try_run(&insert).await.is_err(), "{insert}");
    }
    let no_payload = "INSERT INTO stormbox_outbox (topic, payload) VALUES ('orders', NULL)";
    assert!(site.try_run(no_payload).await.is_err());
}

async fn insert_cannot_choose_its_lane<DB: Database>(site: &Site<DB>) {
    let insert = "INSERT INTO stormbox_outbox (lane, topic, message_key, payload)
        VALUES (99, 'orders', 'a', 'p')";
    // PostgreSQL replaces the lane, and the others refuse it.
    let is_taken = site.try_run(insert).await.is_ok();
    assert_eq!(is_taken, DB::FAMILY == Family::Postgres);
    site.enqueue(&[site.message("next")]).await;
    let rows = site.pending().await;
    assert_eq!(rows.len(), 1 + usize::from(is_taken));
    assert!(rows.iter().all(|row| row.lane == rows[0].lane));
}

async fn bad_row_is_dead_with_its_reason_and_delays_only_its_key<DB: Database>(site: &Site<DB>) {
    let too_large = match DB::FAMILY {
        Family::Postgres => "repeat('x', 15728641)::bytea",
        Family::MySql => "repeat('x', 15728641)",
        Family::Sqlite => "zeroblob(15728641)",
    };
    let long_key = format!("'{}'", "k".repeat(5000));
    let mut bad = vec![
        ("'a'", "NULL", "'{secret'", "'p'", "the headers are not a JSON object of strings"),
        (
            "'b'",
            "NULL",
            r#"'{"secret": 1}'"#,
            "'p'",
            "the headers are not a JSON object of strings",
        ),
        ("'c'", "NULL", r#"'{"id": "secret"}'"#, "'p'", "the header name \"id\" is reserved"),
        (
            "'d'",
            "NULL",
            "NULL",
            too_large,
            "the payload is 15728641 bytes long; the limit is 15728640",
        ),
        (&long_key, "NULL", "NULL", "'p'", "the key is 5000 bytes long; the limit is 4096"),
    ];
    let mut bad_topics = vec![("''", "the topic is empty")];
    if DB::FAMILY != Family::Postgres {
        bad.push(("'e'", "x'ff'", "NULL", "'p'", "the kind is not UTF-8"));
        bad.push(("x'ff'", "NULL", "NULL", "'p'", "the key is not UTF-8"));
        let topic = if DB::FAMILY == Family::Sqlite { "CAST(x'ff' AS TEXT)" } else { "x'ff'" };
        bad_topics.push((topic, "the topic is not UTF-8, or holds a NUL"));
    }

    let insert = "INSERT INTO stormbox_outbox (topic, message_key, kind, headers, payload) VALUES";
    let mut reasons = Vec::new();
    for (key, kind, headers, payload, reason) in bad {
        site.run(&format!("{insert} ('orders', {key}, {kind}, {headers}, {payload})")).await;
        reasons.push(reason);
    }
    for (topic, reason) in bad_topics {
        site.run(&format!("{insert} ({topic}, NULL, NULL, NULL, 'p')")).await;
        reasons.push(reason);
    }
    site.enqueue(&[site.message("held"), site.message("free").with_key("z")]).await;

    assert_eq!(relay_until(site, (0, 1, reasons.len() as u64)).await, ["free"]);
    let letters = site.store.list(&Selection::All, 0, 100).await.expect("list");
    assert_eq!(Vec::from_iter(letters.iter().map(|letter| &letter.reason)), reasons);
    site.store.decide(&Selection::All, Verdict::Discard).await.expect("decide");
    assert_eq!(relay_until(site, (0, 0, 0)).await, ["held"]);
}

/// Runs a relay until the counts are these, and returns what it published.
async fn relay_until(site: &Site<impl Database>, counts: (u64, u64, u64)) -> Vec<String> {
    let broker = MemoryBroker::default();
    let relay = Relay::new(std::sync::Arc::new(site.store.clone()), broker.shared());
    relay.run(until(async || site.counts().await == counts)).await.expect("relay");
    broker.published()
}

async fn enqueue_joins_the_transaction_at_any_isolation_level<DB: Database>(site: &Site<DB>) {
    let (outbox, mut connection) = (Outbox::new(site.store.clone()), site.connect().await);
    let mut expected = Vec::new();
    for start in starts::<DB>() {
        for commits in [false, true] {
            let start = stormbox::sql::sqlx::AssertSqlSafe(start.clone());
            let mut transaction = connection.begin_with(start).await.expect("begin");
            let id = outbox.enqueue(&mut transaction, Envelope::new("orders", "")).await.unwrap();
            let mut savepoint = transaction.begin().await.expect("savepoint");
            outbox.enqueue(&mut savepoint, Envelope::new("orders", "undone")).await.unwrap();
            savepoint.rollback().await.expect("rollback");
            assert_eq!(site.pending().await.len(), expected.len());
            if commits {
                transaction.commit().await.expect("commit");
                expected.push(id);
            }
        }
    }
    assert_eq!(Vec::from_iter(site.pending().await.iter().map(|row| row.message.id)), expected);
}

async fn largest_messages_fit_in_one_enqueue(site: &Site<impl Database>) {
    let largest = |byte| {
        let payload = vec![byte; Envelope::PAYLOAD_BYTES_MAX].into();
        let escaped = "\u{1}".repeat(Envelope::HEADER_BYTES_MAX - 1);
        Envelope { payload, ..site.message("") }.with_header("h", escaped)
    };
    let messages = [site.message("small"), largest(0), largest(b'\'')];
    site.enqueue(&messages).await;
    let read = site.pending().await.into_iter();
    assert!(read.map(|row| Envelope { enqueued_at: None, ..row.message }).eq(messages));
}
