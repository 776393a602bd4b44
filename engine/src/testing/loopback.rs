//! A broker that puts what it is given straight into the local topics of one inbox.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;

use crate::broker::{Broker, Incoming, Run, RunOutcome, Subscription};
use crate::lock::lock;
use crate::store::{Arrival, Limit, Store, StoreError, Topic};
use crate::{Clock, Envelope, Failure};

pub(super) struct Loopback {
    pub store: Arc<dyn Store>,
    pub clock: Arc<dyn Clock>,
    pub subscribed: Mutex<Vec<Topic>>,
    pub published: Mutex<Vec<Envelope>>,
}

impl Loopback {
    async fn pass_on(&self, message: &Envelope) -> Result<(), StoreError> {
        let arrival = [Arrival { message: message.clone(), defect: None }];
        let subscribed = lock(&self.subscribed).clone();
        for topic in subscribed.iter().filter(|topic| topic.name == message.topic) {
            self.store.admit(topic, &arrival).await?;
        }
        lock(&self.published).push(message.clone());
        Ok(())
    }
}

#[async_trait]
impl Broker for Loopback {
    async fn probe(&self, _: &str) -> Result<(), Failure> {
        Ok(())
    }

    async fn publish(&self, _: &str, runs: &[Run<'_>], patience: Duration) -> Vec<RunOutcome> {
        let mut outcomes = vec![RunOutcome::default(); runs.len()];
        let deadline = self.clock.now() + patience;
        for (run, outcome) in runs.iter().zip(&mut outcomes) {
            for message in run.iter().take_while(|_| self.clock.now() < deadline) {
                if let Err(error) = self.pass_on(message).await {
                    outcome.failure = Some(Failure::unavailable(error));
                    break;
                }
                outcome.confirmed += 1;
            }
        }
        outcomes
    }

    async fn subscribe(&self, _: &str, _: &str) -> Result<Box<dyn Subscription>, Failure> {
        Ok(Box::new(Silent))
    }
}

struct Silent;

#[async_trait]
impl Subscription for Silent {
    async fn receive(&mut self, _: Limit) -> Result<Vec<Incoming>, Failure> {
        std::future::pending().await
    }

    async fn acknowledge(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    async fn close(self: Box<Self>) {}
}
