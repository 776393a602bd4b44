//! A client of the broker that shares nothing with any subject. While a run is timed it only
//! counts what has landed. Afterwards it reads all of that, and judges it.

mod judge;
mod kafka;
mod rabbitmq;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::spawn_blocking;

use self::judge::Judge;
pub use self::kafka::Listener;
use crate::messages::Messages;
use crate::site::{Broker, Topics};

/// The longest wait for an answer from the broker.
const TIMEOUT: Duration = Duration::from_secs(60);

pub enum Witness {
    Kafka(Arc<kafka::Reader>),
    RabbitMq(Box<rabbitmq::Reader>),
}

impl Witness {
    pub async fn connect(topics: &Topics) -> Result<Self> {
        Ok(match topics.broker {
            Broker::Kafka => Self::Kafka(Arc::new(kafka::Reader::new(topics)?)),
            Broker::RabbitMq => Self::RabbitMq(Box::new(rabbitmq::Reader::connect(topics).await?)),
        })
    }

    /// How many messages the topics hold, which the broker can say without reading any.
    pub async fn count(&self) -> Result<u64> {
        match self {
            Self::Kafka(reader) => {
                let reader = reader.clone();
                spawn_blocking(move || reader.count()).await?
            }
            Self::RabbitMq(reader) => reader.count().await,
        }
    }

    /// Fails with a [`Broken`](crate::results::Broken) unless the topics hold exactly the first
    /// `count` of `messages`, each key's in order. Returns when Kafka appended each, by number, in
    /// milliseconds since the epoch. RabbitMQ keeps no such time.
    pub async fn judge(&self, messages: &Messages, count: u64) -> Result<Option<Vec<i64>>> {
        let mut judge = Judge::new(messages, count);
        match self {
            Self::Kafka(reader) => {
                let reader = reader.clone();
                let read = move || {
                    let mut times = vec![0; count as usize];
                    reader.read_all(|arrival, time| {
                        times[judge.see(arrival)? as usize] = time;
                        Ok(())
                    })?;
                    judge.finish()?;
                    Ok(Some(times))
                };
                spawn_blocking(read).await?
            }
            Self::RabbitMq(reader) => {
                reader.take_all(|arrival| Ok(judge.see(arrival).map(drop)?)).await?;
                judge.finish()?;
                Ok(None)
            }
        }
    }
}
