//! Routes, handlers and settings that cannot work are refused before any message is touched.

use std::time::Duration;

use stormbox::sql::{Options, SqliteStore};
use stormbox::{Bytes, Error, Handler, Inbox, SeenIds, Settings, To};

use crate::support::{GIVE_UP_AFTER, Paid, Placed, Sent, Shop, take_note};

#[track_caller]
fn assert_refused<T>(result: Result<T, Error>, cause: &str) {
    let error = result.err().unwrap_or_else(|| panic!("it was not refused: {cause}")).to_string();
    assert!(error.contains(cause), "{error}");
}

async fn start(inbox: Inbox<SqliteStore>) -> Result<(), Error> {
    inbox.run(tokio::time::sleep(GIVE_UP_AFTER)).await
}

#[tokio::test]
async fn routes() {
    let shop = Shop::open().await;
    let route = |to: &[To]| shop.outbox().with_route::<Placed>(to);
    let twice = route(&[To::Broker]).unwrap().with_route::<Placed>(&[To::Listener("a")]);
    assert_refused(twice, r#"route for "orders": the kind "order.placed" has a route already"#);
    assert_refused(shop.outbox_to_clerk().with_topic_route("orders", &[To::Broker]), "already");
    assert_refused(route(&[]), "it leads nowhere");
    assert_refused(route(&[To::Listener("a"), To::Listener("a")]), r#"listener "a" twice"#);
    assert_refused(route(&[To::Listener("")]), "the listener is empty");
    assert_refused(shop.outbox().with_topic_route("", &[To::Broker]), "the topic is empty");
}

#[tokio::test]
async fn handlers() {
    let shop = Shop::open().await;
    let outbox = shop.outbox().with_route::<Placed>(&[To::Listener("clerk")]).unwrap();
    let (placed, paid) = (Handler::new(take_note::<Placed>), Handler::new(take_note::<Paid>));
    let sound = || outbox.inbox().handle("clerk", placed.clone());
    for (inbox, cause) in [
        (outbox.inbox(), r#""clerk": the outbox routes "order.placed" on "orders" to it, and it"#),
        (sound().handle("clerk", placed.clone()), r#"it has two for "order.placed" on "orders""#),
        (sound().handle("clerk", paid), r#"does not route "order.paid" on "orders" to it"#),
        (sound().handle("clark", placed.clone()), r#""clark": nothing brings it "order.placed""#),
        (sound().handle("clerk", Handler::new(take_note::<Sent>)), "give the inbox a broker"),
        (sound().handle("clerk", Handler::new(take_note::<Bytes>)), "needs `on_topic`"),
        (sound().handle("", placed.clone()), "the consumer is empty"),
        (sound().handle("clerk", Handler::ignore_rest("")), "the topic is empty"),
    ] {
        assert_refused(start(inbox).await, cause);
    }
    assert_refused(SeenIds::new(shop.store.clone(), ""), "the consumer is empty");
}

#[tokio::test]
async fn settings() {
    let shop = Shop::open().await;
    let inbox = shop.outbox_to_clerk().inbox().handle("clerk", Handler::new(take_note::<Placed>));
    let changed = |change: fn(&mut Settings)| {
        let mut settings = Settings::default();
        change(&mut settings);
        settings
    };
    for (settings, cause) in [
        (changed(|it| it.lease = it.store_timeout), "`lease` must be longer than `store_timeout`"),
        (changed(|it| it.topic("orders").attempts_max = Some(0)), r#"`attempts_max` of topic "or"#),
        (changed(|it| it.topic("a").retry_delay_min = Some(Duration::from_hours(1))), "at most"),
        (changed(|it| it.topic("a").archive_for = Some(Duration::from_millis(1))), "`archive_for`"),
        (changed(|it| it.topic("").attempts_max = Some(1)), "`topics`"),
        (changed(|it| it.topic("ordres").handlers_max = Some(1)), "it has no handler here"),
    ] {
        assert_refused(start(inbox.clone().with_settings(settings)).await, cause);
    }
    let seen = SeenIds::new(shop.store.clone(), "clerk").unwrap();
    assert_refused(seen.with_settings(changed(|it| it.id_retention = Duration::ZERO)), "`id_ret");
}

#[tokio::test]
async fn missing_tables() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/absent.db", folder.path().display());
    let inbox = Inbox::new(SqliteStore::open(&url, &Options::default()).unwrap());
    let error = stormbox::testing::drain(&inbox).await.unwrap_err().to_string();
    assert!(error.contains("stormbox migrate"), "{error}");
    assert_refused(start(inbox).await, "stormbox migrate");
}
