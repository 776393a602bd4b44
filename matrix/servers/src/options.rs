//! Which server to start, and how.

use crate::Provider;

/// A server that can be started. It parses from, and prints as, its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
#[value(rename_all = "lower")]
pub enum Kind {
    /// PostgreSQL 18, with logical replication.
    Postgres,
    /// PostgreSQL 15, with logical replication.
    Postgres15,
    /// PgBouncer in session mode (node 1), in front of PostgreSQL 18 (node 0).
    PgBouncer,
    /// MySQL 9, with a row binlog.
    MySql,
    /// MariaDB, with a row binlog.
    MariaDb,
    /// One Kafka node, which creates no topic unasked.
    Kafka,
    /// Three Kafka nodes (ids 0 to 2), with three replicas of which two must be in sync.
    Kafka3,
    /// RabbitMQ 4.
    RabbitMq,
}

impl Kind {
    /// The server whose protocol this one speaks: `Postgres`, `MySql`, `Kafka` or `RabbitMq`.
    pub fn family(self) -> Kind {
        match self {
            Kind::Postgres | Kind::Postgres15 | Kind::PgBouncer => Kind::Postgres,
            Kind::MySql | Kind::MariaDb => Kind::MySql,
            Kind::Kafka | Kind::Kafka3 => Kind::Kafka,
            Kind::RabbitMq => Kind::RabbitMq,
        }
    }

    /// The name of one of this server's environment variables, such as `STORMBOX_POSTGRES_URL`.
    pub fn variable(self, suffix: &str) -> String {
        format!("STORMBOX_{self}_{suffix}").to_uppercase()
    }
}

/// How to start a server.
#[derive(Clone, Debug)]
pub struct Options {
    /// Where it runs. `None`, the default, leaves the choice to [`Provider::detect`].
    pub provider: Option<Provider>,
    /// Require TLS and a password. Kafka then takes SASL PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512.
    pub secure: bool,
    /// How many [`Link`](crate::Link)s it has: 8 by default.
    pub links: usize,
    /// Prefer throughput to a cheap start: Kafka gets more memory and the JVM's optimising compiler.
    pub for_load: bool,
    /// Further settings, appended as `name = value` to the configuration file. PgBouncer's go to its PostgreSQL.
    pub settings: Vec<(String, String)>,
}

impl Default for Options {
    fn default() -> Self {
        Options { provider: None, secure: false, links: 8, for_load: false, settings: Vec::new() }
    }
}
