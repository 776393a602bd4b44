//! The saga's tables.

use stormbox::async_trait;
use stormbox::store::StoreError;
use stormbox_scenarios::Role;
use stormbox_scenarios::saga::{Rows, Status};
use stormbox_scenarios::shop::{Change, Shop};

use super::client::Connection;
use super::locks::{Mode, Resource};
use super::{Database, DatabaseClient};

struct ModelRows {
    service: Role,
    opening: i64,
}

impl Shop<Connection> for DatabaseClient {
    fn rows_of(&self, service: Role, opening: i64) -> Box<dyn Rows<Connection>> {
        Box::new(ModelRows { service, opening })
    }
}

/// These read what is committed, which will do: no step reads a row that it has written.
#[async_trait]
impl Rows<Connection> for ModelRows {
    async fn lock(&self, tx: &mut Connection, order: u32) -> Result<Status, StoreError> {
        let service = self.service;
        let lock = move |database: &mut Database, id| {
            database.lock(id, Resource::Order(service, order), Mode::Exclusive)?;
            Ok(database.tables.books.shop.status(service, order))
        };
        tx.execute(lock).await
    }

    async fn set(&self, tx: &mut Connection, order: u32, status: Status) -> Result<(), StoreError> {
        let row = (self.service, order);
        let set = move |database: &mut Database, id| {
            database.write(id, move |tables| _ = tables.books.shop.statuses.insert(row, status))
        };
        tx.execute(set).await
    }

    async fn add(
        &self,
        tx: &mut Connection,
        order: u32,
        to: u16,
        amount: i64,
    ) -> Result<bool, StoreError> {
        let &Self { service, opening } = self;
        let add = move |database: &mut Database, id| {
            database.lock(id, Resource::Holding(service, to), Mode::Exclusive)?;
            let gain = database.tables.books.shop.gains.get(&(service, to)).unwrap_or(&0) + amount;
            if opening + gain < 0 {
                return Ok(false);
            }
            database.write(id, move |tables| {
                let shop = &mut tables.books.shop;
                shop.gains.insert((service, to), gain);
                shop.changes.entry((service, order)).or_default().push(Change { to, amount });
            })?;
            Ok(true)
        };
        tx.execute(add).await
    }
}
