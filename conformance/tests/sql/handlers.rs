//! What a handler's own SQL can do to its transaction, and whose failure that is.

use std::time::Duration;

use futures_util::future::join;
use libtest_mimic::Trial;
use stormbox::sql::SqlStore;
use stormbox::sql::sqlx::Connection;
use stormbox::store::{
    Arrival, Completion, DeadLetters, Store, StoreErrorKind, Topic, Transactional,
};
use stormbox::{Bytes, Envelope, Failure, FailureKind, Handler, Inbox, Received, TokioClock};

use crate::memory_broker::MemoryBroker;
use crate::site::{Database, Family, LONG, Site, delivery, orders, payloads, until};

pub fn trials<DB: Database>() -> Vec<Trial> {
    let mut all = trials![
        batch_of_new_known_and_repeated_ids_takes_effect_once,
        own_error_spends_an_attempt_and_quotes_no_value,
        transaction_that_a_handler_ended_completes_nothing,
        nested_transaction_is_a_savepoint,
    ];
    if DB::CAPABILITIES.concurrent_writers {
        all.extend(trials![deadlock_is_not_the_messages_fault]);
    }
    if DB::FAMILY != Family::MySql {
        all.extend(trials![deferred_constraint_is_a_refusal]);
    }
    all
}

pub const CREATE_EFFECTS: &str = "CREATE TABLE effects (number INTEGER NOT NULL)";

/// Takes its time, and then writes the message's payload, a number, to a table.
pub fn record<DB: Database>(table: String, time: Duration) -> Handler<DB::Connection> {
    let write = async move |on: &mut DB::Connection, message: Received<Bytes>| {
        tokio::time::sleep(time).await;
        let number: u32 = String::from_utf8_lossy(&message).parse().map_err(Failure::reject)?;
        Ok(DB::script(on, format!("INSERT INTO {table} VALUES ({number})")).await?)
    };
    Handler::new(write).on_topic("orders")
}

/// Consumes new ids, a known one and one twice, while a rival records the same new ones. Each of
/// the numbers 1, 10 and 100 should reach `table` once.
pub async fn consume_mixed_batch<DB: Database>(store: &SqlStore<DB>, table: String) {
    let clock = TokioClock::shared();
    let [known, new, twice] =
        ["1", "10", "100"].map(|number| Envelope::new("orders", number).with_id(clock.new_id()));
    let admit = async |message: &Envelope| {
        let arrival = [Arrival { message: message.clone(), defect: None }];
        store.admit(&Topic::local("billing", "orders"), &arrival).await.expect("admit")
    };
    admit(&known).await;
    for _ in 0..10 {
        let nothing = Envelope::new("orders", "0").with_id(clock.new_id());
        let (first, second) = join(admit(&nothing), admit(&nothing)).await;
        assert_ne!(first, second);
    }

    let broker = MemoryBroker::delivering([&twice, &known, &new, &twice]);
    let inbox = Inbox::<SqlStore<DB>>::new(store.clone()).with_broker(broker.shared());
    let inbox = inbox.handle("billing", record::<DB>(table, Duration::ZERO));
    let is_done =
        async || broker.is_acknowledged() && store.counts().await.unwrap() == <_>::default();
    inbox.run(until(is_done)).await.expect("inbox");
}

async fn batch_of_new_known_and_repeated_ids_takes_effect_once(site: &Site<impl Database>) {
    site.run(CREATE_EFFECTS).await;
    consume_mixed_batch(&site.store, site.table("effects")).await;
    assert_eq!(site.number("SELECT count(*) FROM effects").await, 13);
    assert_eq!(site.number("SELECT count(DISTINCT number) FROM effects").await, 4);
}

async fn own_error_spends_an_attempt_and_quotes_no_value<DB: Database>(site: &Site<DB>) {
    site.run(
        "CREATE TABLE cards (name VARCHAR(20) PRIMARY KEY,
            cents INTEGER NOT NULL CHECK (cents < 9));
        INSERT INTO cards VALUES ('secret', 1)",
    )
    .await;
    for statement in [
        "INSERT INTO cards VALUES ('secret', 1)",
        "INSERT INTO cards VALUES ('secret 2', NULL)",
        "INSERT INTO cards VALUES ('secret 2', 10)",
        "INSERT INTO cards VALUES ('other', 'secret')",
        "INSERT INTO no_such_table VALUES ('secret')",
    ] {
        let error = async || site.try_run(statement).await.expect_err(statement);
        let failure = Failure::from(error().await);
        assert_eq!(failure.kind, FailureKind::Retry, "{failure}");
        let shown = format!("{failure:?} {:?}", stormbox::store::StoreError::from(error().await));
        assert!(!shown.contains("secret"), "{shown}");
    }
}

