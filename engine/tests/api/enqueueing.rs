//! Routes, ids, timers, the archive and the bare check.

use std::time::{Duration, SystemTime};

use stormbox::store::DeadLetters;
use stormbox::testing::{advance, drain};
use stormbox::{Handler, Message, SeenIds, Settings, To, Uuid};

use crate::support::{Paid, Placed, Sent, Shop, take_note};

const HOUR: Duration = Duration::from_hours(1);

#[tokio::test]
async fn a_kinds_route_wins_over_its_topics_and_the_rest_goes_to_the_broker() {
    let shop = Shop::open().await;
    let outbox = shop.outbox_to_clerk().with_route::<Paid>(&[To::Broker]).unwrap();
    let messages = [Placed(1).envelope(), Paid(2).envelope(), Sent(3).envelope()];
    shop.commit(&outbox, messages.map(Result::unwrap)).await;
    let inbox = outbox.inbox().handle("clerk", Handler::new(take_note::<Placed>));
    let published = drain(&inbox).await.unwrap();
    let mut kinds: Vec<_> = published.0.iter().filter_map(|it| it.kind.as_deref()).collect();
    kinds.sort_unstable();
    assert_eq!(kinds, [Paid::KIND, Sent::KIND]);
    assert_eq!(shop.notes().await, ["Placed(1)"]);
}

#[tokio::test]
async fn what_needs_a_transaction_is_refused_outside_one() {
    let shop = Shop::open().await;
    let (outbox, mut bare) = (shop.outbox_to_clerk(), shop.pool.acquire().await.unwrap());
    let seen = SeenIds::new(shop.store.clone(), "clerk").unwrap();
    for error in [
        outbox.enqueue(&mut bare, &Placed(7)).await.unwrap_err(),
        seen.first_time(&mut bare, "a").await.unwrap_err(),
    ] {
        assert!(error.to_string().contains("transaction"), "{error}");
    }
    outbox.enqueue(&mut bare, &Sent(7)).await.unwrap();
    assert_eq!(shop.counts().await.pending, 1);
}

#[tokio::test]
async fn a_callers_id_takes_effect_once_in_a_listener_and_behind_a_broker() {
    let shop = Shop::open().await;
    let outbox = shop.outbox().with_route::<Placed>(&[To::Listener("near"), To::Broker]).unwrap();
    let write = Handler::new(take_note::<Placed>);
    let inbox = outbox.inbox().handle("near", write.clone()).handle("far", write);
    let message = Placed(7).envelope().unwrap().with_id(Uuid::from_u128(7));
    for _ in 0..2 {
        shop.commit(&outbox, [message.clone(), message.clone()]).await;
        drain(&inbox).await.unwrap();
    }
    assert_eq!(shop.notes().await, ["Placed(7)", "Placed(7)"]);
}

#[tokio::test]
async fn a_scheduled_message_goes_everywhere_when_due_unless_a_cancel_commits() {
    let shop = Shop::open().await;
    let outbox = shop.outbox().with_route::<Placed>(&[To::Listener("clerk"), To::Broker]).unwrap();
    let inbox = outbox.inbox().handle("clerk", Handler::new(take_note::<Placed>));
    let published = async || drain(&inbox).await.unwrap().of::<Placed>().unwrap();

    let mut tx = shop.begin().await;
    outbox.schedule(&mut tx, &Placed(1), SystemTime::UNIX_EPOCH).await.unwrap();
    let kept = outbox.schedule(&mut tx, &Placed(2), HOUR).await.unwrap();
    let cancelled = outbox.schedule(&mut tx, &Placed(3), HOUR).await.unwrap();
    outbox.schedule(&mut tx, &Placed(4), SystemTime::now() + 3 * HOUR).await.unwrap();
    outbox.schedule(&mut tx, &Placed(5), Duration::MAX).await.unwrap();
    assert!(outbox.cancel(&mut tx, cancelled).await.unwrap());
    tx.commit().await.unwrap();
    let mut tx = shop.begin().await;
    assert!(outbox.cancel(&mut tx, kept).await.unwrap());
    tx.rollback().await.unwrap();

    assert_eq!(published().await, [Placed(1)]);
    advance(&shop.store, 2 * HOUR).await.unwrap();
    assert_eq!(published().await, [Placed(2)]);
    advance(&shop.store, HOUR).await.unwrap();
    assert_eq!(published().await, [Placed(4)]);
    assert_eq!(shop.notes().await, ["Placed(1)", "Placed(2)", "Placed(4)"]);
    assert!(!outbox.cancel(&mut *shop.begin().await, kept).await.unwrap());
}

#[tokio::test]
async fn only_a_topic_that_asks_for_it_is_archived() {
    let shop = Shop::open().await;
    let messages = [Placed(1).envelope(), Sent(2).envelope()];
    let ids = shop.commit(&shop.outbox(), messages.map(Result::unwrap)).await;
    let mut settings = Settings::default();
    settings.topic("orders").archive_for = Some(HOUR);
    drain(&shop.outbox().inbox().with_settings(settings)).await.unwrap();
    let kept = shop.store.archived(ids[0]).await.unwrap();
    assert_eq!(Vec::from_iter(kept.iter().map(|it| &it.message.payload)), ["1"]);
    assert_eq!(shop.store.archived(ids[1]).await.unwrap(), []);
}

#[tokio::test]
async fn the_bare_check_remembers_what_commits_for_each_consumer() {
    let shop = Shop::open().await;
    let [mine, other] = ["mine", "other"].map(|name| SeenIds::new(shop.store.clone(), name));
    let (mine, other, id) = (mine.unwrap(), other.unwrap(), Uuid::from_u128(7));
    let mut tx = shop.begin().await;
    assert!(mine.first_time(&mut tx, "a").await.unwrap());
    tx.rollback().await.unwrap();
    let mut tx = shop.begin().await;
    assert_eq!(mine.first_times(&mut tx, ["a", "b", "a"]).await.unwrap(), [true, true, false]);
    assert!(mine.first_time(&mut tx, id).await.unwrap());
    tx.commit().await.unwrap();

    let mut tx = shop.begin().await;
    assert!(!mine.first_time(&mut tx, b"b").await.unwrap());
    assert!(!mine.first_time(&mut tx, id.to_string()).await.unwrap());
    assert!(other.first_time(&mut tx, "b").await.unwrap());
    let error = mine.first_time(&mut tx, "").await.unwrap_err();
    assert_eq!(error.to_string(), "invalid message: the id is empty");
}
