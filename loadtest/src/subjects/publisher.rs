//! A bare publisher, which is as fast as a relay to RabbitMQ could be: it reads no database, and
//! keeps no order beyond its channel's. Its messages look like Stormbox's on the wire.

use std::time::SystemTime;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use lapin::options::BasicPublishOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation};
use serde::{Deserialize, Serialize};
use stormbox::broker::header;
use stormbox_conformance::broker::plain::rabbitmq::PlainRabbitMq;
use uuid::Uuid;

use super::Running;
use super::job::Job;
use crate::messages::{KIND, Messages};
use crate::site::{Site, Topics};

const IN_FLIGHT: usize = 2_000;
const PERSISTENT: u8 = 2;

#[derive(Serialize, Deserialize)]
pub struct Publisher {
    url: String,
    messages: Messages,
    count: u64,
}

/// Starts this same program as a publisher of the first `count` of `messages`.
pub fn start(site: &Site, topics: &Topics, messages: &Messages, count: u64) -> Result<Running> {
    let publisher = Publisher { url: topics.url.clone(), messages: messages.clone(), count };
    Running::job(site, "publisher", &Job::Publish(publisher))
}

impl Publisher {
    /// Like a relay, it stays until it is told to stop.
    pub(super) async fn run(self, shutdown: impl Future) -> Result<()> {
        let Self { url, messages, count } = self;
        let client = PlainRabbitMq::connect(&url).await?;
        let channel = client.channel().await?;
        channel.confirm_select(Default::default()).await?;
        let confirms = stream::iter(0..count).map(|number| publish(&channel, &messages, number));
        confirms.buffered(IN_FLIGHT).try_collect::<()>().await?;
        shutdown.await;
        Ok(())
    }
}

async fn publish(channel: &Channel, messages: &Messages, number: u64) -> Result<()> {
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_micros().to_string();
    let mut headers = FieldTable::default();
    for (name, value) in [(header::KEY, messages.key(number)), (header::ENQUEUED_AT, Some(now))] {
        if let Some(value) = value {
            headers.insert(name.into(), AMQPValue::LongString(value.into()));
        }
    }
    let properties = BasicProperties::default()
        .with_delivery_mode(PERSISTENT)
        .with_message_id(Uuid::from_u128(fastrand::u128(..)).to_string().into())
        .with_type(KIND.into())
        .with_headers(headers);
    let (exchange, payload) = (messages.topic(number).into(), messages.payload(number));
    let options = BasicPublishOptions { mandatory: true, immediate: false };
    let sent =
        channel.basic_publish(exchange, KIND.into(), options, payload.as_bytes(), properties);
    ensure!(matches!(sent.await?.await?, Confirmation::Ack(None)), "message {number} was refused");
    Ok(())
}
