//! A database or a broker, as the command line names it.

use std::fmt;

use anyhow::{Result, bail};
use stormbox_scenarios::Server;
use stormbox_servers::Kind;

/// It has no `Debug`, since a URL may hold a password.
#[derive(Clone, PartialEq, Eq)]
pub enum Backend {
    /// A file of the run's own.
    Sqlite,
    /// A server that the matrix starts.
    Started(Kind),
    /// The user's server, of this family, at this URL.
    Given(Kind, String),
}

impl Backend {
    pub fn parse(side: Server, text: &str) -> Result<Self> {
        let backend = match text.split_once("://") {
            Some(("postgres" | "postgresql", _)) => Some(Self::Given(Kind::Postgres, text.into())),
            Some(("mysql" | "mariadb", _)) => Some(Self::Given(Kind::MySql, text.into())),
            Some(("kafka", _)) => Some(Self::Given(Kind::Kafka, text.into())),
            Some(("amqp" | "amqps", _)) => Some(Self::Given(Kind::RabbitMq, text.into())),
            None if text == "sqlite" => Some(Self::Sqlite),
            _ => text.parse().ok().map(Self::Started),
        };
        let Some(backend) = backend.filter(|backend| backend.side() == side) else {
            let choices = match side {
                Server::Database => {
                    "postgres, mysql, sqlite, postgres15, pgbouncer, mariadb, \
                     or a postgres:// or mysql:// URL"
                }
                Server::Broker => "kafka, rabbitmq, kafka3, or a kafka://, amqp:// or amqps:// URL",
            };
            let shown = if text.contains([':', '@']) { "this URL" } else { &format!("{text:?}") };
            bail!("{shown} is not a {side}; expected {choices}");
        };
        match (&backend, side) {
            (Self::Given(_, url), Server::Broker) => drop(stormbox::broker::open(url)?),
            (Self::Given(_, url), _) => drop(stormbox::sql::open(url, &Default::default())?),
            _ => {}
        }
        Ok(backend)
    }

    /// The server whose protocol it speaks. SQLite has none.
    pub fn family(&self) -> Option<Kind> {
        match self {
            Self::Sqlite => None,
            Self::Started(kind) | Self::Given(kind, _) => Some(kind.family()),
        }
    }

    pub fn is_started(&self) -> bool {
        matches!(self, Self::Started(_))
    }

    /// Why no fault proxy can stand before it, if that is so.
    pub fn refuses_proxy(&self) -> Option<&'static str> {
        match self {
            Self::Sqlite => Some("SQLite has no server and no link"),
            Self::Started(_) => None,
            Self::Given(Kind::Kafka, _) => Some("a given Kafka leads its clients around any proxy"),
            Self::Given(_, url) => {
                let url = url.to_lowercase();
                let query = url.split_once('?').map_or("", |(_, query)| query);
                let has = |parts: &[&str]| parts.iter().any(|part| query.contains(part));
                if url.starts_with("amqps:") || has(&["verify-full", "verify_identity"]) {
                    Some("a proxy would fail the check of the given server's name")
                } else if has(&["host=", "hostaddr=", "port=", "socket="]) || url.contains("@%2f") {
                    Some("the given URL has no plain host and port for a proxy to take over")
                } else {
                    None
                }
            }
        }
    }

    fn side(&self) -> Server {
        match self.family() {
            Some(Kind::Kafka | Kind::RabbitMq) => Server::Broker,
            _ => Server::Database,
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite => f.write_str("sqlite"),
            Self::Started(kind) | Self::Given(kind, _) => kind.fmt(f),
        }
    }
}
