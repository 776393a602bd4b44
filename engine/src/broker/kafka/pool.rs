//! Which producer serves a topic.
//!
//! A refusal ends a pipelining producer, with every record that it holds. So topics share one only
//! while they behave: a topic that has caused a refusal gets its own for a while.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rdkafka::ClientConfig;

use super::producer::Producer;
use super::settings::Settings;
use crate::lock::lock;
use crate::{Clock, Failure};

const SUSPECT_FOR: Duration = Duration::from_secs(600);
/// librdkafka searches a list of its topics for each record, so many topics get several producers.
const TOPICS_PER_PRODUCER: usize = 32;
const SHARED_MAX: usize = 16;
const BATCH_BYTES_MIN: usize = 1024;

/// How records are sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Whole runs at once, in shared batches. A refusal does not say whose fault it was.
    Pipelined,
    /// One record of each run at a time, each in a batch of its own.
    Careful,
}

pub(super) struct Pool {
    settings: Settings,
    clock: Arc<dyn Clock>,
    producers: Mutex<Producers>,
}

#[derive(Default)]
struct Producers {
    shared: [Option<Arc<Producer>>; SHARED_MAX],
    /// Which of those each topic uses.
    places: BTreeMap<String, usize>,
    careful: Option<Arc<Producer>>,
    suspects: BTreeMap<String, Suspect>,
}

struct Suspect {
    producer: Option<Arc<Producer>>,
    batch_bytes: usize,
    until: Duration,
}

impl Pool {
    pub fn new(settings: Settings, clock: Arc<dyn Clock>) -> Self {
        Self { settings, clock, producers: Mutex::default() }
    }

    pub fn get(&self, topic: &str, mode: Mode) -> Result<Arc<Producer>, Failure> {
        let (settings, now) = (&self.settings, self.clock.now());
        let producers = &mut *lock(&self.producers);
        producers.suspects.retain(|_, suspect| now < suspect.until);
        match (mode, producers.suspects.get_mut(topic)) {
            (Mode::Careful, _) => usable(&mut producers.careful, || settings.careful_producer()),
            (Mode::Pipelined, Some(Suspect { producer, batch_bytes, .. })) => {
                usable(producer, || settings.pipelining_producer(*batch_bytes))
            }
            (Mode::Pipelined, None) => {
                let next = producers.places.len() / TOPICS_PER_PRODUCER % SHARED_MAX;
                let place = *producers.places.entry(topic.to_owned()).or_insert(next);
                usable(&mut producers.shared[place], || {
                    settings.pipelining_producer(settings.batch_bytes())
                })
            }
        }
    }

    /// Notes that `producer` had a batch for `topic` refused.
    pub fn suspect(&self, topic: &str, producer: &Arc<Producer>, was_too_large: bool) {
        let until = self.clock.now() + SUSPECT_FOR;
        let mut producers = lock(&self.producers);
        let suspect = producers.suspects.entry(topic.to_owned()).or_insert_with(|| Suspect {
            producer: Some(Arc::clone(producer)),
            batch_bytes: self.settings.batch_bytes(),
            until,
        });
        suspect.until = until;
        // Several calls may report the same refusal; only the first finds the producer here.
        let is_news = suspect.producer.take_if(|own| Arc::ptr_eq(own, producer)).is_some();
        if is_news && was_too_large {
            // A topic's limit applies to whole batches, so there may be no culprit but their size.
            suspect.batch_bytes = (suspect.batch_bytes / 4).max(BATCH_BYTES_MIN);
        }
    }
}

fn usable(
    slot: &mut Option<Arc<Producer>>,
    config: impl FnOnce() -> ClientConfig,
) -> Result<Arc<Producer>, Failure> {
    match slot {
        Some(producer) if producer.is_usable() => Ok(Arc::clone(producer)),
        _ => Ok(Arc::clone(slot.insert(Producer::start(&config())?))),
    }
}
