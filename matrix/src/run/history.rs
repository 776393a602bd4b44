//! A run's one history, and its one clock.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use stormbox_scenarios::history::{Event, What};
use stormbox_scenarios::process::Stage;
use stormbox_scenarios::{Mishap, Visit};
use tokio::time::Instant;

#[derive(Clone, Default)]
pub struct History {
    began: Arc<OnceLock<Instant>>,
    events: Arc<Mutex<Vec<Event>>>,
}

impl History {
    /// Starts the clock, which stands at zero until then.
    pub fn begin(&self) -> Instant {
        *self.began.get_or_init(Instant::now)
    }

    pub fn now(&self) -> Duration {
        self.began.get().map(Instant::elapsed).unwrap_or_default()
    }

    pub fn record(&self, by: &str, what: What) {
        let mut events = self.events.lock().unwrap();
        // Timed under the lock, so that time never goes back.
        events.push(Event { time: self.now().into(), by: by.into(), what });
    }

    pub fn events(&self) -> Vec<Event> {
        self.events.lock().unwrap().clone()
    }

    /// For a part that the runner plays itself, and that no fault hits.
    pub fn stage(&self, by: &'static str) -> impl Stage + use<> {
        Bystander { history: self.clone(), by }
    }
}

struct Bystander {
    history: History,
    by: &'static str,
}

impl Stage for Bystander {
    fn now(&self) -> Duration {
        self.history.now()
    }

    fn record(&self, what: What) {
        self.history.record(self.by, what);
    }

    fn visit(&self, _: Visit) -> Vec<Mishap> {
        Vec::new()
    }

    fn transfers_done(&self) {}
}
