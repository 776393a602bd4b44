//! The gate around one life of one process. A crash or a pause closes it on all its tasks at once.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Poll, Waker};

use parking_lot::Mutex;

use super::journal::Journal;
use crate::Broken;
use crate::runtime::Task;

pub(crate) struct Gate {
    journal: Arc<Journal>,
    is_dead: AtomicBool,
    is_paused: AtomicBool,
    held: Mutex<Vec<Waker>>,
}

impl Gate {
    pub fn new(journal: Arc<Journal>) -> Arc<Self> {
        Arc::new(Self {
            journal,
            is_dead: false.into(),
            is_paused: false.into(),
            held: Mutex::default(),
        })
    }

    /// Nothing that a dead process does, in a destructor say, reaches anyone.
    pub fn is_dead(&self) -> bool {
        self.is_dead.load(Relaxed) || self.journal.is_closed()
    }

    pub fn is_running(&self) -> bool {
        !self.is_dead() && !self.is_paused.load(Relaxed)
    }

    pub fn kill(&self) {
        self.is_dead.store(true, Relaxed);
        self.wake_held();
    }

    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Relaxed);
        self.wake_held();
    }

    /// Makes `task` run only while the gate is open. Its panic fails the run.
    pub fn guard(self: &Arc<Self>, mut task: Task) -> Task {
        let gate = self.clone();
        Box::pin(std::future::poll_fn(move |context| {
            if gate.is_dead() {
                return Poll::Ready(());
            }
            if gate.is_paused.load(Relaxed) {
                gate.held.lock().push(context.waker().clone());
                return Poll::Pending;
            }
            gate.journal.count_step();
            catch_unwind(AssertUnwindSafe(|| task.as_mut().poll(context))).unwrap_or_else(|panic| {
                gate.journal.abort(Broken::Panic, panic_text(&*panic));
                Poll::Ready(())
            })
        }))
    }

    fn wake_held(&self) {
        let held = std::mem::take(&mut *self.held.lock());
        held.into_iter().for_each(Waker::wake);
    }
}

pub(crate) fn panic_text(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
    text.unwrap_or("with no message").to_owned()
}
