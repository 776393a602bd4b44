//! The committed rows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stormbox::store::{
    Archived, Change, LANES, Member, RelayId, Row, RowId, Scheduled, Table, Topic, Tries, Verdict,
};
use stormbox::{Envelope, Timestamp};
use stormbox_scenarios::bank::Closing;
use uuid::Uuid;

/// A failover can give the sequence of the broker's copy of a message to a consumer's copy.
type ArchiveKey = (Uuid, i64, Option<Arc<str>>);

#[derive(Default)]
pub(crate) struct Tables {
    pub books: Closing,
    pub(super) topics: BTreeMap<Topic, [Lane; LANES as usize]>,
    /// Each relay's last heartbeat, and when that runs out.
    pub(super) members: BTreeMap<RelayId, (Member, Timestamp)>,
    pub(super) inboxes: BTreeMap<Arc<str>, Inbox>,
    /// Each with its time.
    pub(super) scheduled: BTreeMap<Uuid, (Timestamp, Scheduled)>,
    /// Each with its expiry.
    pub(super) archive: BTreeMap<ArchiveKey, (Archived, Timestamp)>,
    sequences: i64,
    /// Deleted since the last durable commit.
    unflushed: Vec<(Topic, Row)>,
}

#[derive(Default)]
pub(super) struct Lane {
    pub epoch: u64,
    pub owner: Option<RelayId>,
    pub outbox: BTreeMap<i64, Row>,
    pub parked: BTreeMap<i64, Parked>,
    /// The sequences that are parked under each key.
    lines: BTreeMap<String, BTreeSet<i64>>,
}

pub(super) struct Parked {
    pub row: Row,
    pub state: State,
    pub reason: String,
    /// It died and let its key go on, so it is in no line.
    has_left_line: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Waiting,
    Due(Timestamp),
    Dead,
}

#[derive(Default)]
pub(super) struct Inbox {
    pub ids: BTreeMap<Uuid, Timestamp>,
    pub purge_horizon: Option<Timestamp>,
}

impl Tables {
    /// A durable commit makes all before it durable.
    pub(super) fn flush(&mut self) {
        self.unflushed.clear();
    }

    /// As after a failover: the latest deletes are undone, and sequences go on from what is left.
    pub fn lose_what_is_not_durable(&mut self) {
        for (topic, row) in std::mem::take(&mut self.unflushed) {
            self.insert(&topic, row);
        }
        let lanes = self.topics.values().flatten();
        self.sequences = lanes
            .flat_map(|lane| lane.outbox.keys().chain(lane.parked.keys()))
            .max()
            .map_or(0, |&last| last);
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = (&Topic, &Envelope)> {
        self.topics.iter().flat_map(|(topic, lanes)| {
            let rows = lanes.iter().flat_map(|lane| {
                lane.outbox.values().chain(lane.parked.values().map(|it| &it.row))
            });
            rows.map(move |row| (topic, &row.message))
        })
    }

    pub(super) fn lane(&mut self, topic: &Topic, lane: u8) -> &mut Lane {
        if !self.topics.contains_key(topic) {
            self.topics.insert(topic.clone(), Default::default());
        }
        &mut self.topics.get_mut(topic).expect("it was just made")[usize::from(lane)]
    }

    /// Draws a sequence, which a rollback does not give back.
    pub(super) fn new_row(&mut self, message: Envelope, defect: Option<String>) -> Row {
        self.sequences += 1;
        let spread = message
            .key
            .as_ref()
            .map_or(self.sequences as u64, |key| xxhash_rust::xxh3::xxh3_64(key.as_bytes()));
        Row {
            table: Table::Outbox,
            lane: (spread % u64::from(LANES)) as u8,
            sequence: self.sequences,
            message,
            defect,
            held: false,
            tries: Tries::default(),
            verdict: None,
        }
    }

    pub(super) fn insert(&mut self, topic: &Topic, row: Row) {
        self.lane(topic, row.lane).outbox.insert(row.sequence, row);
    }

    pub(super) fn delete_lazily(&mut self, topic: &Topic, lane: u8, row: RowId) {
        let deleted = self.lane(topic, lane).take(row);
        self.unflushed.extend(deleted.map(|row| (topic.clone(), row)));
    }

    pub(super) fn revise(&mut self, topic: &Topic, lane: u8, changes: Vec<Change>, now: Timestamp) {
        for change in &changes {
            if let Change::Archived { row, position, retention } = *change
                && let Some(message) = self.lane(topic, lane).get(row).map(|it| it.message.clone())
            {
                let copy = Archived { topic: topic.clone(), message, delivered_at: now, position };
                let expiry = Timestamp(now.0 + super::micros(retention));
                let key = (row.message, row.sequence, topic.consumer.clone());
                self.archive.entry(key).or_insert((copy, expiry));
            }
        }
        self.lane(topic, lane).revise(changes, now);
    }

    pub(super) fn is_alive(&self, relay: RelayId, now: Timestamp) -> bool {
        self.members.get(&relay).is_some_and(|&(_, until)| until > now)
    }
}

impl Lane {
    pub fn hand_to(&mut self, owner: Option<RelayId>) {
        (self.epoch, self.owner) = (self.epoch + 1, owner);
    }

