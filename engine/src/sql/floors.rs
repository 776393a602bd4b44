//! Where each lane starts, so that PostgreSQL need not pass over its deleted rows again.
//!
//! A floor is a fact and not a cursor: no row below it exists, or ever will. A writer can commit a
//! low sequence long after higher ones have gone, so floors only rise up to the *settled* sequence:
//!
//! 1. A row with sequence 42 is seen, so all lower ones have been drawn.
//! 2. Whoever drew one holds a lock on the table until it ends. Those holders are noted.
//! 3. Once they have all ended, 42 is settled. A later snapshot shows all that is left below it.
//!
//! Everything is forgotten when the server has restarted or the table is another one, since the
//! same sequences may then be drawn again. It is also forgotten whenever there are few deleted rows
//! to pass over, which finds any row that was put back by hand with its old sequence.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::lock::lock;
use crate::store::{LANES, Topic};

/// Twice the number at which the outbox is vacuumed, so that a quiet table stays below it.
pub const DEAD_ROWS_MIN: i64 = 2000;
/// Listing the locks is not free, so this many sequences may stay unsettled.
const UNSETTLED_MAX: i64 = 500;
/// Past this many topics, those that are empty are no longer listed.
const EMPTY_TOPICS_MAX: usize = 16;

pub type LaneFloors = [i64; LANES as usize];

/// What the server says of the outbox table.
pub struct Observation {
    /// Differs once the server or the table has been replaced.
    pub incarnation: i64,
    pub dead_rows: i64,
    /// The open transactions that have written to it.
    pub writers: BTreeSet<String>,
    /// The sequence's own last value, if the role may read it.
    pub last_drawn: Option<i64>,
}

/// A prepared transaction has lost the name that it had, so it may be any earlier writer.
pub const PREPARED: &str = "prepared";

/// What was known before a statement was sent, and so holds in its snapshot.
#[derive(Clone, Copy, Default)]
pub struct Basis {
    generation: u64,
    pub incarnation: i64,
    /// Every row below it has been committed or rolled back.
    settled: i64,
    /// Every sequence below it has been drawn. While it is 0, nothing is known.
    pub drawn: i64,
}

impl Basis {
    pub fn needs_writers(&self) -> bool {
        self.drawn - self.settled > UNSETTLED_MAX
    }
}

/// The oldest and the newest row that a statement saw of one lane.
pub struct Seen {
    pub lane: u8,
    pub first: i64,
    pub last: i64,
}

/// Where a poll looks for one consumer's rows.
pub struct Chart {
    /// In order.
    pub listed: Vec<(Arc<str>, LaneFloors)>,
    /// The floor of every other topic.
    pub floor: i64,
}

#[derive(Default)]
pub struct Floors(Mutex<State>);

#[derive(Default)]
struct State {
    basis: Basis,
    /// A sequence, and the writers that must end before it is settled.
    settling: Option<(i64, BTreeSet<String>)>,
    consumers: BTreeMap<Option<Arc<str>>, Consumer>,
    /// A digest of each lane's last batch, and its floor once all of that has gone.
    batches: BTreeMap<(Topic, u8), (u64, i64)>,
}

#[derive(Default)]
struct Consumer {
    listed: BTreeMap<Arc<str>, LaneFloors>,
    floor: i64,
}

impl Floors {
    pub fn basis(&self) -> Basis {
        self.state().basis
    }

    pub fn of_topic(&self, topic: &Topic) -> (Basis, LaneFloors) {
        let state = self.state();
        let consumer = state.consumers.get(&topic.consumer);
        (state.basis, consumer.map(|consumer| consumer.floors(&topic.name)).unwrap_or_default())
    }

    pub fn charts(&self, consumers: &[Option<Arc<str>>]) -> (Basis, Vec<Chart>) {
        let mut state = self.state();
        let chart = |name: &Option<Arc<str>>| {
            let Consumer { listed, floor } = state.consumers.entry(name.clone()).or_default();
            Chart { listed: listed.clone().into_iter().collect(), floor: *floor }
        };
        let charts = consumers.iter().map(chart).collect();
        (state.basis, charts)
    }

