//! What the services tell each other.

use serde::{Deserialize, Serialize};
use stormbox::Message;

use super::Order;

/// Each consumer, with a topic that it reads.
pub const SUBSCRIPTIONS: [(&str, &str); 4] = [
    ("orders", Reply::TOPIC),
    ("stock", Reserve::TOPIC),
    ("stock", Cancelled::TOPIC),
    ("payments", Charge::TOPIC),
];

/// Asks for an order's goods.
#[derive(Serialize, Deserialize, Message)]
#[message(topic = "reservations", kind = "reserve")]
pub struct Reserve(#[key] pub Order);

/// Announces that an order is off. It has a topic of its own, so it can overtake [`Reserve`].
#[derive(Serialize, Deserialize, Message)]
#[message(topic = "cancellations", kind = "cancelled")]
pub struct Cancelled(#[key] pub Order);

/// Asks for an order's money.
#[derive(Serialize, Deserialize, Message)]
#[message(topic = "charges", kind = "charge")]
pub struct Charge(#[key] pub Order);

/// Asks that a charge be undone.
#[derive(Serialize, Deserialize, Message)]
#[message(topic = "charges", kind = "refund")]
pub struct Refund(#[key] pub Order);

/// Tells the orders service what has happened to an order.
#[derive(Serialize, Deserialize, Message)]
#[message(topic = "replies", kind = "reply")]
pub struct Reply(#[key] pub Order, pub News);

/// What a [`Reply`] says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum News {
    /// The goods are taken.
    Reserved,
    /// There are too few.
    OutOfStock,
    /// The money is taken.
    Paid,
    /// There is too little.
    Declined,
    /// The order's time is up. The orders service schedules this for itself.
    Timeout,
}
