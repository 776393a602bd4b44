//! Delivers one topic: starts the steps that its lanes call for, and feeds back what they return.

mod reading;
mod removing;

use std::sync::Arc;

use futures_util::future::{BoxFuture, Fuse};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;

use self::reading::{Batch, Room};
use super::follow::Follower;
use super::lanes::{Lanes, Turn};
use super::membership::Term;
use super::memory::{Allowance, Reservation};
use super::round::{Outcome, loggable_reason};
use super::{Destination, Shared};
use crate::environment::Environment;
use crate::store::{Claimed, Lease, Owner, Sighting, Table, Topic};
use crate::{Failure, FailureKind};

/// A relay whose reads fail this often in a row leaves the topic to the others for a while.
const FAILED_READS_MAX: u32 = 3;

/// A round that has ended. Its lane stays busy, and its memory counted, until its rows are removed.
struct Finished {
    turn: Turn,
    outcome: Outcome,
    /// The lane has gone on to its next round, without waiting for the delete.
    is_early: bool,
    /// What follows the round's rows, all of which were confirmed.
    ahead: Option<Batch>,
    _memory: Arc<Reservation>,
}

enum Event {
    ChangedHands { asked: Vec<Lease>, won: Vec<Claimed>, term: Term },
    Read(Vec<Turn>, Batch),
    ReadFailed(Vec<Turn>, Failure),
    Room(Reservation),
    Delivered(Finished),
    Removed(Vec<Finished>),
}

pub(super) struct Worker {
    shared: Arc<Shared>,
    /// With the topic's own settings.
    environment: Environment,
    topic: Topic,
    destination: Arc<dyn Destination>,
    lanes: Lanes,
    follower: Follower,
    /// One for each table.
    allowances: [Allowance; 2],
    room: Room,
    steps: FuturesUnordered<BoxFuture<'static, Event>>,
    /// Rounds that wait to share one delete.
    unremoved: Vec<Finished>,
    is_removing_small: bool,
    /// The destination answered a probe, and has had no outage since.
    serving: bool,
    /// Outages and failed probes since a message last got through.
    outages: u32,
    failed_reads: u32,
    probe: Fuse<BoxFuture<'static, Result<(), Failure>>>,
}

impl Worker {
    pub fn new(shared: Arc<Shared>, topic: Topic, destination: Arc<dyn Destination>) -> Self {
        Self {
            environment: shared.environment.of_topic(&topic),
            allowances: [shared.memory.allowance(), shared.memory.allowance()],
            shared,
            topic,
            destination,
            lanes: Lanes::default(),
            follower: Follower::new(),
            room: Room::NotAsked,
            steps: FuturesUnordered::new(),
            unremoved: Vec::new(),
            is_removing_small: false,
            serving: false,
            outages: 0,
            failed_reads: 0,
            probe: Fuse::terminated(),
        }
    }

    /// Works until the sender is dropped, then finishes what it began and releases its lanes.
    pub async fn run(mut self, mut sightings: mpsc::Receiver<Vec<Sighting>>) -> Topic {
        self.start_probe();
        loop {
            tokio::select! {
                biased;
                Some(event) = self.steps.next() => self.apply(event),
                answer = &mut self.probe => self.probed(answer),
                news = sightings.recv() => match news {
                    Some(news) => self.sighted(&news),
                    None => break,
                },
                () = &mut self.follower.next_read => self.follow(),
            }
            // Rounds that end together share their delete.
            while let Some(Some(event)) = self.steps.next().now_or_never() {
                self.apply(event);
            }
            self.start_steps();
        }
        self.set_serving(false);
        self.start_steps();
        while let Some(event) = self.steps.next().await {
            self.apply(event);
            self.start_steps();
        }
        self.topic
    }

    fn sighted(&mut self, sightings: &[Sighting]) {
        let share = self.shared.membership.share(&self.topic);
        for sighting in sightings {
            self.lanes.sighted(sighting);
            // The relay whose share this is may be gone.
            if self.serving
                && sighting.owner == Owner::Nobody
                && !share.includes(sighting.lease.lane)
            {
                self.shared.membership.refresh();
            }
        }
    }

    fn follow(&mut self) {
        match self.follower.wait(&self.shared.environment) {
            true => self.lanes.expect_rows(),
            false => self.shared.hurry.notify_one(),
        }
    }

