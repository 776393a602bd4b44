//! What becomes of a message whose handler does not succeed.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::Context;
use stormbox::sql::sqlx::{self, SqliteConnection};
use stormbox::{Envelope, Failure, Handler, Message, Received, Settings, To};

use crate::support::{Paid, Placed, Sent, Shop, left, note, take_note};

fn two_quick_attempts() -> Settings {
    let mut settings = Settings::default();
    (settings.attempts_max, settings.retry_delay_min) = (2, Duration::from_millis(1));
    settings.outage_delay_max = Duration::from_millis(5);
    settings
}

/// Lets `handler` fail on `message` until that is dead, and returns its attempts and its reason.
async fn death(message: Envelope, handler: Handler<SqliteConnection>) -> (u32, String) {
    let shop = Shop::open().await;
    let outbox = shop.outbox_to_clerk();
    shop.commit(&outbox, [message]).await;
    let inbox = outbox.inbox().with_settings(two_quick_attempts()).handle("clerk", handler);
    shop.run_until(inbox, left(0, 1)).await;
    assert_eq!(shop.notes().await, [""; 0], "a failed attempt took effect");
    let dead = shop.dead().await.remove(0);
    (dead.tries.attempts, dead.reason)
}

fn placed() -> Envelope {
    Placed(7).envelope().unwrap()
}

#[tokio::test]
async fn a_panic_spends_an_attempt() {
    let panics = Handler::new(async |tx: &mut SqliteConnection, _: Received<Placed>| {
        note(tx, "undone").await?;
        panic!("on purpose")
    });
    let outside = Handler::without_transaction(async |_: Received<Placed>| panic!("on purpose"));
    for handler in [panics, outside] {
        assert_eq!(death(placed(), handler).await, (2, "the handler panicked: on purpose".into()));
    }
}

#[tokio::test]
async fn a_rejected_message_is_dead_at_once() {
    let rejects = Handler::new(async |tx: &mut SqliteConnection, _: Received<Placed>| {
        note(tx, "undone").await?;
        Err(Failure::reject("never"))
    });
    assert_eq!(death(placed(), rejects).await, (1, "never".into()));
}

#[tokio::test]
async fn a_payload_that_does_not_decode_is_dead_at_once() {
    let garbled = Envelope { payload: "{".into(), ..placed() };
    let (attempts, reason) = death(garbled, Handler::new(take_note::<Placed>)).await;
    assert!(attempts == 1 && reason.starts_with("its payload does not decode: "), "{reason}");
}

