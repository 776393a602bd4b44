//! The shapes that a handler can have, and what it is given.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use stormbox::sql::sqlx::{self, Connection, SqliteConnection};
use stormbox::testing::drain;
use stormbox::{Bytes, Envelope, Failure, Handler, Message, Received, Settings, To, Uuid};

use crate::support::{Paid, Placed, Sent, Shop, left, note, take_note};

const INSERT: &str = "INSERT INTO notes VALUES (?)";

async fn nested(tx: &mut SqliteConnection, sent: Received<Sent>) -> Result<(), Failure> {
    let mut inner = tx.begin().await?;
    sqlx::query(INSERT).bind("undone").execute(&mut *inner).await?;
    inner.rollback().await?;
    sqlx::query(INSERT).bind(format!("sent {}", sent.0)).execute(tx).await?;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn closures_that_use_sqlx_and_an_outbox_run_in_a_spawned_task() {
    let shop = Shop::open().await;
    let outbox = shop.outbox_to_clerk().with_route::<Sent>(&[To::Listener("clerk")]).unwrap();
    shop.commit(&outbox, &[Placed(7)]).await;
    let task = tokio::spawn(async move {
        let till = outbox.clone();
        let pay = Handler::new(async move |tx: &mut SqliteConnection, placed: Received<Placed>| {
            sqlx::query(INSERT).bind(format!("placed {}", placed.0)).execute(&mut *tx).await?;
            till.enqueue(tx, &Paid(placed.0)).await?;
            Ok(())
        });
        let courier = outbox.clone();
        let send =
            Handler::batch(async move |tx: &mut SqliteConnection, all: Vec<Received<Paid>>| {
                for paid in &all {
                    sqlx::query(INSERT).bind(format!("paid {}", paid.0)).execute(&mut *tx).await?;
                }
                let parcels: Vec<_> = all.iter().map(|paid| Sent(paid.0)).collect();
                courier.enqueue_all(tx, &parcels).await?;
                let id = courier.schedule(tx, &Sent(0), Duration::ZERO).await?;
                assert!(courier.cancel(tx, id).await?);
                Ok(())
            });
        let inbox = outbox.inbox().handle("clerk", pay).handle("clerk", send);
        let inbox = inbox.handle("clerk", Handler::new(nested));
        drain(&inbox).await.unwrap();
        tokio::spawn(inbox.run(async {})).await.unwrap().unwrap();
    });
    task.await.unwrap();
    assert_eq!(shop.notes().await, ["placed 7", "paid 7", "sent 7"]);
}

#[tokio::test]
async fn a_closure_needs_no_type_for_a_connection_that_it_only_passes_on() {
    let shop = Shop::open().await;
    let outbox = shop.outbox_to_clerk();
    shop.commit(&outbox, &[Placed(7)]).await;
    let write = Handler::new(async |tx, it: Received<Placed>| Ok(note(tx, it.0).await?));
    drain(&outbox.inbox().handle("clerk", write)).await.unwrap();
    assert_eq!(shop.notes().await, ["7"]);
}

#[tokio::test]
async fn a_handler_sees_the_metadata_through_a_listener_and_through_a_broker() {
    let shop = Shop::open().await;
    let outbox = shop.outbox().with_route::<Placed>(&[To::Listener("near"), To::Broker]).unwrap();
    let id = Uuid::from_u128(7);
    let sent = Placed(7).envelope().unwrap().with_id(id).with_header("tenant", "é");
    assert_eq!(shop.commit(&outbox, [sent.clone()]).await, [id]);

    let seen = Arc::new(Mutex::new(Vec::new()));
    let keep = {
        let seen = seen.clone();
        Handler::new(async move |_: &mut SqliteConnection, placed: Received<Placed>| {
            seen.lock().unwrap().push(placed);
            Ok(())
        })
    };
    drain(&outbox.inbox().handle("near", keep.clone()).handle("far", keep)).await.unwrap();
    let [one, other] = &seen.lock().unwrap()[..] else { panic!("it did not run twice") };
    assert_ne!(one.idempotency_key(), other.idempotency_key());
    for placed in [one, other] {
        assert_eq!((placed.0, placed.attempt()), (7, 1));
        assert!(placed.envelope().enqueued_at.is_some());
        assert_eq!(Envelope { enqueued_at: None, ..placed.envelope().clone() }, sent);
    }
}

#[tokio::test]
async fn a_call_to_the_outside_repeats_with_the_same_key() {
    let shop = Shop::open().await;
    let outbox = shop.outbox_to_clerk();
    shop.commit(&outbox, &[Placed(7)]).await;
    let (service, calls) = std::sync::mpsc::channel();
    let call = Handler::without_transaction(async move |placed: Received<Placed>| {
        service.send((placed.attempt(), placed.idempotency_key()))?;
        if placed.attempt() < 3 { Err(Failure::retry("busy")) } else { Ok(()) }
    });
    let mut settings = Settings::default();
    settings.topic("orders").retry_delay_min = Some(Duration::from_millis(1));
    shop.run_until(outbox.inbox().with_settings(settings).handle("clerk", call), left(0, 0)).await;
    let (attempts, keys): (Vec<_>, Vec<_>) = calls.try_iter().unzip();
    assert_eq!((attempts, &keys), (vec![1, 2, 3], &vec![keys[0]; 3]));
}

#[tokio::test]
async fn a_batch_is_as_large_as_its_setting_and_keeps_its_order() {
    let shop = Shop::open().await;
    let outbox = shop.outbox_to_clerk();
    shop.commit(&outbox, (1..=5).map(|n| Placed(n).envelope().unwrap().with_key("one"))).await;
    let write = Handler::batch(async |tx: &mut SqliteConnection, all: Vec<Received<Placed>>| {
        Ok(note(tx, all.iter().map(|placed| placed.0.to_string()).collect::<String>()).await?)
    });
    let mut settings = Settings::default();
    settings.topic("orders").handler_batch_max = Some(3);
    drain(&outbox.inbox().with_settings(settings).handle("clerk", write)).await.unwrap();
    assert_eq!(shop.notes().await, ["123", "45"]);
}

/// One key's messages: a typed one, two that no type describes, and a typed one again.
fn mixed() -> [Envelope; 4] {
    let raw = |payload| Envelope::new("orders", payload).with_key("7");
    let placed = || Placed(7).envelope().unwrap();
    [placed(), raw("other").with_kind("order.lost"), raw("kindless"), placed()]
}

#[tokio::test]
async fn a_handler_of_bytes_gets_the_kinds_that_have_no_other() {
    let shop = Shop::open().await;
    let outbox = shop.outbox_to_clerk();
    shop.commit(&outbox, mixed()).await;
    let inbox = outbox.inbox().handle("clerk", Handler::new(take_note::<Bytes>).on_topic("orders"));
    drain(&inbox.handle("clerk", Handler::new(take_note::<Placed>))).await.unwrap();
    assert_eq!(shop.notes().await, ["Placed(7)", r#"b"other""#, r#"b"kindless""#, "Placed(7)"]);
}

#[tokio::test]
async fn ignore_rest_lets_a_key_pass_the_kinds_that_have_no_handler() {
    let shop = Shop::open().await;
    let outbox = shop.outbox_to_clerk();
    shop.commit(&outbox, mixed()).await;
    let inbox = outbox.inbox().handle("clerk", Handler::new(take_note::<Placed>));
    drain(&inbox.handle("clerk", Handler::ignore_rest("orders"))).await.unwrap();
    assert_eq!(shop.notes().await, ["Placed(7)", "Placed(7)"]);
}

#[tokio::test]
async fn a_type_can_be_read_from_another_topic() {
    let shop = Shop::open().await;
    let moved = Envelope { topic: "old-orders".into(), ..Placed(1).envelope().unwrap() };
    shop.commit(&shop.outbox(), [moved, Placed(2).envelope().unwrap()]).await;
    let old = Handler::new(take_note::<Placed>).on_topic("old-orders");
    drain(&shop.outbox().inbox().handle("clerk", old)).await.unwrap();
    assert_eq!(shop.notes().await, ["Placed(1)"]);
}
