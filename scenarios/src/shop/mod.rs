//! The workload that runs the [saga](crate::saga): its settings, its tables and its audit.

mod audit;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use stormbox::{Codec, Envelope, Json, Message};

pub use self::audit::{Change, Records};
use crate::saga::messages::{Reply, SUBSCRIPTIONS};
use crate::saga::{Order, Rows};
use crate::{Name, Role, Transfer};

/// The services that run only in a scenario with a saga.
pub(crate) const SERVICES: [Role; 3] = [Role::Orders, Role::Stock, Role::Payments];

/// Makes each of a scenario's transfers an order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Saga {
    /// How long an order may take.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// How many of each item there are at first.
    pub stock: u32,
    /// How much money each customer has at first.
    pub cents: u32,
}

impl Saga {
    /// What each item or customer of `service` begins with.
    pub(crate) fn opening(self, service: Role) -> i64 {
        i64::from(if service == Role::Stock { self.stock } else { self.cents })
    }
}

/// A world's tables for the saga, on connections of type `C`.
pub trait Shop<C> {
    /// Those of one service. Each of its items or customers began with `opening`.
    fn rows_of(&self, service: Role, opening: i64) -> Box<dyn Rows<C>>;
}

impl Transfer {
    pub(crate) fn order(&self) -> Order {
        let &Self { from: customer, to: item, parts: quantity, cents, .. } = self;
        Order { number: self.id(), item, quantity, customer, cents }
    }
}

/// Whether `service` reads `topic`.
pub(crate) fn reads(service: Role, topic: &str) -> bool {
    SUBSCRIPTIONS.contains(&(service.into(), topic))
}

/// The saga's topics.
pub(crate) fn topics() -> [Name; 4] {
    SUBSCRIPTIONS.map(|(_, topic)| topic.into())
}

/// The order that `message` is about, if it is the saga's.
pub(crate) fn order_of(message: &Envelope) -> Option<u32> {
    message.key.as_ref()?.strip_prefix("order-")?.parse().ok()
}

/// What reports call a message of the saga: `#4 charge`, `#4 paid`.
pub(crate) fn label(message: &Envelope) -> Option<Name> {
    let (order, kind) = (order_of(message)?, message.kind.as_deref()?);
    if kind != Reply::KIND {
        return Some(format!("#{order} {kind}").into());
    }
    let Reply(_, news) = Json::decode(&message.payload).ok()?;
    Some(format!("#{order} {news}").into())
}
