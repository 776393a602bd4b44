//! Creating the tables, and what `verify` says when they are wrong.

use futures_util::future::join_all;
use libtest_mimic::Trial;
use stormbox::sql::{self, Migrated, SCHEMA_VERSION, SqlStore};
use stormbox::store::{DeadLetters, Store, StoreErrorKind};

use crate::site::{Database, Family, Site};

pub fn trials<DB: Database>() -> Vec<Trial> {
    trials![
        missing_tables_are_named_and_not_created,
        newer_tables_are_refused,
        incomplete_tables_are_refused,
        concurrent_migrations_all_succeed,
        printed_script_makes_the_same_tables,
        store_opened_by_url_uses_the_same_tables,
    ]
}

/// With the longest prefix there can be.
fn unmigrated<DB: Database>(site: &Site<DB>) -> SqlStore<DB> {
    site.store_with(|options| options.table_prefix = "p".repeat(40))
}

async fn assert_refused(store: &impl Store, saying: &str) {
    let error = store.verify().await.expect_err("verify");
    assert_eq!(error.kind(), StoreErrorKind::Schema, "{error}");
    assert!(error.to_string().contains(saying), "{error}");
}

async fn missing_tables_are_named_and_not_created<DB: Database>(site: &Site<DB>) {
    let elsewhere = match DB::FAMILY {
        Family::Sqlite => SqlStore::open(&format!("{}.none", site.url), &site.options).unwrap(),
        _ => site.store_with(|options| options.schema.as_mut().unwrap().push_str("_none")),
    };
    for store in [unmigrated(site), elsewhere] {
        assert_eq!(store.counts().await.expect_err("counts").kind(), StoreErrorKind::Schema);
        assert_refused(
            &store,
            "outbox and the tables beside it are missing; run `stormbox migrate`",
        )
        .await;
    }
    assert!(!std::fs::exists(format!("{}.none", site.url.replace("sqlite://", ""))).unwrap());
}

async fn newer_tables_are_refused(site: &Site<impl Database>) {
    site.run("INSERT INTO stormbox_migrations (version) VALUES (99)").await;
    assert_refused(&site.store, "version 99, newer than").await;
    assert_eq!(site.store.migrate().await.expect_err("migrate").kind(), StoreErrorKind::Schema);
}

async fn incomplete_tables_are_refused(site: &Site<impl Database>) {
    site.enqueue(&[site.message("kept")]).await;
    site.run("DROP TABLE stormbox_horizons").await;
    assert_refused(&site.store, "incomplete").await;

    // As a migration leaves MySQL when it is cut short.
    site.run("DELETE FROM stormbox_migrations").await;
    assert_refused(&site.store, "at version 0").await;
    assert_eq!(site.store.migrate().await.unwrap(), Migrated { from: 0, to: SCHEMA_VERSION });
    assert_eq!(site.counts().await, (1, 0, 0));
}

async fn concurrent_migrations_all_succeed<DB: Database>(site: &Site<DB>) {
    let store = match DB::FAMILY {
        Family::Sqlite => SqlStore::open(&format!("{}.new", site.url), &site.options).unwrap(),
        _ => unmigrated(site),
    };
    let outcomes = join_all((0..6).map(|_| store.migrate())).await;
    let mut found: Vec<_> = outcomes.into_iter().map(|done| done.expect("migrate").from).collect();
    found.sort();
    assert_eq!(found, [0, 1, 1, 1, 1, 1].map(|done| done * SCHEMA_VERSION));
}

async fn printed_script_makes_the_same_tables(site: &Site<impl Database>) {
    let store = unmigrated(site);
    // A statement at a time, as many tools send them.
    for statement in store.migration_script().split_terminator(";\n") {
        site.run(statement).await;
    }
    store.verify().await.expect("verify");
    assert_eq!(store.migrate().await.expect("migrate").from, SCHEMA_VERSION);

    site.run(&format!("INSERT INTO {}outbox (topic, payload) VALUES ('t', '')", "p".repeat(40)))
        .await;
    let relay = stormbox::store::RelayId(site.clock.new_id());
    assert_eq!(store.survey(relay, &[None]).await.expect("survey").len(), 1);
    assert_eq!(site.counts().await, (0, 0, 0), "the two sets of tables are apart");
}

async fn store_opened_by_url_uses_the_same_tables(site: &Site<impl Database>) {
    site.enqueue(&[site.message("")]).await;
    let store = sql::open(&site.url, &site.options).expect("open");
    assert_eq!(store.counts().await.expect("counts").pending, 1);

    let scheme = site.url.split_once(':').unwrap().0;
    for bad in [
        "oracle://user:secret@127.0.0.1/db".into(),
        "secret".into(),
        "sqlite://:memory:".into(),
        format!("{scheme}://user:secret/1@127.0.0.1/db?mode=secret"),
        format!("{scheme}://127.0.0.1/db?sslmode=secret"),
    ] {
        let error = sql::open(&bad, &<_>::default()).err().expect(&bad);
        assert!(!format!("{error} {error:?}").contains("secret"), "{error}");
    }
}
