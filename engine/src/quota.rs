//! Shares something scarce among topics, so that stuck ones cannot take it all.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A little that is one topic's own, and more that it shares with the others.
#[derive(Clone)]
pub(crate) struct Quota {
    own: Arc<Semaphore>,
    shared: Arc<Semaphore>,
}

impl Quota {
    pub fn new(own: usize, shared: &Arc<Semaphore>) -> Self {
        Self { own: Arc::new(Semaphore::new(own)), shared: shared.clone() }
    }

    /// Waits, in turn, for `amount` of either.
    pub async fn take(&self, amount: u32) -> Option<OwnedSemaphorePermit> {
        let [own, shared] =
            [&self.own, &self.shared].map(|it| it.clone().acquire_many_owned(amount));
        tokio::select! {
            biased;
            permit = own => permit.ok(),
            permit = shared => permit.ok(),
        }
    }
}
