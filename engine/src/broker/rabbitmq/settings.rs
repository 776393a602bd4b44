//! The server's address, and the settings in its URL.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use lapin::uri::{AMQPScheme, AMQPUri};

use crate::broker::ConfigError;
use crate::broker::open::query_pairs;

/// The server drops a silent client, and so frees its queue, after two or three of these.
const HEARTBEAT_SECONDS: u16 = 5;
const PREFETCH: u16 = 1000;

/// No `Debug`: the URI holds the password.
#[derive(Clone)]
pub(super) struct Settings {
    pub uri: AMQPUri,
    /// Extra roots to trust, as PEM.
    pub ca_certificates: Option<String>,
    pub prefetch: u16,
    /// The user vouches that the server lets one consumer read each queue at a time.
    pub single_active_consumer: bool,
}

impl Settings {
    pub fn new(
        url: &str,
        extra: Vec<(String, String)>,
        ca_file: Option<PathBuf>,
    ) -> Result<Self, ConfigError> {
        let (address, query) = url.split_once('?').unwrap_or((url, ""));
        // The parser's own errors can quote parts of the URL.
        let mut uri: AMQPUri = address.parse().map_err(|_| {
            let form = "amqp[s]://USER:PASSWORD@HOST:PORT[/VHOST], with each part percent-encoded";
            ConfigError::Url(format!("expected {form}"))
        })?;
        if uri.vhost.is_empty() {
            // A trailing slash means the empty name, which nobody gives a virtual host.
            uri.vhost = "/".into();
        }
        uri.query.heartbeat = Some(HEARTBEAT_SECONDS);
        let mut settings =
            Self { uri, ca_certificates: None, prefetch: PREFETCH, single_active_consumer: false };
        for (name, value) in query_pairs(query)?.into_iter().chain(extra) {
            settings.set(&name, &value)?;
        }
        if let Some(path) = ca_file {
            settings.trust(&path)?;
        }
        Ok(settings)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        let refused = |why| Err(ConfigError::Refused { name: name.into(), why });
        let query = &mut self.uri.query;
        match name {
            "heartbeat" => match parse(name, value)? {
                0 => return refused("with 0, a frozen consumer would keep its queue for ever"),
                seconds => query.heartbeat = Some(seconds),
            },
            "prefetch" => match parse(name, value)? {
                0 => return refused("with 0, a consumer would hold its whole queue in memory"),
                messages => self.prefetch = messages,
            },
            "frame_max" => return refused("a message's headers must fit in one frame"),
            "channel_max" => query.channel_max = Some(parse(name, value)?),
            "connection_timeout" => query.connection_timeout = Some(parse(name, value)?),
            "auth_mechanism" => query.auth_mechanism = Some(parse(name, value)?),
            "single_active_consumer" => self.single_active_consumer = parse(name, value)?,
            "cacertfile" => self.trust(Path::new(value))?,
            _ => return Err(ConfigError::Setting(format!("{name} is unknown"))),
        }
        Ok(())
    }

    fn trust(&mut self, path: &Path) -> Result<(), ConfigError> {
        let invalid = |why: &str| ConfigError::Setting(format!("cacertfile {path:?}: {why}"));
        if self.uri.scheme != AMQPScheme::AMQPS {
            return Err(invalid("amqp:// is not encrypted; use amqps://"));
        }
        let pem = std::fs::read_to_string(path).map_err(|error| invalid(&error.to_string()))?;
        if !pem.contains("-----BEGIN CERTIFICATE-----") {
            return Err(invalid("it holds no PEM certificate"));
        }
        self.ca_certificates = Some(pem);
        Ok(())
    }
}

fn parse<T: FromStr>(name: &str, value: &str) -> Result<T, ConfigError> {
    value.parse().map_err(|_| ConfigError::Setting(format!("{name} cannot be {value:?}")))
}
