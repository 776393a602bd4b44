//! An axum service on PostgreSQL and Kafka. An order commits with its message, which comes back
//! through Kafka to a handler that writes the invoice. Run any number of copies.
//!
//! It needs a database, and the Kafka topic `orders`.
//!
//! ```text
//! cargo run --example service --features service -- postgres://localhost/shop kafka://localhost:9092
//! curl localhost:3000/orders --json '{"cents": 250}'
//! curl localhost:3000/invoices/1
//! ```

#[cfg(test)]
mod tests;

use anyhow::{Result, bail};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use stormbox::sql::sqlx::{self, PgConnection, PgPool};
use stormbox::sql::{Options, PostgresStore};
use stormbox::{Failure, Handler, Message, Outbox, Received};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// Nothing in them stops an order from being invoiced twice. The lock lets copies start together.
const TABLES: &str = "
    SELECT pg_advisory_xact_lock(hashtext('shop tables'));
    CREATE TABLE IF NOT EXISTS orders (id bigserial PRIMARY KEY, cents bigint NOT NULL);
    CREATE TABLE IF NOT EXISTS invoices (order_id bigint NOT NULL, cents bigint NOT NULL)";

#[derive(Clone)]
struct Shop {
    pool: PgPool,
    outbox: Outbox<PostgresStore>,
}

#[derive(Deserialize)]
struct Order {
    cents: u32,
}

#[derive(Serialize, Deserialize, Message)]
#[message(topic = "orders", kind = "order.placed")]
struct Placed {
    #[key]
    order: i64,
    cents: i64,
}

/// It answers even while Kafka is down.
async fn place(State(shop): State<Shop>, Json(order): Json<Order>) -> Result<Json<Placed>, Fault> {
    let cents = order.cents.into();
    let mut tx = shop.pool.begin().await?;
    let insert = sqlx::query_scalar("INSERT INTO orders (cents) VALUES ($1) RETURNING id");
    let placed = Placed { order: insert.bind(cents).fetch_one(&mut *tx).await?, cents };
    shop.outbox.enqueue(&mut tx, &placed).await?;
    tx.commit().await?;
    Ok(Json(placed))
}

/// What it writes commits once for each order, however often Kafka delivers that.
async fn invoice(tx: &mut PgConnection, placed: Received<Placed>) -> Result<(), Failure> {
    let insert = sqlx::query("INSERT INTO invoices VALUES ($1, $2)");
    insert.bind(placed.order).bind(placed.cents).execute(tx).await?;
    Ok(())
}

/// The amounts invoiced for an order: none at first, and then one.
async fn invoices(State(shop): State<Shop>, Path(id): Path<i64>) -> Result<Json<Vec<i64>>, Fault> {
    let select = sqlx::query_scalar("SELECT cents FROM invoices WHERE order_id = $1");
    Ok(Json(select.bind(id).fetch_all(&shop.pool).await?))
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (database, broker, address) = match &arguments[..] {
        [database, broker] => (database, broker, "127.0.0.1:3000"),
        [database, broker, address] => (database, broker, &**address),
        _ => bail!("usage: service DATABASE_URL BROKER_URL [ADDRESS]"),
    };
    // An outage ends nothing, so the log is the only place where it shows.
    tracing_subscriber::fmt().init();
    let stop = CancellationToken::new();
    let on_signal = stop.clone().drop_guard();
    tokio::spawn(async { (tokio::signal::ctrl_c().await, drop(on_signal)) });
    serve(TcpListener::bind(address).await?, database, broker, stop).await
}

async fn serve(
    listener: TcpListener,
    database: &str,
    broker: &str,
    stop: CancellationToken,
) -> Result<()> {
    let store = PostgresStore::open(database, &Options::default())?;
    store.migrate().await?;
    let pool = PgPool::connect(database).await?;
    sqlx::raw_sql(TABLES).execute(&pool).await?;

    let (outbox, broker) = (Outbox::new(store), stormbox::broker::open(broker)?);
    let relay = outbox.relay(broker.clone());
    let inbox = outbox.inbox().with_broker(broker).handle("invoices", Handler::new(invoice));
    let routes = Router::new().route("/orders", post(place)).route("/invoices/{id}", get(invoices));
    let http = axum::serve(listener, routes.with_state(Shop { pool, outbox }));
    tokio::try_join!(
        async { anyhow::Ok(http.with_graceful_shutdown(stop.clone().cancelled_owned()).await?) },
        async { Ok(relay.run(stop.cancelled()).await?) },
        async { Ok(inbox.run(stop.cancelled()).await?) },
    )?;
    Ok(())
}

/// A failed request. Its cause goes to the log, and not to the client.
struct Fault(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        tracing::error!(error = %self.0, "a request failed");
        StatusCode::INTERNAL_SERVER_ERROR.into_response()
    }
}
