//! What the database does for each of the engine's calls. Each takes its locks before it changes
//! anything, since one that must wait is run again from the start.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use stormbox::Envelope;
use stormbox::store::{
    Admission, Arrival, Change, Claimed, Confirmed, Fence, LANES, Lease, Limit, Member, Owner,
    RelayId, Row, RowId, Sighting, Table, Topic,
};
use stormbox_scenarios::bank::Entry;
use uuid::Uuid;

use super::locks::{Mode, Resource};
use super::tables::State;
use super::{Database, Step, TransactionId, micros};

impl Database {
    pub(super) fn heartbeat(&mut self, member: &Member, lease: Duration) -> Vec<Member> {
        let (now, until) = (self.now(), self.time_in(micros(lease)));
        self.tables.flush();
        self.tables.members.retain(|_, (_, until)| *until > now);
        self.tables.members.insert(member.relay, (member.clone(), until));
        self.tables.members.values().map(|(member, _)| member.clone()).collect()
    }

    pub(super) fn leave(&mut self, relay: RelayId) -> Step<()> {
        let mut owned = Vec::new();
        for (topic, lanes) in &self.tables.topics {
            for (lane, _) in (0..).zip(lanes).filter(|(_, lane)| lane.owner == Some(relay)) {
                self.check_lane(topic, lane, Mode::Exclusive)?;
                owned.push((topic.clone(), lane));
            }
        }
        self.tables.flush();
        self.tables.members.remove(&relay);
        owned.iter().for_each(|(topic, lane)| self.tables.lane(topic, *lane).hand_to(None));
        Ok(())
    }

    pub(super) fn survey(&self, relay: RelayId, consumers: &[Option<Arc<str>>]) -> Vec<Sighting> {
        let (now, mut sightings) = (self.now(), Vec::new());
        for (topic, lanes) in
            self.tables.topics.iter().filter(|(topic, _)| consumers.contains(&topic.consumer))
        {
            for (number, lane) in (0..).zip(lanes) {
                let pending = !lane.outbox.is_empty();
                let due = !lane.parked.is_empty() && lane.due_heads(now).next().is_some();
                if pending || due {
                    let owner = match lane.owner {
                        Some(owner) if owner == relay => Owner::Me,
                        Some(owner) if self.tables.is_alive(owner, now) => Owner::Other,
                        _ => Owner::Nobody,
                    };
                    let lease = Lease { lane: number, epoch: lane.epoch };
                    sightings.push(Sighting { topic: topic.clone(), lease, owner, pending, due });
                }
            }
        }
        sightings
    }

    pub(super) fn claim(&mut self, relay: RelayId, topic: &Topic, seen: &[Lease]) -> Vec<Claimed> {
        let (now, mut won) = (self.now(), Vec::new());
        for &Lease { lane: number, epoch } in seen {
            let rival = self.tables.lane(topic, number).owner.filter(|&owner| owner != relay);
            let is_free = rival.is_none_or(|owner| !self.tables.is_alive(owner, now))
                && self.check_lane(topic, number, Mode::Exclusive).is_ok();
            let lane = self.tables.lane(topic, number);
            if is_free && lane.epoch == epoch {
                lane.hand_to(Some(relay));
                won.push(Claimed {
                    lease: Lease { lane: number, epoch: lane.epoch },
                    taken_over: rival.is_some(),
                });
                self.tables.flush();
            }
        }
        won
    }

    pub(super) fn release(&mut self, topic: &Topic, leases: &[Lease]) -> Step<()> {
        leases.iter().try_for_each(|lease| self.check_lane(topic, lease.lane, Mode::Exclusive))?;
        for &lease in leases {
            if self.fence(topic, lease) == Fence::Held {
                self.tables.lane(topic, lease.lane).hand_to(None);
                self.tables.flush();
            }
        }
        Ok(())
    }

    pub(super) fn read_pending(
        &self,
        topic: &Topic,
        numbers: &[u8],
        leaving: &[RowId],
        limit: Limit,
    ) -> Vec<Row> {
        let Some(lanes) = self.tables.topics.get(topic) else { return Vec::new() };
        let rows = numbers.iter().map(|&number| &lanes[usize::from(number)]).flat_map(|lane| {
            let staying = lane.outbox.values().filter(|row| !leaving.contains(&row.id()));
            let oldest = staying.take(limit.rows);
            oldest.map(|row| Row { held: lane.line_of(row).is_some(), ..row.clone() })
        });
        up_to_bytes(rows, |row| &row.message, limit.bytes)
    }

