//! An order saga over three services, each with a SQLite database of its own, and no server.
//!
//! One order is completed, one is out of stock, and one is declined. The last times out while the
//! payments service is down, is charged when that comes back, and is refunded.
//!
//! The saga's steps are in `scenarios/src/saga`, where the simulator runs them under faults. This
//! gives them SQL, and makes them handlers.
//!
//! ```text
//! cargo run --example saga
//! ```

#[path = "../handoff.rs"]
mod handoff;
mod node;
mod tables;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use stormbox::sql::SqliteStore;
use stormbox::sql::sqlx::SqliteConnection;
use stormbox::store::DeadLetters;
use stormbox::{Handler, Received};
use stormbox_scenarios::saga::messages::{
    Cancelled, Charge, Refund, Reply, Reserve, SUBSCRIPTIONS,
};
use stormbox_scenarios::saga::{Order, Service, Status, orders, payments, stock};

use self::handoff::Handoff;
use self::node::Node;

const TIMEOUT: Duration = Duration::from_mins(15);
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
const ITEM: u16 = 1;
const CUSTOMER: u16 = 1;

type Handlers = Vec<Handler<SqliteConnection>>;

fn orders_handlers(service: Arc<Service<SqliteStore>>) -> Handlers {
    vec![Handler::new(async move |tx: &mut SqliteConnection, reply: Received<Reply>| {
        orders::on_reply(&service, tx, &reply).await
    })]
}

fn stock_handlers(service: Arc<Service<SqliteStore>>) -> Handlers {
    let copy = service.clone();
    vec![
        Handler::new(async move |tx: &mut SqliteConnection, request: Received<Reserve>| {
            stock::on_reserve(&service, tx, &request).await
        }),
        Handler::new(async move |tx: &mut SqliteConnection, notice: Received<Cancelled>| {
            stock::on_cancelled(&copy, tx, &notice).await
        }),
    ]
}

fn payments_handlers(service: Arc<Service<SqliteStore>>) -> Handlers {
    let copy = service.clone();
    vec![
        Handler::new(async move |tx: &mut SqliteConnection, request: Received<Charge>| {
            payments::on_charge(&service, tx, &request).await
        }),
        Handler::new(async move |tx: &mut SqliteConnection, request: Received<Refund>| {
            payments::on_refund(&copy, tx, &request).await
        }),
    ]
}

struct Shop {
    orders: Node,
    stock: Node,
    payments: Node,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    run(|line| println!("{line}")).await
}

async fn run(mut tell: impl FnMut(String)) -> Result<()> {
    let (folder, broker) = (tempfile::tempdir()?, Arc::new(Handoff::new(&SUBSCRIPTIONS)));
    let node = |name| Node::new(name, folder.path(), broker.clone());
    let shop = Shop {
        orders: node("orders").await?,
        stock: node("stock").await?,
        payments: node("payments").await?,
    };
    shop.stock.deposit(ITEM, 5).await?;
    shop.payments.deposit(CUSTOMER, 1000).await?;

    tell(shop.holdings().await?);
    let of_orders = orders_handlers(shop.orders.service.clone());
    let of_stock = stock_handlers(shop.stock.service.clone());
    let business = shop.take_orders(&mut tell);
    shop.orders.serve_during(&of_orders, shop.stock.serve_during(&of_stock, business)).await?;
    tell(shop.holdings().await?);
    Ok(())
}

impl Shop {
    async fn take_orders(&self, tell: &mut impl FnMut(String)) -> Result<()> {
        let of_payments = payments_handlers(self.payments.service.clone());
        let while_all_is_well = async {
            for (number, quantity, cents) in [(1, 2, 400), (2, 4, 500), (3, 3, 900)] {
                self.place(number, quantity, cents).await?;
                tell(self.outcome(number).await?);
            }
            Ok(())
        };
        self.payments.serve_during(&of_payments, while_all_is_well).await?;

        tell("the payments service goes down".into());
        self.place(4, 1, 200).await?;
        self.wait_for(4, Status::Paying).await?;
        tell(format!("{} minutes pass", TIMEOUT.as_secs() / 60));
        stormbox::testing::advance(&self.orders.store, TIMEOUT).await?;
        self.wait_for(4, Status::TimedOut).await?;

        tell("the payments service comes back".into());
        tell(self.payments.serve_during(&of_payments, self.outcome(4)).await?);
        Ok(())
    }

    async fn place(&self, number: u32, quantity: u8, cents: u32) -> Result<()> {
        let order = Order { number, item: ITEM, quantity, customer: CUSTOMER, cents };
        let mut tx = self.orders.pool.begin_with("BEGIN IMMEDIATE").await?;
        orders::place(&self.orders.service, &mut *tx, order, TIMEOUT).await?;
        Ok(tx.commit().await?)
    }

    async fn wait_for(&self, order: u32, status: Status) -> Result<()> {
        while self.orders.status(order).await? != status.to_string() {
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
        Ok(())
    }

    /// Waits until no message is left, not even a timeout, and says what became of the order.
    async fn outcome(&self, order: u32) -> Result<String> {
        while !self.is_quiet().await? {
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
        let status = self.orders.status(order).await?;
        let (items, cents) =
            (self.stock.changes(order).await?, self.payments.changes(order).await?);
        Ok(format!("order {order} is {status}: items {items:?}, cents {cents:?}"))
    }

    async fn is_quiet(&self) -> Result<bool> {
        // Each database stays locked once it is counted, or a message could slip into it unseen.
        let mut locks = Vec::new();
        for node in [&self.orders, &self.stock, &self.payments] {
            locks.push(node.pool.begin_with("BEGIN IMMEDIATE").await?);
            let counts = node.store.counts().await?;
            ensure!(counts.dead == 0, "{} has a dead letter", node.name);
            if counts.pending + counts.parked > 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn holdings(&self) -> Result<String> {
        let (items, cents) =
            (self.stock.holding(ITEM).await?, self.payments.holding(CUSTOMER).await?);
        Ok(format!("the shop has {items} items, and the customer {cents} cents"))
    }
}

#[tokio::test]
async fn each_order_is_completed_or_fully_compensated() {
    let mut lines = Vec::new();
    let give_up_after = Duration::from_secs(120);
    tokio::time::timeout(give_up_after, run(|line| lines.push(line))).await.unwrap().unwrap();
    assert_eq!(
        lines,
        [
            "the shop has 5 items, and the customer 1000 cents",
            "order 1 is completed: items [-2], cents [-400]",
            "order 2 is out-of-stock: items [], cents []",
            "order 3 is declined: items [-3, 3], cents []",
            "the payments service goes down",
            "15 minutes pass",
            "the payments service comes back",
            "order 4 is timed-out: items [-1, 1], cents [-200, 200]",
            "the shop has 3 items, and the customer 600 cents",
        ]
    );
}
