//! Mistakes in the saga. Each hides from a service the status that tells it that news is late.

use stormbox::async_trait;
use stormbox::store::StoreError;

use crate::Design;
use crate::saga::{Rows, Status};

pub(crate) struct FlawedRows<C> {
    pub design: Design,
    pub inner: Box<dyn Rows<C>>,
}

#[async_trait]
impl<C: Send> Rows<C> for FlawedRows<C> {
    async fn lock(&self, tx: &mut C, order: u32) -> Result<Status, StoreError> {
        Ok(match (self.design, self.inner.lock(tx, order).await?) {
            // No reply matters to a declined order.
            (Design::NoLateRefund, Status::TimedOut) => Status::Declined,
            (Design::ForgetsCancellation, Status::Cancelled) => Status::Unknown,
            (Design::TimeoutAlwaysWins, Status::Completed) => Status::Paying,
            (_, status) => status,
        })
    }

    async fn set(&self, tx: &mut C, order: u32, status: Status) -> Result<(), StoreError> {
        self.inner.set(tx, order, status).await
    }

    async fn add(&self, tx: &mut C, order: u32, to: u16, amount: i64) -> Result<bool, StoreError> {
        self.inner.add(tx, order, to, amount).await
    }
}
