//! A stand-in for Kafka or RabbitMQ, for one topic and one consumer in this process.
//!
//! A broker must keep what it has confirmed, and this one has no disk. So it confirms a batch only
//! once the inbox has stored it.

use std::sync::Arc;
use std::time::Duration;

use stormbox::broker::{Broker, Incoming, Run, RunOutcome, Subscription, header};
use stormbox::store::Limit;
use stormbox::{Envelope, Failure, async_trait};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot};

/// Messages, and where to say that they are stored.
type Batch = (Vec<Incoming>, oneshot::Sender<()>);

pub struct Handoff {
    sender: mpsc::Sender<Batch>,
    receiver: Arc<Mutex<mpsc::Receiver<Batch>>>,
}

impl Handoff {
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::channel(1);
        Self { sender, receiver: Arc::new(Mutex::new(receiver)) }
    }
}

#[async_trait]
impl Broker for Handoff {
    async fn probe(&self, _: &str) -> Result<(), Failure> {
        Ok(())
    }

    async fn publish(&self, _: &str, runs: &[Run<'_>], patience: Duration) -> Vec<RunOutcome> {
        let messages = runs.iter().copied().flatten().copied().map(incoming).collect();
        let (on_stored, stored) = oneshot::channel();
        let hand_over =
            async { self.sender.send((messages, on_stored)).await.is_ok() && stored.await.is_ok() };
        let is_stored = tokio::time::timeout(patience, hand_over).await.unwrap_or(false);
        let outcome = |run: &Run| match is_stored {
            true => RunOutcome { confirmed: run.len(), failure: None },
            false => RunOutcome { confirmed: 0, failure: Some(Failure::unknown("no answer")) },
        };
        runs.iter().map(outcome).collect()
    }

    async fn subscribe(&self, _: &str, _: &str) -> Result<Box<dyn Subscription>, Failure> {
        let batches = self.receiver.clone().lock_owned().await;
        Ok(Box::new(Reader { batches, unacknowledged: Vec::new() }))
    }
}

fn incoming(message: &Envelope) -> Incoming {
    Incoming {
        key: message.key.clone().map(Into::into),
        headers: vec![(header::ID.into(), message.id.to_string().into())],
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
