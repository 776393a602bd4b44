//! Tells a message that kills its process from one that was merely there.
//!
//! A lane's messages run one at a time, so if one of them kills the process, it is the lane's first
//! when the next owner arrives. That owner counts a crash against it, and from then on counts one
//! more before each run. Its neighbours in other lanes look just as guilty, so from the second crash
//! suspects take turns, each with no other handler beside it at first, and only the culprit's count
//! keeps rising
//! (scenarios/files/handler-kills-process.toml).

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::RwLock;
use uuid::Uuid;

use crate::lock::lock;
use crate::store::Row;

const CRASHES_BEFORE_TAKING_TURNS: u32 = 2;
/// How long a handler keeps a suspect from starting, or a suspect keeps all others from it.
pub(super) const FLOOR_TIME_MAX: Duration = Duration::from_secs(1);
const SURVIVALS_MAX: usize = 4096;

/// What one inbox knows of its suspects.
#[derive(Default)]
pub(super) struct Suspects {
    turn: tokio::sync::Mutex<()>,
    floor: RwLock<()>,
    /// The true counts of the messages that this process has run and outlived. The database may
    /// show one more, if an outage kept the count from being taken back
    /// (scenarios/files/outages-after-a-crash.toml).
    survivals: Mutex<BTreeMap<(i64, Uuid), u32>>,
}

impl Suspects {
    /// How many crashes in a row `row` may have caused.
    pub fn crashes(&self, row: &Row, is_first_after_crash: bool) -> u32 {
        let stored = row.tries.crashes.max(is_first_after_crash.into());
        if stored == 0 {
            return 0;
        }
        let mut survivals = self.survivals();
        if survivals.len() >= SURVIVALS_MAX {
            survivals.pop_first();
        }
        stored.min(*survivals.entry((row.sequence, row.message.id)).or_insert(stored))
    }

    /// Waits until a message with this many crashes may run.
    pub async fn turn(&self, crashes: u32) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        if crashes >= CRASHES_BEFORE_TAKING_TURNS { Some(self.turn.lock().await) } else { None }
    }

    /// Waits for the floor, which a suspect does not share. Otherwise each new culprit would add to
    /// the counts of the innocent (scenarios/files/many-handlers-kill.toml).
    pub async fn floor(&self, crashes: u32) -> impl Send {
        match crashes >= CRASHES_BEFORE_TAKING_TURNS {
            true => (None, Some(self.floor.write().await)),
            false => (Some(self.floor.read().await), None),
        }
    }

    fn survivals(&self) -> MutexGuard<'_, BTreeMap<(i64, Uuid), u32>> {
        lock(&self.survivals)
    }
}
