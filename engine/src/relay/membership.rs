//! The heartbeat: how long this relay's leases last, and which lanes are its share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::Notify;

use crate::environment::Environment;
use crate::lock::lock;
use crate::store::{Member, RelayId, Topic};

const BEATS_PER_LEASE: u32 = 5;
/// How much sooner than usual a heartbeat may come when one is asked for.
const EARLY_BEATS_PER_BEAT: u32 = 8;

/// An unbroken run of heartbeats. Leases from an earlier term may have been taken over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Term(u64);

/// This relay's place among those that serve one topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Share {
    rank: usize,
    relays: usize,
}

impl Share {
    const ALL: Self = Self { rank: 0, relays: 1 };

    pub fn includes(self, lane: u8) -> bool {
        usize::from(lane) % self.relays == self.rank
    }
}

pub(super) struct Membership {
    pub relay: RelayId,
    state: Mutex<State>,
    beat_soon: Notify,
}

#[derive(Default)]
struct State {
    term: Term,
    alive_until: Duration,
    missed_beats: u64,
    is_blind: bool,
    serving: BTreeSet<Topic>,
    shares: BTreeMap<Topic, Share>,
}

impl Membership {
    pub fn new(relay: RelayId) -> Self {
        Self { relay, state: Mutex::default(), beat_soon: Notify::new() }
    }

    /// The current term, or `None` if the lease may have run out by `now`.
    pub fn term(&self, now: Duration) -> Option<Term> {
        let state = self.state();
        (now < state.alive_until).then_some(state.term)
    }

    /// How many heartbeats have failed so far.
    pub fn missed_beats(&self) -> u64 {
        self.state().missed_beats
    }

    pub fn share(&self, topic: &Topic) -> Share {
        self.state().shares.get(topic).copied().unwrap_or(Share::ALL)
    }

    /// Tells the other relays whether this one wants a share of `topic`.
    pub fn set_serving(&self, topic: &Topic, serving: bool) {
        let mut state = self.state();
        if serving {
            state.serving.insert(topic.clone());
        } else {
            state.serving.remove(topic);
        }
        self.refresh();
    }

    /// While its polls fail a relay lets its lease end (scenarios/files/relay-cannot-read.toml).
    pub fn set_blind(&self, is_blind: bool) {
        self.state().is_blind = is_blind;
    }

    /// Asks for an early heartbeat, to learn who else is serving.
    pub fn refresh(&self) {
        self.beat_soon.notify_one();
    }

    /// Beats for as long as it is polled.
    pub async fn beat(&self, environment: &Environment) {
        let Environment { store, clock, settings } = environment;
        let interval = settings.lease / BEATS_PER_LEASE;
        let spacing = interval / EARLY_BEATS_PER_BEAT;
        loop {
            while self.state().is_blind {
                clock.sleep(spacing).await;
            }
            let topics = self.state().serving.iter().cloned().collect();
            let member = Member { relay: self.relay, topics };
            // The database counts the lease from some later moment, so ours never outlasts it.
            let alive_until = clock.now() + settings.lease;
            match environment.store_call(store.heartbeat(&member, settings.lease)).await {
                Ok(members) => self.renew(clock.now(), alive_until, &members),
                Err(error) => {
                    tracing::warn!(%error, "could not send a heartbeat");
                    self.state().missed_beats += 1;
                    self.wait_for_an_answer(environment, spacing).await;
                    continue;
                }
            }
            clock.sleep(spacing).await;
            clock.timeout(interval - spacing, self.beat_soon.notified()).await;
        }
    }

    /// Heartbeats that arrive while their replies are lost would keep the lanes with a relay that
    /// can do nothing (scenarios/files/deaf-relay.toml). So it asks something harmless first.
    async fn wait_for_an_answer(&self, environment: &Environment, spacing: Duration) {
        loop {
            environment.clock.sleep(spacing).await;
            if environment.store_call(environment.store.verify()).await.is_ok() {
                return;
            }
            self.state().missed_beats += 1;
        }
    }

    fn renew(&self, now: Duration, alive_until: Duration, members: &[Member]) {
        let shares = shares(self.relay, members);
        let mut state = self.state();
        if now >= state.alive_until {
            state.term.0 += 1;
        }
        state.alive_until = alive_until;
        state.shares = shares;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

/// Relays take lanes in turn, in the order of their ids, so those that agree on the members agree
/// on the shares without a leader.
fn shares(relay: RelayId, members: &[Member]) -> BTreeMap<Topic, Share> {
    let mut shares = BTreeMap::new();
    for other in members.iter().filter(|member| member.relay != relay) {
        for topic in &other.topics {
            let share = shares.entry(topic.clone()).or_insert(Share::ALL);
            share.relays += 1;
            share.rank += usize::from(other.relay < relay);
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::store::LANES;

    fn relay(number: u128) -> RelayId {
        RelayId(Uuid::from_u128(number))
    }

    #[test]
    fn those_that_serve_a_topic_split_its_lanes_evenly() {
        let topic = Topic::outgoing("orders");
        let serving = |number| Member { relay: relay(number), topics: vec![topic.clone()] };
        let members =
            [serving(3), Member { relay: relay(2), topics: vec![] }, serving(1), serving(4)];
        let lanes_of = |number| {
            let share = shares(relay(number), &members)[&topic];
            (0..LANES).filter(|&lane| share.includes(lane)).collect::<Vec<_>>()
        };
        assert_eq!(lanes_of(1), [0, 3, 6, 9, 12, 15]);
        assert_eq!(lanes_of(3), [1, 4, 7, 10, 13]);
        assert_eq!(lanes_of(4), [2, 5, 8, 11, 14]);
    }

    #[test]
    fn a_gap_in_the_heartbeats_starts_a_new_term() {
        let (membership, seconds) = (Membership::new(relay(1)), Duration::from_secs);
        assert_eq!(membership.term(seconds(0)), None);
        membership.renew(seconds(0), seconds(10), &[]);
        let first = membership.term(seconds(9)).unwrap();
        membership.renew(seconds(9), seconds(19), &[]);
        assert_eq!(membership.term(seconds(18)), Some(first));
        assert_eq!(membership.term(seconds(19)), None);
        membership.renew(seconds(19), seconds(29), &[]);
        assert!(membership.term(seconds(20)).is_some_and(|term| term != first));
    }
}