    pub fn observed(&self, before: Basis, now: Observation) {
        let Some(mut state) = self.state_on(before) else { return };
        let has_gone_back = now.last_drawn.is_some_and(|last| last < before.drawn - 1);
        if now.dead_rows < DEAD_ROWS_MIN || now.incarnation != before.incarnation || has_gone_back {
            let (generation, incarnation) = (before.generation + 1, now.incarnation);
            let basis = Basis { generation, incarnation, ..Basis::default() };
            return *state = State { basis, ..State::default() };
        }
        // An observation that was sent before the sequence was seen says nothing about it.
        let has_ended = |(drawn, writers): &mut (i64, BTreeSet<_>)| {
            *drawn <= before.drawn && writers.is_disjoint(&now.writers)
        };
        if !before.needs_writers() || now.writers.contains(PREPARED) {
            return;
        }
        if let Some((drawn, _)) = state.settling.take_if(has_ended) {
            state.basis.settled = state.basis.settled.max(drawn);
        }
        if now.writers.is_empty() {
            state.basis.settled = state.basis.settled.max(before.drawn);
        } else {
            state.settling.get_or_insert((before.drawn, now.writers));
        }
    }

    /// Notes the sequences that a read found at the start of a lane, in order.
    pub fn read(&self, before: Basis, topic: &Topic, lane: u8, sequences: &[i64]) {
        let Some(mut state) = self.state_on(before) else { return };
        let (Some(first), Some(last)) = (sequences.first(), sequences.last()) else { return };
        state.basis.drawn = state.basis.drawn.max(last.saturating_add(1));
        if state.raise(topic, lane, before.settled.min(*first)) {
            let floor_after = before.settled.min(last.saturating_add(1));
            state.batches.insert((topic.clone(), lane), (digest(sequences), floor_after));
        }
    }

    /// Notes that these rows of a lane have gone. They are in order.
    pub fn removed(&self, topic: &Topic, lane: u8, sequences: &[i64]) {
        let mut state = self.state();
        if let Some((read, floor_after)) = state.batches.remove(&(topic.clone(), lane))
            && read == digest(sequences)
        {
            state.raise(topic, lane, floor_after);
        }
    }

    /// Notes every lane of `consumer` that a poll found with rows.
    pub fn surveyed<'s>(
        &self,
        before: Basis,
        consumer: &Option<Arc<str>>,
        occupied: impl Iterator<Item = (&'s Arc<str>, &'s Seen)>,
    ) {
        let Some(mut state) = self.state_on(before) else { return };
        let empty = [before.settled; LANES as usize];
        let mut found = BTreeMap::new();
        for (name, seen) in occupied {
            state.basis.drawn = state.basis.drawn.max(seen.last.saturating_add(1));
            let floors = found.entry(name).or_insert(empty);
            if let Some(floor) = floors.get_mut(usize::from(seen.lane)) {
                *floor = seen.first.min(before.settled);
            }
        }
        if before.settled == 0 {
            return;
        }

        let Consumer { listed, floor } = state.consumers.entry(consumer.clone()).or_default();
        for &name in found.keys() {
            listed.entry(name.clone()).or_insert([*floor; LANES as usize]);
        }
        for (name, floors) in &mut *listed {
            for (old, &new) in floors.iter_mut().zip(found.get(name).unwrap_or(&empty)) {
                *old = new.max(*old);
            }
        }
        *floor = before.settled.max(*floor);
        if listed.len() > EMPTY_TOPICS_MAX {
            listed.retain(|_, floors| floors.iter().any(|own| own < floor));
        }
    }

    /// `None` if everything has been forgotten since `basis`.
    fn state_on(&self, basis: Basis) -> Option<MutexGuard<'_, State>> {
        Some(self.state()).filter(|state| state.basis.generation == basis.generation)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