    pub(super) fn read_due(&mut self, topic: &Topic, lane: u8, limit: Limit) -> Vec<Row> {
        let (now, lane) = (self.now(), &*self.tables.lane(topic, lane));
        let mut heads: Vec<_> = lane.due_heads(now).collect();
        heads.sort_by_key(|&(at, _)| at);
        let rows = heads.into_iter().flat_map(|(_, head)| {
            let behind = lane
                .line_of(head)
                .into_iter()
                .flatten()
                .skip(1)
                .map(|sequence| &lane.parked[sequence]);
            let waiting = behind.take_while(|parked| parked.state == State::Waiting);
            std::iter::once(head).chain(waiting.map(|parked| &parked.row))
        });
        up_to_bytes(rows.take(limit.rows).cloned(), |row| &row.message, limit.bytes)
    }

    pub(super) fn remove(&mut self, topic: &Topic, confirmed: &[Confirmed]) -> Step<Vec<Fence>> {
        confirmed
            .iter()
            .try_for_each(|one| self.check_lane(topic, one.lease.lane, Mode::Shared))?;
        let remove = |Confirmed { lease, rows }: &Confirmed| {
            let fence = self.fence(topic, *lease);
            for &row in rows.iter().filter(|_| fence == Fence::Held) {
                self.tables.delete_lazily(topic, lease.lane, RowId { table: Table::Outbox, ..row });
            }
            fence
        };
        Ok(confirmed.iter().map(remove).collect())
    }

    pub(super) fn revise(
        &mut self,
        id: TransactionId,
        topic: &Topic,
        lease: Lease,
        changes: &[Change],
    ) -> Step<Fence> {
        self.lock(id, Resource::Lane(lease.lane, topic.clone()), Mode::Exclusive)?;
        self.revise_locked(id, topic, lease, changes.to_vec())
    }

    /// Returns whether the handler's transaction may commit.
    pub(super) fn complete(
        &mut self,
        id: TransactionId,
        topic: &Topic,
        lease: Lease,
        deliveries: &[Change],
    ) -> Step<bool> {
        let rows = || deliveries.iter().map(Change::row);
        let is_parked = rows().any(|row| row.table == Table::Parked);
        let mode = if is_parked { Mode::Exclusive } else { Mode::Shared };
        self.lock(id, Resource::Lane(lease.lane, topic.clone()), mode)?;
        rows().try_for_each(|row| self.lock(id, Resource::Row(row.sequence), Mode::Exclusive))?;
        // From here on it holds up a takeover.
        self.open(id)?.idle_max = self.idle_max;
        Ok(rows().all(|row| self.tables.lane(topic, lease.lane).has(row))
            && self.revise_locked(id, topic, lease, deliveries.to_vec())? == Fence::Held)
    }

    pub(super) fn admit(
        &mut self,
        id: TransactionId,
        topic: &Topic,
        arrivals: &[Arrival],
    ) -> Step<Vec<Admission>> {
        let (now, consumer) = (self.now(), topic.consumer.clone().unwrap_or_default());
        for arrival in arrivals {
            self.lock(id, Resource::Id(arrival.message.id, consumer.clone()), Mode::Exclusive)?;
        }
        let admit = |Arrival { message, defect }: &Arrival| {
            let inbox = self.tables.inboxes.entry(consumer.clone()).or_default();
            if inbox.ids.contains_key(&message.id) {
                return Ok(Admission::Repeat);
            }
            let is_too_old = message.enqueued_at.is_some_and(|at| Some(at) <= inbox.purge_horizon);
            let defect = if is_too_old { Some(Arrival::TOO_OLD.into()) } else { defect.clone() };
            let enqueued_at = message.enqueued_at.unwrap_or(now);
            let row = self
                .tables
                .new_row(Envelope { enqueued_at: Some(enqueued_at), ..message.clone() }, defect);
            let (topic, consumer) = (topic.clone(), consumer.clone());
            self.write(id, move |tables| {
                tables
                    .inboxes
                    .entry(consumer)
                    .or_default()
                    .ids
                    .insert(row.message.id, enqueued_at.max(now));
                tables.insert(&topic, row);
            })?;
            Ok(if is_too_old { Admission::TooOld } else { Admission::New })
        };
        arrivals.iter().map(admit).collect()
    }

    pub(super) fn backlog(&self, topic: &Topic, at_most: usize) -> usize {
        let lanes = self.tables.topics.get(topic).into_iter().flatten();
        lanes.map(|lane| lane.outbox.len()).sum::<usize>().min(at_most)
    }

