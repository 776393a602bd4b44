//! Reading a queue, one instance at a time.
//!
//! Two consumers of one queue take turns at its messages, which breaks each key's order. A client
//! cannot ask whether a queue has single-active-consumer, and a quorum queue ignores a consumer's
//! `exclusive` flag. So the instances take a lock that the server does enforce: an exclusive
//! queue, which lasts as long as the connection that declared it.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::RemoteHandle;
use futures_util::{FutureExt, StreamExt};
use lapin::options::{BasicAckOptions, QueueDeclareOptions};
use lapin::protocol::AMQPSoftError;
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::ShortString;
use lapin::{Acker, Channel, Connection, Consumer, ErrorKind};
use tokio::runtime::Handle;

use super::connection::{answered, call, channel_error, connect, outage};
use super::settings::Settings;
use super::wire;
use crate::broker::adapter::incoming_bytes;
use crate::broker::{Incoming, Subscription};
use crate::store::Limit;
use crate::{Clock, Failure};

const STANDBY_INTERVAL: Duration = Duration::from_millis(250);
/// How many intervals a consumer that holds no lock may take to leave.
const STRANGER_INTERVALS: u32 = 40;

pub(super) struct RabbitSubscription {
    queue: Arc<Queue>,
    reading: Reading,
    /// Of the last message that `receive` returned.
    unacknowledged: Option<Acker>,
    runtime: Handle,
}

enum Reading {
    Waiting(RemoteHandle<Result<Consumer, Failure>>),
    Active(Consumer),
    Ended,
}

/// A queue, and the connection on which this instance reads it.
struct Queue {
    name: ShortString,
    lock: Option<ShortString>,
    connection: Connection,
    channel: Channel,
    clock: Arc<dyn Clock>,
}

impl RabbitSubscription {
    pub async fn open(
        settings: &Settings,
        clock: &Arc<dyn Clock>,
        queue: &str,
    ) -> Result<Self, Failure> {
        let name = wire::name("queue's name", queue)?;
        let lock = || wire::name("lock queue's name", &format!("{queue}.stormbox-lock"));
        let lock = (!settings.single_active_consumer).then(lock).transpose()?;
        let connection = connect(settings, clock, &format!("stormbox consumer of {queue}")).await?;
        let channel = call(clock, connection.create_channel()).await?;
        call(clock, channel.basic_qos(settings.prefetch, Default::default())).await?;
        let queue = Arc::new(Queue { name, lock, connection, channel, clock: Arc::clone(clock) });
        // A missing queue fails here.
        queue.has_consumer().await?;
        let reading = Reading::Waiting(clock.start(Arc::clone(&queue).consume_in_turn()));
        Ok(Self { queue, reading, unacknowledged: None, runtime: Handle::current() })
    }

    /// Closes the channel, and only then drops the consumer. Dropping it first would cancel it,
    /// and the next instance would get later messages while this one still held earlier ones.
    fn leave(&mut self) -> impl Future<Output = ()> + use<> {
        let reading = std::mem::replace(&mut self.reading, Reading::Ended);
        let queue = Arc::clone(&self.queue);
        async move {
            let Queue { channel, connection, clock, .. } = &*queue;
            let close = async {
                // Either fails only if it is closed already.
                let _ = channel.close(REPLY_SUCCESS, "leaving".into()).await;
                let _ = connection.close(REPLY_SUCCESS, "leaving".into()).await;
            };
            if answered(clock, close).await.is_err() {
                tracing::warn!("RabbitMQ did not confirm that a consumer left; expect repeats");
            }
            drop(reading);
        }
    }
}

impl Drop for RabbitSubscription {
    fn drop(&mut self) {
        if self.queue.connection.status().connected() {
            let leave = self.leave();
            self.runtime.spawn(leave);
        }
    }
}

impl Queue {
    /// lapin gives up the connection over a message that it cannot parse, and does not say which.
    fn explain(&self, error: lapin::Error) -> Failure {
        let ErrorKind::ParsingError(_) = error.kind() else { return outage(error) };
        Failure::unavailable(format_args!(
            "a message in queue {:?} cannot be read, most likely because its message_id, routing \
            key or a header's name is not UTF-8; remove it with another client ({error})",
            self.name.as_str()
        ))
    }

