//! What `testing::drain` adds to an application's unit test.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use stormbox::sql::sqlx::Connection;
use stormbox::sql::{Dialect, Options, SqlStore};
use stormbox::{Bytes, Handler, Inbox, Outbox, Received, testing};
use stormbox_loadtest::linked;
use stormbox_loadtest::messages::Messages;

const TOPIC: &str = "orders";

/// How long it takes to drain `count` committed messages into a handler, on a new store.
pub async fn drain<DB: Dialect>(url: &str, count: u64) -> Result<Duration> {
    let store = Arc::new(SqlStore::<DB>::open(url, &Options::default())?);
    let messages = Messages::usual(&[TOPIC.into()]);
    let mut connection = DB::Connection::connect(url).await?;
    let mut transaction = connection.begin().await?;
    let messages = (0..count).map(|number| linked::envelope(&messages, number));
    Outbox::<SqlStore<DB>>::new(store.clone()).enqueue_all(&mut transaction, messages).await?;
    transaction.commit().await?;

    let handled = Arc::new(AtomicU64::new(0));
    let counter = handled.clone();
    let handler = Handler::new(async move |_: &mut DB::Connection, _: Received<Bytes>| {
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(())
    });
    let inbox = Inbox::<SqlStore<DB>>::new(store.clone()).handle("test", handler.on_topic(TOPIC));
    let began = Instant::now();
    let published = testing::drain(&inbox).await?.0.len() as u64;
    let (time, handled) = (began.elapsed(), handled.load(Ordering::Relaxed));
    store.close().await;
    ensure!([published, handled] == [count; 2], "{published} sent and {handled} handled");
    Ok(time)
}