    pub(super) fn purge_ids(
        &mut self,
        consumer: &str,
        retention: Duration,
        at_most: usize,
    ) -> usize {
        let horizon = self.time_in(-micros(retention));
        let Some(inbox) = self.tables.inboxes.get_mut(consumer) else { return 0 };
        let purged: Vec<_> =
            inbox.ids.extract_if(.., |_, stamp| *stamp < horizon).take(at_most).collect();
        inbox.purge_horizon =
            purged.iter().map(|&(_, stamp)| stamp).chain(inbox.purge_horizon).max();
        purged.len()
    }

    pub(super) fn purge_archive(&mut self, at_most: usize) -> usize {
        let now = self.now();
        self.tables.archive.extract_if(.., |_, (_, expiry)| *expiry <= now).take(at_most).count()
    }

    /// Says of each consumer's id whether it is new.
    pub(super) fn record_ids(
        &mut self,
        id: TransactionId,
        ids: &[(Uuid, Arc<str>)],
    ) -> Step<Vec<bool>> {
        self.open(id)?;
        let is_known = |database: &Self, (message, consumer): &(Uuid, Arc<str>)| {
            database.tables.inboxes.get(consumer).is_some_and(|it| it.ids.contains_key(message))
        };
        for unknown in BTreeSet::from_iter(ids.iter().filter(|one| !is_known(self, one))) {
            self.lock(id, Resource::Id(unknown.0, unknown.1.clone()), Mode::Exclusive)?;
        }
        let now = self.now();
        let record = |one: &(Uuid, Arc<str>)| {
            let (message, consumer) = one.clone();
            let row = Resource::Id(message, consumer.clone());
            if is_known(self, one) || self.own_view(id, &row)?.is_some() {
                return Ok(false);
            }
            self.touch(id, row, true)?;
            self.write(id, move |tables| {
                tables.inboxes.entry(consumer).or_default().ids.insert(message, now);
            })?;
            Ok(true)
        };
        ids.iter().map(record).collect()
    }

    /// Leaves out the local copies whose ids their consumers know.
    pub(super) fn enqueue(&mut self, id: TransactionId, copies: &[(Topic, Envelope)]) -> Step<()> {
        let local = copies.iter().filter_map(|(to, it)| Some((it.id, to.consumer.clone()?)));
        let mut are_new = self.record_ids(id, &Vec::from_iter(local))?.into_iter();
        let enqueued_at = Some(self.now());
        for (topic, message) in copies.iter().cloned() {
            if topic.consumer.is_none() || are_new.next() == Some(true) {
                let row = self.tables.new_row(Envelope { enqueued_at, ..message }, None);
                self.write(id, move |tables| tables.insert(&topic, row))?;
            }
        }
        Ok(())
    }

    pub(super) fn post(&mut self, id: TransactionId, entry: Entry) -> Step<()> {
        let (Entry { book, movement, .. }, cents) = (entry, i64::from(entry.movement.cents));
        for account in [movement.from, movement.to] {
            self.lock(id, Resource::Account(book, account), Mode::Exclusive)?;
        }
        self.write(id, move |tables| {
            tables.books.entries.push(entry);
            *tables.books.balances.entry((book, movement.from)).or_default() -= cents;
            *tables.books.balances.entry((book, movement.to)).or_default() += cents;
        })
    }

    fn revise_locked(
        &mut self,
        id: TransactionId,
        topic: &Topic,
        lease: Lease,
        changes: Vec<Change>,
    ) -> Step<Fence> {
        let (fence, now, topic) = (self.fence(topic, lease), self.now(), topic.clone());
        if fence == Fence::Held {
            self.write(id, move |tables| tables.revise(&topic, lease.lane, changes, now))?;
        }
        Ok(fence)
    }

    fn fence(&mut self, topic: &Topic, lease: Lease) -> Fence {
        let holds = lease.lane < LANES && self.tables.lane(topic, lease.lane).epoch == lease.epoch;
        if holds { Fence::Held } else { Fence::Lost }
    }

    fn check_lane(&self, topic: &Topic, lane: u8, mode: Mode) -> Step<()> {
        self.locks.check(None, &Resource::Lane(lane, topic.clone()), mode)
    }
}

/// Ends with the row that brings the size to `bytes`.
pub(super) fn up_to_bytes<T>(
    rows: impl Iterator<Item = T>,
    message: fn(&T) -> &Envelope,
    bytes: usize,
) -> Vec<T> {
    let mut size = 0;
    rows.take_while(|row| {
        let has_room = size < bytes;
        size += message(row).size();
        has_room
    })
    .collect()
}
