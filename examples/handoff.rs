//! A stand-in for Kafka or RabbitMQ, between relays and inboxes in this process.
//!
//! A broker must keep what it has confirmed, and this one has no disk. So it confirms a batch only
//! once the inbox of each of its topic's consumers has stored it.

use std::sync::Arc;
use std::time::Duration;

use stormbox::broker::{Broker, Incoming, Run, RunOutcome, Subscription, header};
use stormbox::store::Limit;
use stormbox::{Envelope, Failure, async_trait};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot};

/// Messages, and where to say that they are stored.
type Batch = (Vec<Incoming>, oneshot::Sender<()>);

pub struct Handoff(Vec<Queue>);

struct Queue {
    consumer: String,
    topic: String,
    sender: mpsc::Sender<Batch>,
    receiver: Arc<Mutex<mpsc::Receiver<Batch>>>,
}

impl Handoff {
    /// Takes each consumer with a topic that it reads, as a real broker's queues are declared.
    pub fn new(queues: &[(&str, &str)]) -> Self {
        let queue = |&(consumer, topic): &(&str, &str)| {
            let (sender, receiver) = mpsc::channel(1);
            let receiver = Arc::new(Mutex::new(receiver));
            Queue { consumer: consumer.into(), topic: topic.into(), sender, receiver }
        };
        Self(queues.iter().map(queue).collect())
    }

    async fn hand_over(&self, topic: &str, messages: Vec<Incoming>) -> Result<(), Failure> {
        self.probe(topic).await?;
        for queue in self.0.iter().filter(|queue| queue.topic == topic) {
            let (on_stored, stored) = oneshot::channel();
            if queue.sender.send((messages.clone(), on_stored)).await.is_err()
                || stored.await.is_err()
            {
                return Err(Failure::unknown("an inbox left without an answer"));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Broker for Handoff {
    async fn probe(&self, topic: &str) -> Result<(), Failure> {
        let exists = self.0.iter().any(|queue| queue.topic == topic);
        exists.then_some(()).ok_or_else(|| Failure::unavailable("the topic has no queue"))
    }

    async fn publish(&self, topic: &str, runs: &[Run<'_>], patience: Duration) -> Vec<RunOutcome> {
        let messages = runs.iter().copied().flatten().copied().map(incoming).collect();
        let answer = tokio::time::timeout(patience, self.hand_over(topic, messages)).await;
        let failure = answer.unwrap_or_else(|_| Err(Failure::unknown("no answer"))).err();
        let outcome = |run: &Run| {
            RunOutcome::new(if failure.is_none() { run.len() } else { 0 }, failure.clone())
        };
        runs.iter().map(outcome).collect()
    }

    async fn subscribe(
        &self,
        consumer: &str,
        topic: &str,
    ) -> Result<Box<dyn Subscription>, Failure> {
        let queue = self.0.iter().find(|queue| queue.consumer == consumer && queue.topic == topic);
        let queue = queue.ok_or_else(|| Failure::unavailable("the consumer has no such queue"))?;
        let batches = queue.receiver.clone().lock_owned().await;
        Ok(Box::new(Reader { batches, unacknowledged: Vec::new() }))
    }
}

fn incoming(message: &Envelope) -> Incoming {
    let mut headers = message.headers.clone();
    headers.insert(header::ID.into(), message.id.to_string());
    headers.extend(message.kind.clone().map(|kind| (header::KIND.into(), kind)));
    Incoming {
        key: message.key.clone().map(Into::into),
        headers: headers.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
        payload: message.payload.clone(),
    }
}

struct Reader {
    batches: OwnedMutexGuard<mpsc::Receiver<Batch>>,
    unacknowledged: Vec<oneshot::Sender<()>>,
}

#[async_trait]
impl Subscription for Reader {
    /// The relay's batches fit the limit, since it has the same settings as the inbox.
    async fn receive(&mut self, _: Limit) -> Result<Vec<Incoming>, Failure> {
        let batch = self.batches.recv().await;
        let (messages, on_stored) = batch.ok_or_else(|| Failure::unavailable("it has closed"))?;
        self.unacknowledged.push(on_stored);
        Ok(messages)
    }

    async fn acknowledge(&mut self) -> Result<(), Failure> {
        for on_stored in self.unacknowledged.drain(..) {
            // A relay that has stopped waiting sends them again, and the inbox drops the repeats.
            let _ = on_stored.send(());
        }
        Ok(())
    }

    async fn close(self: Box<Self>) {}
}
