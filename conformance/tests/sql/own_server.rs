//! What needs a server set up in a special way, or one that may be killed.

use std::time::Duration;

use libtest_mimic::Trial;
use stormbox::sql::sqlx::{Connection, MySql, Postgres};
use stormbox::sql::{Options, SqlStore};
use stormbox::store::{DeadLetters, Store, StoreErrorKind, Transactional};
use stormbox::{Failure, FailureKind, TokioClock};
use stormbox_servers::{Direction, Kind, Server};

use crate::handlers::{CREATE_EFFECTS, consume_mixed_batch};
use crate::site::{Database, LONG, on_runtime};

pub fn trials() -> Vec<Trial> {
    macro_rules! on {
        ($($name:ident: $($kind:ident $database:ident),+;)*) => {
            vec![$($(on_runtime(
                format!("own_server::{}::{}", Kind::$kind, stringify!($name)),
                async || $name::<$database>(Kind::$kind).await,
            )),+),*]
        };
    }
    on! {
        tls_and_password_are_checked: Postgres Postgres, MySql MySql;
        outage_is_no_messages_fault_and_ends_by_itself: Postgres Postgres, MySql MySql;
        language_and_isolation_defaults_change_nothing: MySql MySql;
        publication_of_all_tables_changes_nothing: Postgres Postgres;
    }
}

fn open<DB: Database>(url: &str) -> SqlStore<DB> {
    SqlStore::open(url, &Options::default()).expect("open")
}

async fn tls_and_password_are_checked<DB: Database>(kind: Kind) {
    let options = stormbox_servers::Options { secure: true, ..<_>::default() };
    let server = Server::start(kind, &options).await.expect("start");
    let (url, password) = (server.url(), server.endpoint().password.clone().expect("a password"));
    let store = open::<DB>(&url);
    store.migrate().await.expect("migrate");
    assert!(!format!("{store:?}").contains(&password));

    let without_authority = url.split_once('&').expect("a second parameter").0;
    for (url, cause) in [
        (&*url.replace(&password, &format!("{password}x")), "password"),
        (without_authority, "certificate"),
    ] {
        let error = open::<DB>(url).verify().await.expect_err("verify");
        assert_eq!(error.kind(), StoreErrorKind::Unavailable);
        let shown = format!("{error} {error:?}");
        assert!(shown.contains(cause) && !shown.contains(&password), "{shown}");
    }
}

async fn outage_is_no_messages_fault_and_ends_by_itself<DB: Database>(kind: Kind) {
    let server = Server::start(kind, &<_>::default()).await.expect("start");
    let (link, clock) = (server.link(0), TokioClock::shared());
    link.cut();
    let options = Options { relay_connections_max: 1, ..Options::default() };
    let store = SqlStore::<DB>::open(&link.url(), &options).expect("it needs no server");
    assert_eq!(store.verify().await.expect_err("verify").kind(), StoreErrorKind::Unavailable);
    link.heal();
    store.migrate().await.expect("migrate");

    // A call that is given up must not keep the pool's only connection.
    link.stall(Direction::Both);
    assert!(clock.timeout(Duration::from_millis(100), store.counts()).await.is_none());
    link.heal();
    store.counts().await.expect("counts");

    let mut transaction = store.begin(LONG).await.expect("begin");
    server.kill().await.expect("kill");
    let error = DB::script(transaction.connection(), "SELECT 1".into()).await.expect_err("select");
    assert_eq!(Failure::from(error).kind, FailureKind::Blocked);
    assert_eq!(transaction.rollback().await.unwrap_err().kind(), StoreErrorKind::Unavailable);
    server.restart().await.expect("restart");
    // On the connection from before the restart.
    assert_eq!(store.purge_ids("billing", LONG, 1).await.expect("purge"), 0);
}

async fn language_and_isolation_defaults_change_nothing<DB: Database>(kind: Kind) {
    let settings = [("lc_messages", "de_DE"), ("transaction_isolation", "READ-UNCOMMITTED")];
    let settings = settings.map(|(name, value)| (name.into(), value.into())).into();
    let options = stormbox_servers::Options { settings, ..<_>::default() };
    let server = Server::start(kind, &options).await.expect("start");
    let store = open::<DB>(&server.url());
    let error = store.verify().await.expect_err("verify");
    assert_eq!(error.kind(), StoreErrorKind::Schema);
    assert!(error.to_string().contains("existiert nicht"), "{error}");

    store.migrate().await.expect("migrate");
    server.sql(CREATE_EFFECTS).await.expect("create");
    consume_mixed_batch(&store, "effects".into()).await;
    assert_eq!(server.sql("SELECT sum(number) FROM effects").await.expect("sum"), "111");

    let mut open = DB::Connection::connect(&server.url()).await.expect("connect");
    let insert = "BEGIN; INSERT INTO stormbox_outbox (topic, payload) VALUES ('orders', '')";
    DB::script(&mut open, insert.into()).await.expect("insert");
    assert_eq!(store.counts().await.expect("counts").pending, 0);
}

async fn publication_of_all_tables_changes_nothing<DB: Database>(kind: Kind) {
    let server = Server::start(kind, &<_>::default()).await.expect("start");
    server.sql("CREATE PUBLICATION everything FOR ALL TABLES").await.expect("publish");
    let store = open::<DB>(&server.url());
    store.migrate().await.expect("migrate");
    for table in
        ["outbox", "parked", "scheduled", "archive", "lanes", "relays", "inbox", "horizons"]
    {
        server.sql(&format!("DELETE FROM stormbox_{table}")).await.expect(table);
    }
    server.sql(CREATE_EFFECTS).await.expect("create");
    consume_mixed_batch(&store, "effects".into()).await;
    assert_eq!(server.sql("SELECT sum(number) FROM effects").await.expect("sum"), "111");
}
