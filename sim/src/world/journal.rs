//! What a run leaves behind. It is shared with the thread that watches the run, so that even one
//! that hangs has a history.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use stormbox_scenarios::Name;
use stormbox_scenarios::bank::Closing;
use stormbox_scenarios::history::{Event, Time, What};

use crate::Broken;

/// A run whose tasks take this many steps in one beat of its clock is spinning.
const STEPS_PER_BEAT_MAX: u64 = 1_000_000;

#[derive(Default)]
pub(crate) struct Journal {
    pub pages: Mutex<Pages>,
    /// Calls to the servers.
    pub calls: AtomicU64,
    /// Rises for as long as simulated time passes.
    pub beats: AtomicU64,
    steps_in_beat: AtomicU64,
    is_closed: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Pages {
    pub history: Vec<Event>,
    pub closing: Closing,
    pub ended_at: Time,
    /// Why the run could not go on.
    pub abort: Option<(Broken, String)>,
}

impl Journal {
    pub fn record(&self, now: Duration, by: &Name, what: What) {
        self.pages.lock().history.push(Event { time: now.into(), by: by.clone(), what });
    }

    pub fn beat(&self, now: Duration) {
        self.pages.lock().ended_at = now.into();
        self.beats.fetch_add(1, Relaxed);
        self.steps_in_beat.store(0, Relaxed);
    }

    pub fn count_step(&self) {
        if self.steps_in_beat.fetch_add(1, Relaxed) == STEPS_PER_BEAT_MAX {
            self.abort(Broken::Hang, "tasks kept waking each other while no time passed".into());
        }
    }

    pub fn abort(&self, broken: Broken, text: String) {
        self.pages.lock().abort.get_or_insert((broken, text));
        self.close();
    }

    /// Stops every process.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }
}
