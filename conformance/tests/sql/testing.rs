//! What `stormbox::testing` gives an application's own tests.

use std::time::Duration;

use libtest_mimic::Trial;
use stormbox::sql::SqlStore;
use stormbox::sql::sqlx::{AssertSqlSafe, Connection};
use stormbox::testing::{DrainError, Messages, advance, drain, enqueued};
use stormbox::{Bytes, Envelope, Handler, Outbox, Received, To};

use crate::handlers::{CREATE_EFFECTS, record};
use crate::site::{Database, LONG, Site, billing, starts};

pub fn trials<DB: Database>() -> Vec<Trial> {
    trials![
        enqueued_lists_each_message_of_the_transaction_once,
        drain_delivers_what_is_due_and_what_follows_from_it,
        drain_ends_with_a_handlers_failure,
    ]
}

/// `orders` goes to two listeners and to the broker.
fn outbox<DB: Database>(site: &Site<DB>) -> Outbox<SqlStore<DB>> {
    let places = [To::Listener("billing"), To::Listener("mail"), To::Broker];
    Outbox::<SqlStore<DB>>::new(site.store.clone()).with_topic_route("orders", &places).unwrap()
}

fn labels(Messages(messages): Messages) -> Vec<String> {
    let label = |it: &Envelope| format!("{} {}", it.topic, String::from_utf8_lossy(&it.payload));
    messages.iter().map(label).collect()
}

async fn enqueued_lists_each_message_of_the_transaction_once<DB: Database>(site: &Site<DB>) {
    let (outbox, mut connection) = (outbox(site), site.connect().await);
    for start in starts::<DB>() {
        let mut transaction = connection.begin_with(AssertSqlSafe(start)).await.expect("begin");
        let on = &mut *transaction;
        assert_eq!(enqueued(&site.store, on).await.expect("enqueued"), Messages::default());

        let routed = site.message("é").with_kind("placed").with_header("tenant", "7");
        let plain = Envelope { topic: "refunds".into(), ..site.message("plain") };
        let [late, cancelled, soon] = ["late", "cancelled", "soon"].map(|it| site.message(it));
        outbox.schedule(on, late.clone(), LONG * 2).await.expect("schedule");
        outbox.enqueue(on, plain.clone()).await.expect("enqueue");
        let id = outbox.schedule(on, cancelled, LONG).await.expect("schedule");
        outbox.schedule(on, soon.clone(), LONG).await.expect("schedule");
        outbox.enqueue(on, routed.clone()).await.expect("enqueue");
        assert!(outbox.cancel(on, id).await.expect("cancel"));

        let listed = enqueued(&site.store, on).await.expect("enqueued");
        assert_eq!(listed, Messages(vec![plain, routed, soon, late]));
        transaction.commit().await.expect("commit");
    }
}

async fn drain_delivers_what_is_due_and_what_follows_from_it<DB: Database>(site: &Site<DB>) {
    site.run(CREATE_EFFECTS).await;
    let (outbox, mut connection) = (outbox(site), site.connect().await);
    let sender = outbox.clone();
    let mail = async move |on: &mut DB::Connection, order: Received<Bytes>| {
        let receipt = Envelope::new("receipts", format!("{}0", String::from_utf8_lossy(&order)));
        Ok(sender.enqueue(on, receipt).await.map(drop)?)
    };
    let record = || record::<DB>(site.table("effects"), Duration::ZERO);
    let inbox = outbox
        .inbox()
        .handle("billing", record())
        .handle("mail", Handler::new(mail).on_topic("orders"))
        .handle("audit", record().on_topic("receipts"));

    let mut transaction = connection.begin().await.expect("begin");
    outbox.enqueue(&mut transaction, site.message(1)).await.expect("enqueue");
    outbox.schedule(&mut transaction, site.message(100), LONG * 2).await.expect("schedule");
    transaction.commit().await.expect("commit");
    for (sent, effects, scheduled) in [
        (&["orders 1", "receipts 10"][..], 2, 1),
        (&[], 2, 1),
        (&["orders 100", "receipts 1000"], 4, 0),
    ] {
        let mut published = labels(drain(&inbox).await.expect("drain"));
        published.sort();
        assert_eq!(published, sent);
        for counted in ["*", "DISTINCT number"] {
            assert_eq!(
                site.number(&format!("SELECT count({counted}) FROM effects")).await,
                effects
            );
        }
        assert_eq!(site.counts().await, (0, scheduled, 0));
        advance(&site.store, LONG).await.expect("advance");
    }
}

async fn drain_ends_with_a_handlers_failure<DB: Database>(site: &Site<DB>) {
    let message = site.message(1);
    site.enqueue(std::slice::from_ref(&message)).await;
    let inbox = Outbox::<SqlStore<DB>>::new(site.store.clone()).inbox();
    let inbox = inbox.handle("billing", record::<DB>(site.table("no_such"), Duration::ZERO));
    let error = drain(&inbox).await.expect_err("drain");
    let DrainError::Failed { topic, id, reason } = &error else { panic!("{error}") };
    assert_eq!((topic, *id), (&billing(), message.id));
    assert!(reason.contains("no_such"), "{reason}");
}
