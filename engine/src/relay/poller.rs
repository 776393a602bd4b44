//! One adaptive poll for all topics, which starts, feeds and retires their workers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::RemoteHandle;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;

use super::worker::Worker;
use super::{Destinations, Shared};
use crate::environment::Environment;
use crate::store::{Sighting, Topic};

/// A worker whose topic has had no work for this many leases releases its lanes and ends.
const IDLE_LEASES_MAX: u32 = 6;
/// A poll costs more the more lanes have work, so the pause after it grows with them.
const REST_PER_LANE: Duration = Duration::from_micros(50);

/// Polls until a stop is requested, then gives the workers time to finish.
pub(super) async fn run(shared: &Arc<Shared>, destinations: &Destinations) {
    let Environment { clock, settings, .. } = &shared.environment;
    let mut workers = Workers::default();
    shared.stop.unless_requested(poll(shared, destinations, &mut workers)).await;

    workers.mailboxes.clear();
    if clock.timeout(settings.shutdown_timeout, workers.running.count()).await.is_none() {
        tracing::warn!("work was still in flight at shutdown; it will be repeated");
    }
}

async fn poll(shared: &Arc<Shared>, destinations: &Destinations, workers: &mut Workers) {
    let environment = &shared.environment;
    let Environment { store, clock, settings } = environment;
    let consumers = destinations.consumers();
    let mut pause = settings.poll_min;
    loop {
        let survey = || store.survey(shared.membership.relay, &consumers);
        let survey = environment.store_call_forever("poll for messages", survey);
        let mut sightings = environment
            .stepping_aside(settings.lease, || shared.membership.set_blind(true), survey)
            .await;
        shared.membership.set_blind(false);
        sightings.sort_by(|a, b| a.topic.cmp(&b.topic));
        for of_topic in sightings.chunk_by(|a, b| a.topic == b.topic) {
            workers.tell(shared, destinations, of_topic);
        }
        workers.retire_idle(clock.now(), settings.lease * IDLE_LEASES_MAX);

        // The pace follows progress, not sightings: work that is stuck, or another relay's,
        // must not keep the database busy.
        let lanes = u32::try_from(sightings.len()).unwrap_or(u32::MAX);
        let pause_min = (REST_PER_LANE * lanes).clamp(settings.poll_min, settings.poll_max);
        let next_poll = clock.sleep(pause.min(shared.followed.poll_max(settings)).max(pause_min));
        pause = tokio::select! {
            biased;
            () = shared.hurry.notified() => {
                clock.sleep(pause_min).await;
                settings.poll_min
            }
            () = next_poll => (pause * 2).min(settings.poll_max),
        };
    }
}

#[derive(Default)]
struct Workers {
    mailboxes: BTreeMap<Topic, Mailbox>,
    running: FuturesUnordered<RemoteHandle<Topic>>,
}

struct Mailbox {
    /// Dropped to retire the worker. The mailbox stays until it has ended, so that a topic never
    /// has two.
    sender: Option<mpsc::Sender<Vec<Sighting>>>,
    last_work: Duration,
}

impl Workers {
    /// Passes one topic's sightings to its worker, starting one if need be.
    fn tell(&mut self, shared: &Arc<Shared>, destinations: &Destinations, sightings: &[Sighting]) {
        let Some(Sighting { topic, .. }) = sightings.first() else { return };
        // With no handler here the messages stay pending, for an instance that has one.
        let Some(destination) = destinations.destination(topic) else { return };
        let clock = &shared.environment.clock;
        let mailbox = self.mailboxes.entry(topic.clone()).or_insert_with(|| {
            let (sender, receiver) = mpsc::channel(1);
            let worker = Worker::new(shared.clone(), topic.clone(), destination.clone());
            self.running.push(clock.start(worker.run(receiver)));
            Mailbox { sender: Some(sender), last_work: Duration::ZERO }
        });
        mailbox.last_work = clock.now();
        if let Some(sender) = &mailbox.sender {
            // A worker that is behind misses nothing: the next poll sees the same work.
            let _ = sender.try_send(sightings.to_vec());
        }
    }

    fn retire_idle(&mut self, now: Duration, idle_max: Duration) {
        while let Some(Some(topic)) = self.running.next().now_or_never() {
            self.mailboxes.remove(&topic);
        }
        for mailbox in self.mailboxes.values_mut() {
            if now >= mailbox.last_work + idle_max {
                mailbox.sender = None;
            }
        }
    }
}
