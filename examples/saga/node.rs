//! One service as it is deployed: a database of its own, a relay, and an inbox with its handlers.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use stormbox::broker::Broker;
use stormbox::sql::sqlx::sqlite::SqliteConnectOptions;
use stormbox::sql::sqlx::{self, SqliteConnection, SqlitePool};
use stormbox::sql::{Options, SqliteStore};
use stormbox::{Handler, Outbox};
use stormbox_scenarios::saga::Service;
use tokio::sync::oneshot;

use crate::tables::{SCHEMA, Tables};

pub struct Node {
    pub name: &'static str,
    pub pool: SqlitePool,
    pub store: SqliteStore,
    pub service: Arc<Service<SqliteStore>>,
    broker: Arc<dyn Broker>,
}

impl Node {
    /// Makes its database in `folder`.
    pub async fn new(name: &'static str, folder: &Path, broker: Arc<dyn Broker>) -> Result<Self> {
        let connect = SqliteConnectOptions::new().filename(folder.join(name).with_extension("db"));
        let store = SqliteStore::new(connect.clone(), &Options::default())?;
        store.migrate().await?;
        let pool = SqlitePool::connect_with(connect).await?;
        sqlx::raw_sql(SCHEMA).execute(&pool).await?;
        let service = Service { outbox: Outbox::new(store.clone()), rows: Box::new(Tables) };
        Ok(Self { name, pool, store, service: Arc::new(service), broker })
    }

    /// Runs the service for as long as `work` takes.
    pub async fn serve_during<T>(
        &self,
        handlers: &[Handler<SqliteConnection>],
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let relay = self.service.outbox.relay(self.broker.clone());
        let mut inbox = self.service.outbox.inbox().with_broker(self.broker.clone());
        for handler in handlers {
            inbox = inbox.handle(self.name, handler.clone());
        }
        let [(relaying, stop_relay), (handling, stop_inbox)] =
            [oneshot::channel::<()>(), oneshot::channel()];
        let work = async {
            let _until_it_ends = (relaying, handling);
            Box::pin(work).await
        };
        let relay = async { Ok(relay.run(stop_relay).await?) };
        let inbox = async { Ok(inbox.run(stop_inbox).await?) };
        Ok(tokio::try_join!(work, relay, inbox)?.0)
    }

    /// Gives an item its stock, or a customer their money.
    pub async fn deposit(&self, holder: u16, amount: i64) -> Result<()> {
        let insert = sqlx::query("INSERT INTO holdings VALUES (?, ?)");
        insert.bind(holder).bind(amount).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn holding(&self, holder: u16) -> Result<i64> {
        let select = sqlx::query_scalar("SELECT amount FROM holdings WHERE holder = ?");
        Ok(select.bind(holder).fetch_one(&self.pool).await?)
    }

    pub async fn status(&self, order: u32) -> Result<String> {
        let select = sqlx::query_scalar("SELECT status FROM orders WHERE number = ?");
        Ok(select.bind(order).fetch_one(&self.pool).await?)
    }

    /// What it took for the order, and what it gave back.
    pub async fn changes(&self, order: u32) -> Result<Vec<i64>> {
        let select =
            sqlx::query_scalar("SELECT amount FROM changes WHERE number = ? ORDER BY rowid");
        Ok(select.bind(order).fetch_all(&self.pool).await?)
    }
}
