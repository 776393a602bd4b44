//! Connecting, and lending out the channels of the connection that publishes.
//!
//! A call has its channel to itself. lapin hands a returned message to whichever publish on the
//! channel is confirmed next, and the server answers a missing exchange or an oversized message by
//! closing the channel: on a shared one, either would hit the wrong call.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lapin::options::ConfirmSelectOptions;
use lapin::protocol::{AMQPErrorKind, AMQPSoftError};
use lapin::tcp::OwnedTLSConfig;
use lapin::{Channel, Connection, ConnectionProperties, ErrorKind};

use super::settings::Settings;
use crate::lock::lock;
use crate::{Clock, Failure};

/// lapin's calls have no deadline. This is under the relay's for a probe, so that it hears why.
const CALL_TIMEOUT: Duration = Duration::from_secs(4);
const IDLE_CHANNELS_MAX: usize = 64;

/// The call's own result, or an outage if it has none in time.
pub(super) async fn answered<T>(
    clock: &Arc<dyn Clock>,
    call: impl Future<Output = T>,
) -> Result<T, Failure> {
    let answer = clock.timeout(CALL_TIMEOUT, call).await;
    answer.ok_or_else(|| Failure::unavailable("RabbitMQ did not answer in time"))
}

/// The call's value. Any error is an outage.
pub(super) async fn call<T>(
    clock: &Arc<dyn Clock>,
    call: impl Future<Output = lapin::Result<T>>,
) -> Result<T, Failure> {
    answered(clock, call).await?.map_err(outage)
}

pub(super) fn outage(error: lapin::Error) -> Failure {
    match channel_error(&error) {
        Some((_, text)) => Failure::unavailable(format_args!("RabbitMQ: {text}")),
        None => Failure::unavailable(format_args!("RabbitMQ: {error}")),
    }
}

/// Why the server closed one channel, and what it said, if that is what happened.
pub(super) fn channel_error(error: &lapin::Error) -> Option<(&AMQPSoftError, &str)> {
    let ErrorKind::ProtocolError(error) = error.kind() else { return None };
    let AMQPErrorKind::Soft(kind) = error.kind() else { return None };
    Some((kind, error.get_message().as_str()))
}

pub(super) async fn connect(
    settings: &Settings,
    clock: &Arc<dyn Clock>,
    name: &str,
) -> Result<Connection, Failure> {
    let properties = ConnectionProperties::default().with_connection_name(name.into());
    let tls = OwnedTLSConfig { identity: None, cert_chain: settings.ca_certificates.clone() };
    let runtime = lapin::runtime::default_runtime().map_err(outage)?;
    call(clock, Connection::connect_uri_with_config(settings.uri.clone(), properties, tls, runtime))
        .await
}

/// The connection that publishes. Consumers have their own: in a memory or disk alarm the server
/// stops reading this one, and their acknowledgements are what ends the alarm.
#[derive(Default)]
pub(super) struct Publisher {
    link: tokio::sync::Mutex<Option<Arc<Link>>>,
}

struct Link {
    connection: Connection,
    idle: Mutex<Vec<Channel>>,
    retired: AtomicBool,
}

/// A channel in confirm mode. Unless it is given back, it is closed.
pub(super) struct Lease {
    link: Arc<Link>,
    channel: Channel,
}

impl Publisher {
    pub async fn lease(
        &self,
        settings: &Settings,
        clock: &Arc<dyn Clock>,
    ) -> Result<Lease, Failure> {
        let link = self.link(settings, clock).await?;
        if link.connection.status().blocked() {
            return Err(Failure::unavailable("RabbitMQ has a memory or disk alarm"));
        }
        let idle = lock(&link.idle).pop().filter(|channel| channel.status().connected());
        if let Some(channel) = idle {
            return Ok(Lease { link, channel });
        }
        let open = async {
            let channel = link.connection.create_channel().await?;
            channel.confirm_select(ConfirmSelectOptions::default()).await.map(|()| channel)
        };
        let channel =
            answered(clock, open).await.inspect_err(|_| link.retire())?.map_err(outage)?;
        Ok(Lease { link, channel })
    }

    async fn link(
        &self,
        settings: &Settings,
        clock: &Arc<dyn Clock>,
    ) -> Result<Arc<Link>, Failure> {
        let mut current = answered(clock, self.link.lock()).await?;
        current.take_if(|link| !link.is_usable());
        if let Some(link) = &*current {
            return Ok(Arc::clone(link));
        }
        let connection = connect(settings, clock, "stormbox publisher").await?;
        let link = Link { connection, idle: Mutex::default(), retired: AtomicBool::new(false) };
        Ok(Arc::clone(current.insert(Arc::new(link))))
    }
}

impl Link {
    /// Keeps new calls away from a connection that may be dead without knowing it.
    fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }

    fn is_usable(&self) -> bool {
        let status = self.connection.status();
        // In an alarm each new connection would take one more copy of the same messages and hang.
        status.connected() && (status.blocked() || !self.retired.load(Ordering::Relaxed))
    }
}

impl Lease {
    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    pub fn retire_connection(&self) {
        self.link.retire();
    }

    /// Only for a channel on which every publish has had its answer.
    pub fn give_back(self) {
        let mut idle = lock(&self.link.idle);
        if idle.len() < IDLE_CHANNELS_MAX {
            idle.push(self.channel);
        }
    }
}
