use stormbox::{Handler, Message, Outbox, Received, To, sql::*};

#[derive(serde::Serialize, serde::Deserialize, Message)]
#[message(topic = "orders", kind = "order.placed")]
struct Placed { #[key] order: i64 }

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let store = SqliteStore::open("sqlite://shop.db", &Options::default())?;
    store.migrate().await?;
    let outbox = Outbox::new(store).with_route::<Placed>(&[To::Listener("stock")])?;

    let mut tx = sqlx::SqlitePool::connect("sqlite://shop.db").await?.begin().await?;
    outbox.enqueue(&mut tx, &Placed { order: 7 }).await?; // beside your own writes
    tx.commit().await?;

    let stock = Handler::new(async |_tx, it: Received<Placed>| { println!("order {}", it.order); Ok(()) });
    Ok(outbox.inbox().handle("stock", stock).run(tokio::signal::ctrl_c()).await?)
}
