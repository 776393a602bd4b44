//! An order saga over three services, written as an application would write it.
//!
//! [`orders`] asks [`stock`] for the goods and then [`payments`] for the money. An order that is
//! refused, or is not done in time, gets back whatever was taken for it.
//!
//! Each step is one transaction in one service, which changes that service's rows and enqueues the
//! next message. No step looks for repeats, since the inbox commits it once. What a step must
//! expect is that news comes late, or in another order.
//!
//! `examples/saga` runs this code on SQLite, and the scenario `order-saga` runs it under faults.

pub mod messages;
pub mod orders;
pub mod payments;
pub mod stock;

use std::fmt;

use serde::{Deserialize, Serialize};
use stormbox::store::{StoreError, Transactional};
use stormbox::{Outbox, async_trait};

/// What a customer asks for. Every message carries it, and has it as its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// No other order has it.
    pub number: u32,
    /// What is bought.
    pub item: u16,
    /// How many of it.
    pub quantity: u8,
    /// Who pays.
    pub customer: u16,
    /// The price of all.
    pub cents: u32,
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "order-{}", self.number)
    }
}

/// How far an order has got in one service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    /// The service has not heard of it.
    #[default]
    Unknown,
    /// The orders service waits for the goods.
    Reserving,
    /// It waits for the money.
    Paying,
    /// It has both.
    Completed,
    /// There are too few of the item.
    OutOfStock,
    /// The customer has too little money.
    Declined,
    /// An answer did not come in time.
    TimedOut,
    /// The stock service has taken the goods for it.
    Reserved,
    /// The stock service holds nothing for it, and never will.
    Cancelled,
}

/// One service's own statements, on a connection of type `C` with a transaction open.
#[async_trait]
pub trait Rows<C>: Send + Sync {
    /// Locks the order's row, which it makes if there is none, and returns its status. Two steps
    /// for one order therefore take turns.
    async fn lock(&self, tx: &mut C, order: u32) -> Result<Status, StoreError>;

    /// Changes the status of an order that is locked.
    async fn set(&self, tx: &mut C, order: u32, status: Status) -> Result<(), StoreError>;

    /// Adds `amount` to an item's stock or a customer's money, and notes it for the order. Returns
    /// `false`, and changes nothing, if that would leave less than zero.
    async fn add(&self, tx: &mut C, order: u32, to: u16, amount: i64) -> Result<bool, StoreError>;
}

/// One of the three services.
pub struct Service<S: Transactional> {
    /// The outbox in its database.
    pub outbox: Outbox<S>,
    /// Its own tables there.
    pub rows: Box<dyn Rows<S::Connection>>,
}
