//! The processes of the bank, and how a file names them.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

/// What a process does.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    /// The ledger service, which moves money and announces each transfer.
    App,
    /// Publishes the outbox.
    Relay,
    /// Consumes announcements, and notes a text message for each.
    Sms,
    /// Consumes announcements, and keeps each account's statement.
    Statements,
    /// Steers the saga's orders, which the app places.
    Orders,
    /// Reserves their goods.
    Stock,
    /// Charges for them.
    Payments,
}

impl Role {
    /// The roles that consume. Each one's name is its consumer's.
    pub const CONSUMERS: [Self; 5] =
        [Self::Sms, Self::Statements, Self::Orders, Self::Stock, Self::Payments];

    /// Its name.
    pub fn name(self) -> crate::Name {
        crate::Name::new_static(self.into())
    }
}

/// One instance of a role. It keeps its name across restarts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process {
    /// What it does.
    pub role: Role,
    /// Which instance, from 0.
    pub index: u8,
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.role, self.index)
    }
}

/// How many of each process run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Processes {
    /// Ledger services.
    pub app: u8,
    /// Relays that run on their own.
    pub relay: u8,
    /// SMS services.
    pub sms: u8,
    /// Statement services.
    pub statements: u8,
    /// The saga's orders services.
    #[serde(skip_serializing_if = "super::is_default")]
    pub orders: u8,
    /// Its stock services.
    #[serde(skip_serializing_if = "super::is_default")]
    pub stock: u8,
    /// Its payments services.
    #[serde(skip_serializing_if = "super::is_default")]
    pub payments: u8,
    /// Each ledger service also runs a relay.
    pub embedded_relay: bool,
}

impl Default for Processes {
    fn default() -> Self {
        Self {
            app: 1,
            relay: 2,
            sms: 0,
            statements: 1,
            orders: 0,
            stock: 0,
            payments: 0,
            embedded_relay: false,
        }
    }
}

impl Processes {
    /// How many have this role.
    pub fn count(&self, role: Role) -> u8 {
        match role {
            Role::App => self.app,
            Role::Relay => self.relay,
            Role::Sms => self.sms,
            Role::Statements => self.statements,
            Role::Orders => self.orders,
            Role::Stock => self.stock,
            Role::Payments => self.payments,
        }
    }

    /// Each of them.
    pub fn all(&self) -> impl Iterator<Item = Process> {
        let instances = |&role| (0..self.count(role)).map(move |index| Process { role, index });
        Role::VARIANTS.iter().flat_map(instances)
    }

    /// The consuming roles that have an instance.
    pub fn consumers(&self) -> impl Iterator<Item = Role> {
        Role::CONSUMERS.into_iter().filter(|&role| self.count(role) > 0)
    }
}

/// One process (`relay-0`), or any of a role (`relay`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Target {
    /// The role.
    pub role: Role,
    /// The instance, if it is just one.
    pub index: Option<u8>,
}

impl Target {
    /// Whether it names `process`.
    pub fn includes(self, process: Process) -> bool {
        self.role == process.role && self.index.is_none_or(|index| index == process.index)
    }
}

impl From<Process> for Target {
    fn from(Process { role, index }: Process) -> Self {
        Self { role, index: Some(index) }
    }
}

impl TryFrom<String> for Target {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parsed = || {
            let (role, index) = match text.split_once('-') {
                Some((role, index)) => (role, Some(index.parse().ok()?)),
                None => (text.as_str(), None),
            };
            Some(Self { role: role.parse().ok()?, index })
        };
        parsed().ok_or_else(|| {
            format!(
                "unknown target {text:?}, expected `app`, `relay`, `sms`, `statements`, \
                 `orders`, `stock` or `payments`, or one instance such as `relay-0`"
            )
        })
    }
}

impl From<Target> for String {
    fn from(Target { role, index }: Target) -> Self {
        index.map_or_else(|| role.to_string(), |index| Process { role, index }.to_string())
    }
}
