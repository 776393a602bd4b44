//! A process's clock, which may run at the wrong speed or show the wrong time of day.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use stormbox::Clock;
use uuid::Uuid;

use super::gate::Gate;
use crate::runtime::{Runtime, Task};

/// The time of day at which every run begins, in microseconds since the Unix epoch.
pub(crate) const START_MICROS: i64 = 1_800_000_000_000_000;

/// A host's hardware, which outlives its processes.
pub(crate) struct Dial {
    pub random: fastrand::Rng,
    /// How far its time of day is off, in microseconds.
    pub step: i64,
    /// In percent.
    speed: u32,
    /// A true time, and what the dial showed then.
    anchor: (Duration, Duration),
}

impl Dial {
    pub fn new(seed: u64) -> Arc<Mutex<Self>> {
        let random = fastrand::Rng::with_seed(seed);
        Arc::new(Mutex::new(Self { random, step: 0, speed: 100, anchor: Default::default() }))
    }

    pub fn set_speed(&mut self, now: Duration, speed: u16) {
        (self.anchor, self.speed) = ((now, self.read(now)), speed.into());
    }

    fn read(&self, now: Duration) -> Duration {
        self.anchor.1 + scaled(now - self.anchor.0, self.speed, 100)
    }
}

fn scaled(duration: Duration, by: u32, over: u32) -> Duration {
    if by == over { duration } else { duration * by / over }
}

pub(crate) struct HostClock {
    pub runtime: Arc<dyn Runtime>,
    pub gate: Arc<Gate>,
    pub dial: Arc<Mutex<Dial>>,
}

impl Clock for HostClock {
    fn now(&self) -> Duration {
        self.dial.lock().read(self.runtime.now())
    }

    fn sleep(&self, duration: Duration) -> Task {
        self.runtime.sleep(scaled(duration, 100, self.dial.lock().speed))
    }

    fn spawn(&self, task: Task) {
        if !self.gate.is_dead() {
            self.runtime.spawn(self.gate.guard(task));
        }
    }

    fn random(&self) -> u64 {
        self.dial.lock().random.u64(..)
    }

    fn new_id(&self) -> Uuid {
        let mut dial = self.dial.lock();
        let micros = START_MICROS + self.runtime.now().as_micros() as i64 + dial.step;
        let bits = std::array::from_fn(|_| dial.random.u8(..));
        uuid::Builder::from_unix_timestamp_millis(micros as u64 / 1000, &bits).into_uuid()
    }
}