    fn apply(&mut self, event: Event) {
        match event {
            Event::ChangedHands { asked, won, term } => {
                self.lanes.changed_hands(&asked, &won, term)
            }
            Event::Read(turns, batch) => {
                self.failed_reads = 0;
                self.start_rounds(turns, batch);
            }
            Event::ReadFailed(turns, failure) => {
                turns.into_iter().for_each(|turn| self.lanes.finished(turn, false));
                self.follower.stop();
                self.failed_reads = self.failed_reads.saturating_add(1);
                if self.failed_reads >= FAILED_READS_MAX {
                    self.stop_serving(&failure);
                }
            }
            Event::Room(memory) => self.room = Room::Given(memory),
            Event::Delivered(finished) => {
                if finished.outcome.delivered && std::mem::take(&mut self.outages) != 0 {
                    tracing::info!(topic = %self.topic, "delivering this topic again");
                }
                if let Some(failure) = &finished.outcome.outage {
                    self.stop_serving(failure);
                }
                if finished.outcome.confirmed.is_empty() {
                    self.finish(finished);
                } else {
                    self.unremoved.push(finished);
                }
            }
            Event::Removed(rounds) => {
                self.is_removing_small &= rounds.iter().any(|finished| finished.turn.backlogged);
                rounds.into_iter().for_each(|finished| self.finish(finished));
            }
        }
    }

    fn finish(&mut self, Finished { turn, outcome, is_early, .. }: Finished) {
        if outcome.lease_lost {
            self.lanes.forget(turn.tenure.lease);
        }
        if is_early {
            return self.lanes.deleted(turn);
        }
        let more = outcome.progressed && turn.backlogged;
        self.lanes.finished(Turn { after_crash: outcome.after_crash, ..turn }, more);
        if outcome.progressed && !more {
            let Shared { environment, followed, hurry, .. } = &*self.shared;
            if turn.table == Table::Parked || !self.follower.progressed(environment, followed) {
                hurry.notify_one();
            }
        }
    }

    fn set_serving(&mut self, serving: bool) {
        self.serving = serving;
        self.shared.membership.set_serving(&self.topic, serving);
    }

    fn stop_serving(&mut self, failure: &Failure) {
        if self.serving {
            self.set_serving(false);
            self.back_off(failure);
        }
    }

    fn back_off(&mut self, failure: &Failure) {
        let reason = loggable_reason(&self.topic, &failure.reason);
        tracing::warn!(topic = %self.topic, reason, "cannot deliver this topic; backing off");
        self.outages = self.outages.saturating_add(1);
        self.start_probe();
    }

    fn start_probe(&mut self) {
        let (shared, topic, destination) = self.handles();
        let outages = self.outages;
        let probe = async move {
            let environment = &shared.environment;
            if outages > 0 {
                environment.clock.sleep(environment.outage_delay(outages)).await;
            }
            destination.probe(environment, &topic).await
        };
        self.probe = probe.boxed().fuse();
    }

    fn probed(&mut self, answer: Result<(), Failure>) {
        match answer {
            // A topic that can never be taken is served, so that its rows are parked with the reason.
            Err(failure) if failure.kind != FailureKind::Reject => self.back_off(&failure),
            _ => self.set_serving(true),
        }
    }

    fn start_steps(&mut self) {
        let ahead = self.start_removals();
        let Shared { environment, membership, .. } = &*self.shared;
        let (term, share) =
            (membership.term(environment.clock.now()), membership.share(&self.topic));
        let is_serving = self.serving;
        let wanted = |lane| is_serving && share.includes(lane);
        let steps = self.lanes.next_steps(term, wanted);

        self.start_claim(steps.claim, term.unwrap_or_default());
        self.start_release(steps.release);
        self.start_reads(steps.read, ahead, wanted);
    }

    fn start_claim(&mut self, asked: Vec<Lease>, term: Term) {
        if asked.is_empty() {
            return;
        }
        let (shared, topic, _) = self.handles();
        self.steps.push(Box::pin(async move {
            let environment = &shared.environment;
            let claim = environment.store.claim(shared.membership.relay, &topic, &asked);
            let won = environment.store_call(claim).await.unwrap_or_else(|error| {
                tracing::warn!(%topic, %error, "could not claim lanes");
                Vec::new()
            });
            Event::ChangedHands { asked, won, term }
        }));
    }

    fn start_release(&mut self, asked: Vec<Lease>) {
        if asked.is_empty() {
            return;
        }
        let (shared, topic, _) = self.handles();
        self.steps.push(Box::pin(async move {
            let environment = &shared.environment;
            if let Err(error) =
                environment.store_call(environment.store.release(&topic, &asked)).await
            {
                tracing::warn!(%topic, %error, "could not release lanes");
            }
            Event::ChangedHands { asked, won: Vec::new(), term: Term::default() }
        }));
    }

    fn handles(&self) -> (Arc<Shared>, Topic, Arc<dyn Destination>) {
        (self.shared.clone(), self.topic.clone(), self.destination.clone())
    }
}
