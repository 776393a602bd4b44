//! Choosing a broker by its URL.

use std::sync::Arc;

use super::Broker;

/// Opens `kafka://`, `amqp://` or `amqps://`, whichever are compiled in. It needs no server yet.
pub fn open(url: &str) -> Result<Arc<dyn Broker>, ConfigError> {
    match url.split_once("://").map(|(scheme, _)| scheme) {
        #[cfg(feature = "kafka")]
        Some("kafka") => Ok(Arc::new(super::kafka::Kafka::new(url)?)),
        #[cfg(not(feature = "kafka"))]
        Some("kafka") => Err(ConfigError::Url("kafka:// needs the feature `kafka`".into())),
        #[cfg(feature = "rabbitmq")]
        Some("amqp" | "amqps") => Ok(Arc::new(super::rabbitmq::RabbitMq::new(url)?)),
        #[cfg(not(feature = "rabbitmq"))]
        Some("amqp" | "amqps") => Err(ConfigError::Url("AMQP needs the feature `rabbitmq`".into())),
        _ => Err(ConfigError::Url("it must start with kafka://, amqp:// or amqps://".into())),
    }
}

/// Why a broker cannot be set up as asked. It never repeats the URL, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// The URL cannot be read.
    #[error("the broker's URL is invalid: {0}")]
    Url(String),
    /// A setting would break one of Stormbox's promises.
    #[error("the setting {name} is refused: {why}")]
    Refused {
        /// The setting.
        name: String,
        /// What it would break.
        why: &'static str,
    },
    /// A setting is unknown, or its value cannot be used.
    #[error("a broker setting is invalid: {0}")]
    Setting(String),
}

/// The decoded `name=value` pairs of a URL's query.
pub(super) fn query_pairs(query: &str) -> Result<Vec<(String, String)>, ConfigError> {
    // A plus sign stands for itself, as it often does in a password.
    let query = query.replace('+', "%2B");
    let is_name = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._".contains(c);
    let is_pair = |pair: &str| pair.split_once('=').is_some_and(|(n, _)| n.chars().all(is_name));
    if !query.split_terminator('&').all(is_pair) {
        // Not quoted: it is probably the tail of a password.
        let hint = "its query must be name=value pairs; write & in a value as %26";
        return Err(ConfigError::Url(hint.into()));
    }
    Ok(url::form_urlencoded::parse(query.as_bytes()).into_owned().collect())
}