    async fn consume_in_turn(self: Arc<Self>) -> Result<Consumer, Failure> {
        if let Some(lock) = &self.lock {
            self.wait_for_lock(lock).await?;
            self.wait_until_unread().await?;
        }
        let (tag, options, arguments) = Default::default();
        call(&self.clock, self.channel.basic_consume(self.name.clone(), tag, options, arguments))
            .await
    }

    async fn wait_for_lock(&self, lock: &ShortString) -> Result<(), Failure> {
        while !self.try_lock(lock).await? {
            // Each failed try is an error in the server's log, so most wait for the queue to be free.
            for _ in 0..STRANGER_INTERVALS * 6 {
                self.clock.sleep(STANDBY_INTERVAL).await;
                if !self.has_consumer().await? {
                    break;
                }
            }
        }
        Ok(())
    }

    async fn try_lock(&self, lock: &ShortString) -> Result<bool, Failure> {
        // A refusal closes the channel that asked.
        let channel = call(&self.clock, self.connection.create_channel()).await?;
        let options = QueueDeclareOptions { exclusive: true, ..Default::default() };
        let declare = channel.queue_declare(lock.clone(), options, Default::default());
        let Err(error) = answered(&self.clock, declare).await? else { return Ok(true) };
        match channel_error(&error) {
            Some((AMQPSoftError::RESOURCELOCKED, _)) => Ok(false),
            Some((AMQPSoftError::ACCESSREFUSED, text)) => Err(Failure::unavailable(format_args!(
                "{text}; allow it, or set single_active_consumer=true if the queue has that argument"
            ))),
            _ => Err(outage(error)),
        }
    }

    /// The last holder's lock can go just before the messages that it held are back in the queue.
    async fn wait_until_unread(&self) -> Result<(), Failure> {
        for _ in 0..STRANGER_INTERVALS {
            if !self.has_consumer().await? {
                return Ok(());
            }
            self.clock.sleep(STANDBY_INTERVAL).await;
        }
        Err(Failure::unavailable(format_args!(
            "another program reads queue {:?}; sharing it would break the order of its keys",
            self.name.as_str()
        )))
    }

    async fn has_consumer(&self) -> Result<bool, Failure> {
        let options = QueueDeclareOptions { passive: true, ..Default::default() };
        let ask = self.channel.queue_declare(self.name.clone(), options, Default::default());
        Ok(call(&self.clock, ask).await?.consumer_count() > 0)
    }
}

#[async_trait]
impl Subscription for RabbitSubscription {
    async fn receive(&mut self, limit: Limit) -> Result<Vec<Incoming>, Failure> {
        if let Reading::Waiting(turn) = &mut self.reading {
            let consumer = turn.await;
            self.reading = Reading::Ended;
            self.reading = Reading::Active(consumer?);
        }
        let ended = || Failure::unavailable("RabbitMQ ended the subscription");
        let Reading::Active(consumer) = &mut self.reading else { return Err(ended()) };
        let mut batch = Vec::new();
        let mut bytes = 0;
        // It waits only with nothing in hand, so dropping the call loses nothing.
        let mut next = Some(consumer.next().await);
        while let Some(delivery) = next {
            let mut delivery =
                delivery.ok_or_else(ended)?.map_err(|error| self.queue.explain(error))?;
            let message = wire::incoming(&mut delivery);
            bytes += incoming_bytes(&message);
            batch.push(message);
            self.unacknowledged = Some(delivery.acker);
            let has_room = batch.len() < limit.rows && bytes < limit.bytes;
            next = has_room.then(|| consumer.next().now_or_never()).flatten();
        }
        Ok(batch)
    }

    async fn acknowledge(&mut self) -> Result<(), Failure> {
        let Some(acker) = self.unacknowledged.take() else { return Ok(()) };
        let was_sent =
            call(&self.queue.clock, acker.ack(BasicAckOptions { multiple: true })).await?;
        was_sent.then_some(()).ok_or_else(|| Failure::unavailable("RabbitMQ closed the channel"))
    }

    async fn close(mut self: Box<Self>) {
        self.leave().await;
    }
}