async fn transaction_that_a_handler_ended_completes_nothing<DB: Database>(site: &Site<DB>) {
    let (lease, rows) = site.line(1).await;
    let mut mischief = vec!["ROLLBACK", "ROLLBACK; BEGIN", "COMMIT"];
    if DB::FAMILY == Family::Postgres {
        // An error that the handler swallows. COMMIT would then roll back, and report success.
        mischief.push("SELECT 1 / 0");
    }
    for statement in mischief {
        let spoiled = async || {
            let mut transaction = site.store.begin(LONG).await.expect("begin");
            let _ = DB::script(transaction.connection(), statement.into()).await;
            transaction
        };
        let completion =
            spoiled().await.commit_if_leased(&orders(), lease, &delivery(&rows[0])).await;
        assert_eq!(completion.expect_err(statement).kind(), StoreErrorKind::Refused);
        assert_eq!(spoiled().await.commit().await.unwrap_err().kind(), StoreErrorKind::Refused);
        spoiled().await.rollback().await.expect("the connection is sound");
    }
    assert_eq!(site.pending().await, rows);
}

async fn nested_transaction_is_a_savepoint(site: &Site<impl Database>) {
    // The second and third reuse the connection of the first.
    for commits in [false, false, true] {
        let mut transaction = site.store.begin(LONG).await.expect("begin");
        for keeps in [true, false] {
            let mut nested = transaction.connection().begin().await.expect("nest");
            site.store.enqueue(&mut nested, &[site.message(keeps)]).await.expect("enqueue");
            if keeps {
                nested.commit().await.expect("release");
            }
        }
        if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
    }
    assert_eq!(payloads(&site.pending().await), ["true"]);
}

async fn deadlock_is_not_the_messages_fault<DB: Database>(site: &Site<DB>) {
    site.run(
        "CREATE TABLE accounts (id INTEGER PRIMARY KEY, cents INTEGER);
        INSERT INTO accounts VALUES (0, 0), (1, 0)",
    )
    .await;
    let (lease, rows) = site.line(2).await;
    let update =
        |id| format!("UPDATE {} SET cents = cents + 1 WHERE id = {id}", site.table("accounts"));
    let both_hold_one = tokio::sync::Barrier::new(2);
    let handle = async |first: usize| {
        let mut transaction = site.store.begin(LONG).await.expect("begin");
        DB::script(transaction.connection(), update(first)).await.expect("the first lock");
        both_hold_one.wait().await;
        let failure = DB::script(transaction.connection(), update(1 - first)).await.err();
        // The victim carries on as if nothing had happened.
        let _ = site.store.enqueue(transaction.connection(), &[site.message("effect")]).await;
        let completion =
            transaction.commit_if_leased(&orders(), lease, &delivery(&rows[first])).await;
        (failure.map(|error| Failure::from(error).kind), completion.map_err(|error| error.kind()))
    };
    let outcomes: [_; 2] = join(handle(0), handle(1)).await.into();
    assert!(outcomes.contains(&(None, Ok(Completion::Committed))), "{outcomes:?}");
    let victim = (Some(FailureKind::Blocked), Err(StoreErrorKind::Refused));
    assert!(outcomes.contains(&victim), "{outcomes:?}");
    assert_eq!(payloads(&site.pending().await)[1..], ["effect"]);
}

async fn deferred_constraint_is_a_refusal<DB: Database>(site: &Site<DB>) {
    site.run(
        "CREATE TABLE tree (id INTEGER PRIMARY KEY,
            parent INTEGER REFERENCES tree (id) DEFERRABLE INITIALLY DEFERRED)",
    )
    .await;
    let (lease, rows) = site.line(1).await;
    let mut transaction = site.store.begin(LONG).await.expect("begin");
    let orphan = format!("INSERT INTO {} VALUES (1, 2)", site.table("tree"));
    DB::script(transaction.connection(), orphan).await.expect("it is checked later");
    let completion = transaction.commit_if_leased(&orders(), lease, &delivery(&rows[0])).await;
    assert_eq!(completion.expect_err("commit").kind(), StoreErrorKind::Refused);
    site.enqueue(&[site.message("next")]).await;
    assert_eq!(payloads(&site.pending().await), ["0", "next"]);
}
