//! Measures what a process holds in memory, and how fast its calls fail.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use stormbox::store::Row;

use crate::history::What;
use crate::stage::Stage;

pub(super) struct Meter {
    stage: Arc<dyn Stage>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Rows, bytes, and calls that failed in the current second.
    levels: [u64; 3],
    peaks: [u64; 3],
    second: u64,
}

/// A payload that counts against the meter until its last copy is dropped.
struct Held {
    payload: Bytes,
    size: u64,
    meter: Arc<Meter>,
}

impl Meter {
    pub fn new(stage: Arc<dyn Stage>) -> Self {
        Self { stage, state: Mutex::default() }
    }

    pub fn watch(self: &Arc<Self>, rows: &mut [Row]) {
        let mut bytes = 0;
        for row in rows.iter_mut() {
            let size = row.message.size() as u64;
            let payload = std::mem::take(&mut row.message.payload);
            row.message.payload = Bytes::from_owner(Held { payload, size, meter: self.clone() });
            bytes += size;
        }
        self.raise(self.state(), [rows.len() as u64, bytes, 0]);
    }

    pub fn call_failed(&self) {
        let (second, mut state) = (self.stage.now().as_secs(), self.state());
        if std::mem::replace(&mut state.second, second) != second {
            state.levels[2] = 0;
        }
        self.raise(state, [0, 0, 1]);
    }

    fn raise(&self, mut state: MutexGuard<'_, State>, amounts: [u64; 3]) {
        let before = state.peaks;
        for (gauge, amount) in amounts.into_iter().enumerate() {
            state.levels[gauge] += amount;
            state.peaks[gauge] = state.peaks[gauge].max(state.levels[gauge]);
        }
        let peaks @ [rows, bytes, failed_calls] = state.peaks;
        drop(state);
        if peaks != before {
            self.stage.record(What::Peak { rows, bytes, failed_calls });
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.payload
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let levels = &mut self.meter.state().levels;
        (levels[0], levels[1]) = (levels[0] - 1, levels[1] - self.size);
    }
}
