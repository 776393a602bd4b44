//! A broker that takes everything, and hands one prepared batch to its subscriber.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stormbox::broker::{Broker, Incoming, Run, RunOutcome, Subscription, header};
use stormbox::store::Limit;
use stormbox::{Envelope, Failure, async_trait};

#[derive(Clone, Default)]
pub struct MemoryBroker {
    published: Arc<Mutex<Vec<String>>>,
    batch: Arc<Mutex<Vec<Incoming>>>,
    acknowledged: Arc<AtomicBool>,
}

impl MemoryBroker {
    pub fn delivering<'a>(messages: impl IntoIterator<Item = &'a Envelope>) -> Self {
        let incoming = |message: &Envelope| Incoming {
            key: message.key.clone().map(Into::into),
            headers: vec![(header::ID.into(), message.id.to_string().into())],
            payload: message.payload.clone(),
        };
        let batch = Mutex::new(messages.into_iter().map(incoming).collect());
        Self { batch: batch.into(), ..Self::default() }
    }

    pub fn shared(&self) -> Arc<dyn Broker> {
        Arc::new(self.clone())
    }

    /// The payloads, as they came.
    pub fn published(&self) -> Vec<String> {
        self.published.lock().unwrap().clone()
    }

    pub fn is_acknowledged(&self) -> bool {
        self.acknowledged.load(Ordering::SeqCst)
    }
}

#[async_trait]
impl Broker for MemoryBroker {
    async fn probe(&self, _: &str) -> Result<(), Failure> {
        Ok(())
    }

    async fn publish(&self, _: &str, runs: &[Run<'_>], _: Duration) -> Vec<RunOutcome> {
        let payload = |message: &&Envelope| String::from_utf8_lossy(&message.payload).into_owned();
        self.published.lock().unwrap().extend(runs.iter().copied().flatten().map(payload));
        runs.iter().map(|run| RunOutcome::new(run.len(), None)).collect()
    }

    async fn subscribe(&self, _: &str, _: &str) -> Result<Box<dyn Subscription>, Failure> {
        Ok(Box::new(self.clone()))
    }
}

#[async_trait]
impl Subscription for MemoryBroker {
    async fn receive(&mut self, _: Limit) -> Result<Vec<Incoming>, Failure> {
        let batch = std::mem::take(&mut *self.batch.lock().unwrap());
        if batch.is_empty() { std::future::pending().await } else { Ok(batch) }
    }

    async fn acknowledge(&mut self) -> Result<(), Failure> {
        self.acknowledged.store(true, Ordering::SeqCst);
        Ok(())
    }

    async fn close(self: Box<Self>) {}
}
