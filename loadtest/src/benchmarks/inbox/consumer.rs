//! The consumer's process.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stormbox::sql::sqlx::pool::PoolOptions;
use stormbox::sql::{Dialect, Options, SqlStore};
use stormbox::{Bytes, Handler, Inbox, Received, SeenIds};

use super::effects::{self, Apply};
use super::hand_written::{self, Remember};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Way {
    Handler,
    /// With the same statement for each message.
    BatchHandler,
    /// With one statement for the batch.
    BulkHandler,
    WithoutTransaction,
    HandWritten,
    /// The hand-written loop with [`SeenIds`], and at most this many messages in a transaction.
    BareCheck(usize),
}

#[derive(Serialize, Deserialize)]
pub struct Consumer {
    pub way: Way,
    pub database: String,
    pub broker: String,
    /// It names the consumer's group too.
    pub topic: String,
}

pub async fn consume<DB: Dialect<Connection: Apply + Remember>>(
    consumer: &Consumer,
    shutdown: impl Future,
) -> Result<()> {
    let Consumer { way, database, broker, topic } = consumer;
    let store = || SqlStore::<DB>::open(database, &Options::default());
    let handler = match *way {
        Way::HandWritten => return hand_written::consume::<DB>(consumer, None, 1, shutdown).await,
        Way::BareCheck(batch_max) => {
            let seen = SeenIds::<SqlStore<DB>>::new(store()?, topic)?;
            return hand_written::consume::<DB>(consumer, Some(seen), batch_max, shutdown).await;
        }
        Way::Handler => effects::handler(),
        Way::BatchHandler => {
            Handler::batch(async |on: &mut DB::Connection, batch: Vec<Received<Bytes>>| {
                for message in batch {
                    on.apply(&message).await?;
                }
                Ok(())
            })
        }
        Way::BulkHandler => {
            Handler::batch(async |on: &mut DB::Connection, batch: Vec<Received<Bytes>>| {
                Ok(on.apply_all(batch.iter().map(|it| effects::number(it)).collect()).await?)
            })
        }
        Way::WithoutTransaction => {
            let pool = PoolOptions::<DB>::new().max_connections(DB::Connection::WORKERS as u32);
            let pool = pool.test_before_acquire(false).connect_lazy(database)?;
            Handler::without_transaction(move |message: Received<Bytes>| async move {
                Ok(pool.acquire().await?.apply(&message).await?)
            })
        }
    };
    let inbox = Inbox::<SqlStore<DB>>::new(store()?).with_broker(stormbox::broker::open(broker)?);
    Ok(inbox.handle(topic, handler.on_topic(topic)).run(shutdown).await?)
}