impl State {
    /// Returns whether the topic is listed, and so has floors of its own.
    fn raise(&mut self, topic: &Topic, lane: u8, to: i64) -> bool {
        let consumer = self.consumers.get_mut(&topic.consumer);
        let floors = consumer.and_then(|consumer| consumer.listed.get_mut(&topic.name));
        let floor = floors.and_then(|floors| floors.get_mut(usize::from(lane)));
        floor.map(|floor| *floor = to.max(*floor)).is_some()
    }
}

fn digest(sequences: &[i64]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(sequences)
}

impl Consumer {
    fn floors(&self, topic: &str) -> LaneFloors {
        self.listed.get(topic).copied().unwrap_or([self.floor; LANES as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn orders() -> Topic {
        Topic::outgoing("orders")
    }

    fn observation(writers: &[&str]) -> Observation {
        let writers = writers.iter().map(|&writer| writer.to_owned()).collect();
        Observation { incarnation: 0, dead_rows: DEAD_ROWS_MIN, writers, last_drawn: None }
    }

    /// One poll, which finds these rows in lane 0. Returns the floors of that lane and the next.
    fn poll(floors: &Floors, now: Observation, first: i64, last: i64) -> [i64; 2] {
        floors.observed(floors.basis(), now);
        let (name, seen) = (orders().name, Seen { lane: 0, first, last });
        floors.surveyed(floors.basis(), &None, [(&name, &seen)].into_iter());
        let (_, lanes) = floors.of_topic(&orders());
        [lanes[0], lanes[1]]
    }

    /// Everything up to 9,000 is settled, and lane 0 starts at 5,000.
    fn settled() -> Floors {
        let floors = Floors::default();
        assert_eq!(poll(&floors, observation(&[]), 5000, 9000), [0, 0]);
        assert_eq!(poll(&floors, observation(&[]), 5000, 9000), [5000, 9001]);
        floors
    }

    #[test]
    fn floors_wait_for_the_writers_that_were_open_and_for_no_later_one() {
        let floors = settled();
        for (writers, expected) in [
            (&["a"][..], 9001),
            (&["a", "b"], 9001),
            (&["b", "c"], 9001),
            (&[PREPARED], 9001),
            (&["c"], 20_001),
        ] {
            let found = poll(&floors, observation(writers), 20_000, 20_000);
            assert_eq!(found, [expected.min(20_000), expected], "{writers:?}");
        }
    }

    #[test]
    fn floors_are_forgotten_when_sequences_may_come_again_or_little_is_dead() {
        for now in [
            Observation { incarnation: 1, ..observation(&[]) },
            Observation { last_drawn: Some(8999), ..observation(&[]) },
            Observation { dead_rows: DEAD_ROWS_MIN - 1, ..observation(&[]) },
        ] {
            let (floors, stale) = (settled(), settled().basis());
            assert_eq!(poll(&floors, now, 1, 1), [0, 0]);
            floors.surveyed(stale, &None, [].into_iter());
            assert_eq!(floors.of_topic(&orders()).1, LaneFloors::default());
        }
    }

    #[test]
    fn a_floor_passes_a_batch_only_once_all_of_it_has_gone() {
        for (removed, expected) in [(&[6000, 8000][..], 6000), (&[6000, 7000, 8000], 8001)] {
            let floors = settled();
            floors.read(floors.basis(), &orders(), 0, &[6000, 7000, 8000]);
            floors.removed(&orders(), 0, removed);
            assert_eq!(floors.of_topic(&orders()).1[0], expected);
        }
        let floors = settled();
        floors.read(floors.basis(), &orders(), 0, &[9500, 9600]);
        floors.removed(&orders(), 0, &[9500, 9600]);
        assert_eq!(floors.of_topic(&orders()).1[0], 9001, "no further than what is settled");
    }
}