#[tokio::test]
async fn a_message_with_no_handler_is_dead_at_once() {
    let (_, reason) = death(Paid(7).envelope().unwrap(), Handler::new(take_note::<Placed>)).await;
    assert_eq!(reason, r#"there is no handler for the kind "order.paid""#);
}

#[tokio::test]
async fn a_question_mark_on_a_refused_statement_spends_an_attempt() {
    let plain = Handler::new(async |tx: &mut SqliteConnection, _: Received<Placed>| {
        sqlx::query("INSERT INTO notes VALUES (NULL)").execute(tx).await?;
        Ok(())
    });
    let (attempts, reason) = death(placed(), plain).await;
    assert!(attempts == 2 && reason.contains("NOT NULL constraint failed"), "{reason}");

    let in_context = Handler::new(async |tx: &mut SqliteConnection, _: Received<Placed>| {
        sqlx::query("SELECT * FROM missing").execute(tx).await.context("reading the stock")?;
        Ok(())
    });
    let (attempts, reason) = death(placed(), in_context).await;
    assert!(attempts == 2 && reason.starts_with("reading the stock: "), "{reason}");
    assert!(reason.contains("no such table: missing"), "{reason}");
}

#[tokio::test]
async fn a_question_mark_on_an_outage_spends_none() {
    let shop = Shop::open().await;
    let outbox = shop.outbox_to_clerk();
    shop.commit(&outbox, &[Placed(7)]).await;
    let runs = Arc::new(AtomicU32::new(0));
    let flaky = Handler::new(async move |tx: &mut SqliteConnection, placed: Received<Placed>| {
        let run = runs.fetch_add(1, Ordering::Relaxed);
        note(tx, format!("run {run}, attempt {}", placed.attempt())).await?;
        match run {
            0 => Err(sqlx::Error::PoolTimedOut)?,
            1 => Err(sqlx::Error::PoolClosed).context("in another database")?,
            2 => Err(io::Error::from(io::ErrorKind::ConnectionRefused)).context("charging")?,
            3 => Err(Failure::unavailable("closed today")),
            _ => Ok(()),
        }
    });
    let inbox = outbox.inbox().with_settings(two_quick_attempts()).handle("clerk", flaky);
    shop.run_until(inbox, left(0, 0)).await;
    assert_eq!(shop.notes().await, ["run 4, attempt 1"]);
}

#[tokio::test]
async fn a_timeout_spends_an_attempt() {
    let shop = Shop::open().await;
    let outbox = shop.outbox_to_clerk();
    shop.commit(&outbox, &[Placed(7)]).await;
    let hangs = Handler::new(async |_: &mut SqliteConnection, _: Received<Placed>| {
        std::future::pending().await
    });
    let mut settings = two_quick_attempts();
    settings.topic("orders").handler_timeout = Some(Duration::from_millis(20));
    shop.run_until(outbox.inbox().with_settings(settings).handle("clerk", hangs), left(0, 1)).await;
    let dead = shop.dead().await.remove(0);
    assert_eq!((dead.tries.attempts, &*dead.reason), (2, "the handler ran for over 20ms"));
}

#[tokio::test]
async fn a_failed_batch_blames_only_its_culprit_which_holds_its_key_unless_told_not_to() {
    for (holds_key, waiting, notes) in [(true, 1, &["1"][..]), (false, 0, &["1", "3"])] {
        let shop = Shop::open().await;
        let outbox = shop.outbox_to_clerk();
        let messages = (1..=3).map(|n| Placed(n).envelope().unwrap().with_key("one"));
        let ids = shop.commit(&outbox, messages).await;
        let picky =
            Handler::batch(async |tx: &mut SqliteConnection, all: Vec<Received<Placed>>| {
                for placed in all {
                    note(tx, placed.0).await?;
                    if placed.0 == 2 {
                        return Err(Failure::retry("not two"));
                    }
                }
                Ok(())
            });
        let mut settings = two_quick_attempts();
        settings.topic("orders").dead_holds_key = Some(holds_key);
        let inbox = outbox.inbox().with_settings(settings).handle("clerk", picky);
        shop.run_until(inbox, left(waiting, 1)).await;
        let dead = shop.dead().await.remove(0);
        assert_eq!((dead.message.id, dead.tries.attempts), (ids[1], 2));
        assert_eq!(shop.notes().await, notes);
    }
}

#[tokio::test]
async fn one_listeners_failure_neither_delays_another_nor_sends_what_it_enqueued() {
    let shop = Shop::open().await;
    let outbox = shop.outbox().with_route::<Placed>(&[To::Listener("bad"), To::Listener("good")]);
    let outbox = outbox.unwrap();
    shop.commit(&outbox, &[Placed(7)]).await;
    let inbox = outbox.inbox().handle("good", Handler::new(take_note::<Placed>));
    let bad = Handler::new(async move |tx: &mut SqliteConnection, placed: Received<Placed>| {
        outbox.enqueue(tx, &Sent(placed.0)).await?;
        outbox.schedule(tx, &Sent(placed.0), Duration::from_hours(1)).await?;
        Err(Failure::reject("never"))
    });
    shop.run_until(inbox.handle("bad", bad), left(0, 1)).await;
    assert_eq!(shop.notes().await, ["Placed(7)"]);
    assert_eq!(shop.dead().await[0].topic.consumer.as_deref(), Some("bad"));
}
