//! `#[stormbox::enqueue]`.

use std::sync::Arc;

use anyhow::Context;
use stormbox::sql::SqliteStore;
use stormbox::sql::sqlx::{self, Sqlite, SqliteConnection, Transaction};
use stormbox::testing::{drain, enqueued};
use stormbox::{BoxError, Error, Failure, Handler, Message, Outbox, Received};

use crate::support::{Paid, Placed, Sent, Shop, note};

struct Orders {
    outbox: Outbox<SqliteStore>,
    placed: i64,
}

impl Orders {
    #[stormbox::enqueue(self.outbox, tx)]
    async fn place(&mut self, tx: &mut SqliteConnection, item: &str) -> anyhow::Result<Placed> {
        anyhow::ensure!(!item.is_empty(), "no item");
        if let Some(order) = item.strip_prefix('#') {
            return Ok(Placed(order.parse().context("no number")?));
        }
        note(tx, item).await?;
        self.placed += 1;
        Ok(Placed(self.placed))
    }

    /// Its names are those that the macro uses itself.
    #[stormbox::enqueue(self.outbox, result)]
    async fn pay(
        self: Arc<Self>,
        result: &mut Transaction<'_, Sqlite>,
        message: i64,
    ) -> Result<Paid, BoxError> {
        let outbox = sqlx::query_scalar("SELECT ? + 0").bind(message);
        if message < 0 {
            return Err(Box::new(std::fmt::Error));
        }
        Ok(Paid(outbox.fetch_one(&mut **result).await?))
    }
}

#[stormbox::enqueue(outbox, tx)]
async fn pass_on<M: Message>(
    outbox: Outbox<SqliteStore>,
    tx: &mut SqliteConnection,
    make: impl FnOnce() -> M,
) -> Result<M, Error> {
    Ok(make())
}

trait Courier {
    async fn send(&self, tx: &mut SqliteConnection, order: i64) -> Result<Sent, Failure>;
}

impl Courier for Orders {
    #[stormbox::enqueue(self.outbox, tx)]
    async fn send(&self, tx: &mut SqliteConnection, order: i64) -> Result<Sent, Failure> {
        note(tx, "sending").await?;
        Ok(Sent(order))
    }
}

#[tokio::test]
async fn each_ok_is_enqueued_and_returned_and_no_error_is() {
    let shop = Shop::open().await;
    let (mut orders, mut tx) = (Orders { outbox: shop.outbox(), placed: 0 }, shop.begin().await);
    assert_eq!(orders.place(&mut tx, "tea").await.unwrap(), Placed(1));
    assert_eq!(orders.place(&mut tx, "#9").await.unwrap(), Placed(9));
    assert_eq!(orders.place(&mut tx, "").await.unwrap_err().to_string(), "no item");
    assert_eq!(orders.place(&mut tx, "#x").await.unwrap_err().to_string(), "no number");
    assert_eq!(pass_on(shop.outbox(), &mut tx, || Placed(3)).await.unwrap(), Placed(3));

    let messages = enqueued(&shop.store, &mut tx).await.unwrap();
    assert_eq!(messages.of::<Placed>().unwrap(), [Placed(1), Placed(9), Placed(3)]);
    tx.rollback().await.unwrap();
    assert_eq!((shop.counts().await.pending, shop.notes().await), (0, vec![]));
}

#[tokio::test]
async fn it_takes_a_whole_transaction_and_can_be_spawned() {
    let shop = Shop::open().await;
    let orders = Arc::new(Orders { outbox: shop.outbox(), placed: 0 });
    let mut tx = shop.begin().await;
    let pay = tokio::spawn(async move {
        assert!(orders.clone().pay(&mut tx, -1).await.is_err());
        orders.pay(&mut tx, 7).await.unwrap();
        tx.commit().await.unwrap();
    });
    pay.await.unwrap();
    assert_eq!(drain(&shop.outbox().inbox()).await.unwrap().of::<Paid>().unwrap(), [Paid(7)]);
}

#[tokio::test]
async fn it_works_in_a_trait_and_from_a_handler() {
    let shop = Shop::open().await;
    shop.commit(&shop.outbox(), &[Paid(7)]).await;
    let courier = Arc::new(Orders { outbox: shop.outbox(), placed: 0 });
    let send = Handler::new(async move |tx: &mut SqliteConnection, paid: Received<Paid>| {
        courier.send(tx, paid.0).await.map(drop)
    });
    let published = drain(&shop.outbox().inbox().handle("courier", send)).await.unwrap();
    assert_eq!(published.of::<Sent>().unwrap(), [Sent(7)]);
    assert_eq!(shop.notes().await, ["sending"]);
}

#[tokio::test]
async fn a_failed_enqueue_is_the_functions_error() {
    #[derive(Debug, serde::Serialize, serde::Deserialize, Message)]
    #[message(topic = "t", kind = "k")]
    struct Keyed(#[key] String);

    let shop = Shop::open().await;
    let result = pass_on(shop.outbox(), &mut *shop.begin().await, || Keyed(String::new())).await;
    assert_eq!(result.unwrap_err().to_string(), "invalid message: the key is empty");
}
