//! Wrappers around the engine's traits, which fire faults and keep the record in any world.

mod broker;
mod meter;
mod record;
mod store;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use stormbox::store::{StoreError, StoreErrorKind};
use stormbox::{Clock, Failure};

pub(crate) use self::broker::{FaultyBroker, publish_owned};
use self::meter::Meter;
pub(crate) use self::record::{RecordedStore, Session};
pub(crate) use self::store::FaultyStore;
use crate::history::What;
use crate::stage::Stage;
use crate::{FaultKind, Mishap, Moment, Operation, Plan, Process, Seam, Visit};

/// How long a call is given to get on its way, before its `during` seam.
const HEAD_START: Duration = Duration::from_millis(1);

/// One process's side of the seams.
pub(crate) struct Seams {
    pub stage: Arc<dyn Stage>,
    pub clock: Arc<dyn Clock>,
    meter: Arc<Meter>,
    plan: Arc<Plan>,
    process: Process,
    /// For each moment, a bit for each operation at which some fault waits. Most have none.
    armed: [u32; 3],
    /// The batch that is being received is to hold odd messages.
    owes_odd_messages: AtomicBool,
}

/// The error with which a fault ends a call.
pub(crate) trait Injected {
    fn injected(kind: FaultKind) -> Self;
}

impl Injected for StoreError {
    fn injected(kind: FaultKind) -> Self {
        let class = if kind == FaultKind::Deadlock {
            StoreErrorKind::Conflict
        } else {
            StoreErrorKind::Unavailable
        };
        Self::new(class, kind.to_string())
    }
}

impl Injected for Failure {
    fn injected(kind: FaultKind) -> Self {
        match kind {
            FaultKind::Deadlock => Self::blocked(kind),
            _ => Self::unavailable(kind),
        }
    }
}

impl Seams {
    pub fn new(
        plan: Arc<Plan>,
        process: Process,
        stage: Arc<dyn Stage>,
        clock: Arc<dyn Clock>,
    ) -> Self {
        let mut armed = [0; 3];
        for fault in &plan.faults {
            if let Some(seam) =
                fault.seam().filter(|&seam| Visit::Seam(seam).concerns(fault, process))
            {
                armed[seam.0 as usize] |= 1 << seam.1 as u32;
            }
        }
        let meter = Arc::new(Meter::new(stage.clone()));
        Self { stage, clock, meter, plan, process, armed, owes_odd_messages: false.into() }
    }

    pub fn record(&self, what: What) {
        self.stage.record(what);
    }

    /// A number that no other process gives a transaction.
    pub fn new_transaction(&self) -> u64 {
        self.clock.random() >> 16
    }

    /// Fires the faults that wait here, and returns them if the process lives on.
    pub async fn visit(&self, visit: Visit) -> Vec<Mishap> {
        if !self.plan.faults.iter().any(|fault| visit.concerns(fault, self.process)) {
            return Vec::new();
        }
        let mishaps = self.stage.visit(visit);
        if !mishaps.is_empty() {
            yield_once().await;
        }
        for stall in mishaps.iter().filter(|mishap| mishap.kind == FaultKind::Stall) {
            self.clock.sleep(stall.lasts).await;
        }
        mishaps
    }

    /// Makes a call that borrows its arguments, and so cannot outlive its caller.
    pub async fn around<T, E: Injected>(
        &self,
        operation: Operation,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        match self.mishap_at(Seam(Moment::Before, operation)).await {
            Some(mishap) => self.fail(mishap),
            None => self.make(operation, call).await,
        }
    }

    /// Makes a call that may reach the server after its caller has given up.
    pub async fn around_write<T, E: Injected>(
        &self,
        operation: Operation,
        call: impl Future<Output = Result<T, E>> + Send + 'static,
    ) -> Result<T, E> {
        let Some(mishap) = self.mishap_at(Seam(Moment::Before, operation)).await else {
            return self.make(operation, call).await;
        };
        if mishap.kind == FaultKind::LateRequest {
            let delay = self.clock.sleep(mishap.lasts);
            self.clock.spawn(Box::pin(async move {
                delay.await;
                drop(call.await);
            }));
        }
        self.fail(mishap)
    }

    async fn make<T, E: Injected>(
        &self,
        operation: Operation,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let mut call = pin!(call);
        let mut early = None;
        let during = Seam(Moment::During, operation);
        if self.is_armed(during) {
            early = self.clock.timeout(HEAD_START, &mut call).await;
            self.mishap_at(during).await;
        }
        let result = match early {
            Some(result) => result,
            None => call.await,
        };
        let output = result.inspect_err(|_| self.meter.call_failed())?;
        match self.mishap_at(Seam(Moment::After, operation)).await {
            Some(mishap) => {
                self.clock.sleep(mishap.lasts).await;
                self.fail(mishap)
            }
            None => Ok(output),
        }
    }

    /// Fires the faults at `seam`, and returns the one that ends the call, if any does.
    async fn mishap_at(&self, seam: Seam) -> Option<Mishap> {
        use FaultKind::*;
        if !self.is_armed(seam) {
            return None;
        }
        let mishaps = self.visit(Visit::Seam(seam)).await;
        if mishaps.iter().any(|mishap| mishap.kind == OddMessages) {
            self.owes_odd_messages.store(true, Ordering::Relaxed);
        }
        mishaps
            .into_iter()
            .find(|it| matches!(it.kind, FailCall | Deadlock | LateRequest | LoseReply))
    }

    fn is_armed(&self, Seam(moment, operation): Seam) -> bool {
        self.armed[moment as usize] & 1 << operation as u32 != 0
    }

    fn fail<T, E: Injected>(&self, mishap: Mishap) -> Result<T, E> {
        self.meter.call_failed();
        Err(E::injected(mishap.kind))
    }
}

/// Hands control back, which is when a simulated crash or pause takes hold.
async fn yield_once() {
    let mut yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