    pub fn has(&self, id: RowId) -> bool {
        self.get(id).is_some()
    }

    fn get(&self, id: RowId) -> Option<&Row> {
        let row = match id.table {
            Table::Outbox => self.outbox.get(&id.sequence),
            Table::Parked => self.parked.get(&id.sequence).map(|parked| &parked.row),
        };
        row.filter(|row| row.message.id == id.message)
    }

    pub fn line_of(&self, row: &Row) -> Option<&BTreeSet<i64>> {
        self.lines.get(row.message.key.as_ref()?).filter(|_| !self.has_left_line(row.id()))
    }

    fn has_left_line(&self, id: RowId) -> bool {
        id.table == Table::Parked
            && self.parked.get(&id.sequence).is_some_and(|it| it.has_left_line)
    }

    /// The parked rows that lead their keys and are due, each with its time.
    pub fn due_heads(&self, now: Timestamp) -> impl Iterator<Item = (Timestamp, &Row)> {
        self.parked.values().filter_map(move |Parked { row, state, .. }| match *state {
            State::Due(at)
                if at <= now
                    && self.line_of(row).is_none_or(|line| line.first() == Some(&row.sequence)) =>
            {
                Some((at, row))
            }
            _ => None,
        })
    }

    fn revise(&mut self, changes: Vec<Change>, now: Timestamp) {
        let mut touched = BTreeSet::new();
        for change in changes {
            let has_left_line = self.has_left_line(change.row())
                || matches!(change, Change::Dead { holds_key: false, .. });
            let Some(mut row) = self.take(change.row()) else { continue };
            touched.extend(row.message.key.clone());
            (row.table, row.verdict) = (Table::Parked, None);
            let line = row.message.key.clone().filter(|_| !has_left_line);
            let (state, reason) = match change {
                Change::Delivered(_) | Change::Archived { .. } | Change::Discarded(_) => continue,
                Change::Waiting(_) if line.is_none() => (State::Due(now), String::new()),
                Change::Waiting(_) => (State::Waiting, String::new()),
                Change::Retry { tries, delay, reason, .. } => {
                    row.tries = tries;
                    (State::Due(Timestamp(now.0 + super::micros(delay))), reason)
                }
                Change::Dead { tries, reason, .. } => {
                    (row.tries, row.defect) = (tries, None);
                    (State::Dead, reason)
                }
            };
            if let Some(key) = line {
                self.lines.entry(key).or_default().insert(row.sequence);
            }
            self.parked.insert(row.sequence, Parked { row, state, reason, has_left_line });
        }
        for head in touched.iter().filter_map(|key| self.lines.get(key)?.first()) {
            if let Some(head) =
                self.parked.get_mut(head).filter(|head| head.state == State::Waiting)
            {
                head.state = State::Due(now);
            }
        }
    }

    fn take(&mut self, id: RowId) -> Option<Row> {
        if !self.has(id) {
            return None;
        }
        if id.table == Table::Outbox {
            return self.outbox.remove(&id.sequence);
        }
        let row = self.parked.remove(&id.sequence)?.row;
        if let Some(key) = &row.message.key
            && let Some(line) = self.lines.get_mut(key)
            && line.remove(&id.sequence)
            && line.is_empty()
        {
            self.lines.remove(key);
        }
        Some(row)
    }
}

impl Parked {
    pub fn decide(&mut self, verdict: Verdict, now: Timestamp) {
        (self.row.verdict, self.state) = (Some(verdict), State::Due(now));
    }
}
