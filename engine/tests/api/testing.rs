//! `stormbox::testing`.

use std::time::Duration;

use stormbox::sql::sqlx::SqliteConnection;
use stormbox::testing::{DrainError, Messages, drain, enqueued};
use stormbox::{Envelope, Error, Failure, Handler, Message, Received, Settings, To};

use crate::support::{Paid, Placed, Sent, Shop, take_note};

#[tokio::test]
async fn enqueued_lists_this_transactions_messages_once_each() -> anyhow::Result<()> {
    let shop = Shop::open().await;
    let everywhere = [To::Listener("a"), To::Listener("b"), To::Broker];
    let outbox = shop.outbox().with_route::<Placed>(&everywhere)?;
    shop.commit(&outbox, &[Placed(1)]).await;

    let mut tx = shop.begin().await;
    assert_eq!(enqueued(&shop.store, &mut tx).await?, Messages::default());
    let later = outbox.schedule(&mut tx, &Placed(2), Duration::from_hours(1)).await?;
    let cancelled = outbox.schedule(&mut tx, &Placed(3), Duration::from_hours(1)).await?;
    outbox.cancel(&mut tx, cancelled).await?;
    let placed = outbox.enqueue(&mut tx, &Placed(4)).await?;
    let paid = outbox.enqueue(&mut tx, &Paid(4)).await?;

    let messages = enqueued(&shop.store, &mut tx).await?;
    assert_eq!(Vec::from_iter(messages.0.iter().map(|it| it.id)), [placed, paid, later]);
    assert_eq!(messages.of::<Placed>()?, [Placed(4), Placed(2)]);
    assert_eq!(messages.of::<Sent>()?, []);
    Ok(())
}

#[tokio::test]
async fn enqueued_keeps_the_order_of_messages_with_different_routes() -> anyhow::Result<()> {
    let shop = Shop::open().await;
    let mut tx = shop.begin().await;
    let messages = [Sent(1).envelope()?, Placed(2).envelope()?, Sent(3).envelope()?];
    let mut ids = Vec::new();
    for message in messages {
        ids.push(shop.outbox_to_clerk().enqueue(&mut tx, message).await?);
    }
    assert_eq!(Vec::from_iter(enqueued(&shop.store, &mut tx).await?.0.iter().map(|it| it.id)), ids);
    Ok(())
}

#[test]
fn a_message_of_the_kind_that_does_not_decode_is_an_error() {
    let garbled = Envelope { payload: "{".into(), ..Placed(7).envelope().unwrap() };
    assert!(matches!(Messages(vec![garbled]).of::<Placed>(), Err(Error::Decode { .. })));
}

#[tokio::test]
async fn drain_follows_a_chain_through_the_broker_and_delivers_nothing_twice() {
    let shop = Shop::open().await;
    let outbox = shop.outbox();
    shop.commit(&outbox, &[Placed(20)]).await;
    let inbox = outbox.inbox();
    let count_down = Handler::new(async move |tx: &mut SqliteConnection, it: Received<Placed>| {
        match it.0 {
            0 => outbox.enqueue(tx, &Sent(0)).await?,
            left if left % 2 == 0 => outbox.enqueue(tx, &Placed(left - 1)).await?,
            left => outbox.schedule(tx, &Placed(left - 1), Duration::ZERO).await?,
        };
        Ok(())
    });
    let inbox = inbox.handle("counter", count_down);
    let published = drain(&inbox).await.unwrap();
    assert_eq!(published.of::<Placed>().unwrap(), Vec::from_iter((0..=20).rev().map(Placed)));
    assert_eq!(published.of::<Sent>().unwrap(), [Sent(0)]);
    assert_eq!(drain(&inbox).await.unwrap(), Messages::default());
}

#[tokio::test]
async fn drain_ends_with_the_first_failure_and_names_it() {
    let answering = |failure: Failure| {
        Handler::new(async move |_: &mut SqliteConnection, _: Received<Placed>| Err(failure))
    };
    for (handler, cause) in [
        (answering(Failure::retry("no stock")), "no stock"),
        (answering(Failure::unavailable("closed")), "closed"),
        (answering(Failure::blocked("locked")), "locked"),
        (Handler::without_transaction(async |_: Received<Placed>| panic!()), "panicked"),
        (Handler::new(take_note::<Paid>), "no handler"),
    ] {
        let shop = Shop::open().await;
        let outbox = shop.outbox_to_clerk();
        let ids = shop.commit(&outbox, &[Placed(7)]).await;
        let error = drain(&outbox.inbox().handle("clerk", handler)).await.unwrap_err();
        assert!(matches!(error, DrainError::Failed { id, .. } if id == ids[0]), "{error}");
        let text = error.to_string();
        assert!(["orders", "clerk", cause].iter().all(|part| text.contains(part)), "{text}");
    }
}

#[tokio::test]
async fn drain_gives_up_on_what_it_cannot_deliver() {
    let shop = Shop::open().await;
    shop.commit(&shop.outbox_to_clerk(), &[Placed(1), Placed(2)]).await;
    let mut settings = Settings::default();
    settings.handler_timeout = Duration::from_millis(10);
    settings.store_timeout = Duration::from_millis(500);
    let result = drain(&shop.outbox().inbox().with_settings(settings)).await;
    assert!(matches!(result, Err(DrainError::Stuck(2))), "{result:?}");
}

#[tokio::test]
async fn drain_refuses_an_inbox_that_could_not_start() {
    let shop = Shop::open().await;
    let result = drain(&shop.outbox_to_clerk().inbox()).await;
    assert!(matches!(result, Err(DrainError::Engine(Error::Handler { .. }))), "{result:?}");
}

#[tokio::test]
async fn a_trace_that_a_message_names_passes_to_what_its_handler_enqueues() {
    const PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let shop = Shop::open().await;
    let outbox = shop.outbox_to_clerk();
    let traced = Placed(1).envelope().unwrap().with_header("traceparent", PARENT);
    shop.commit(&outbox, [traced, Placed(2).envelope().unwrap()]).await;
    let inbox = outbox.inbox();
    let send = Handler::new(async move |tx: &mut SqliteConnection, placed: Received<Placed>| {
        Ok(outbox.enqueue(tx, &Sent(placed.0)).await.map(drop)?)
    });
    let mut published = drain(&inbox.handle("clerk", send)).await.unwrap().0;
    published.sort_by_key(|message| message.key.clone());
    let parents = published.iter().map(|it| it.headers.get("traceparent").map(String::as_str));
    assert_eq!(Vec::from_iter(parents), [Some(PARENT), None]);
}
