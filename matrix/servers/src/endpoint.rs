//! What a client needs to reach a server.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::{Kind, probe};

/// The name of the one account, which may do anything, and of its database.
pub(crate) const USER: &str = "stormbox";

/// The address of a server, or of a link to it, with the credentials that it takes.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// Which server this is.
    pub kind: Kind,
    /// One loopback address, or one for each node of a Kafka cluster.
    pub addresses: Vec<SocketAddr>,
    /// The account, which may do anything. A database has the same name.
    pub user: &'static str,
    /// The account's password: letters and digits. A server that is not secure has none, except for RabbitMQ.
    pub password: Option<String>,
    /// For a secure server, the PEM file of the authority that signed its certificate.
    pub ca_file: Option<PathBuf>,
}

impl Endpoint {
    /// The addresses as `HOST:PORT`, separated by commas.
    pub fn hosts(&self) -> String {
        self.addresses.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(",")
    }

    /// The URL. A secure server's has all that Stormbox needs to log in and to verify the certificate.
    pub fn url(&self) -> String {
        let hosts = self.hosts();
        let login = self
            .password
            .as_ref()
            .map_or(self.user.to_owned(), |password| format!("{}:{password}", self.user));
        let verify = |query| {
            self.ca_file.as_ref().map(|ca| format!("?{query}={}", ca.display())).unwrap_or_default()
        };
        match self.kind.family() {
            Kind::Postgres => format!(
                "postgres://{login}@{hosts}/{USER}{}",
                verify("sslmode=verify-full&sslrootcert")
            ),
            Kind::MySql => format!(
                "mysql://{login}@{hosts}/{USER}{}",
                verify("ssl-mode=verify_identity&ssl-ca")
            ),
            Kind::Kafka if self.ca_file.is_some() => {
                let settings = self
                    .kafka_settings()
                    .into_iter()
                    .map(|(name, value)| format!("{name}={value}"));
                format!("kafka://{hosts}?{}", settings.collect::<Vec<_>>().join("&"))
            }
            Kind::Kafka => format!("kafka://{hosts}"),
            _ if self.ca_file.is_some() => {
                format!("amqps://{login}@{hosts}/%2f{}", verify("cacertfile"))
            }
            _ => format!("amqp://{login}@{hosts}/%2f"),
        }
    }

    /// Logs in to each node of a broker and exchanges a request with it. Kafka must also advertise these addresses.
    /// This has no time limit of its own.
    pub async fn check_broker(&self) -> anyhow::Result<()> {
        for node in 0..self.addresses.len() {
            probe::check(self, node).await?;
        }
        Ok(())
    }

    /// The librdkafka settings that log in to a secure Kafka. Empty for any other server.
    pub fn kafka_settings(&self) -> Vec<(&'static str, String)> {
        let (Kind::Kafka, Some(password), Some(ca)) =
            (self.kind.family(), &self.password, &self.ca_file)
        else {
            return Vec::new();
        };
        vec![
            ("security.protocol", "SASL_SSL".into()),
            ("ssl.ca.location", ca.display().to_string()),
            ("sasl.mechanism", "SCRAM-SHA-256".into()),
            ("sasl.username", self.user.into()),
            ("sasl.password", password.clone()),
        ]
    }
}
