//! What a worker knows of its topic's lanes, and what it should do next. No I/O happens here.
//!
//! A lane has two tracks, one for each table, so that a slow retry never holds up fresh messages.

use std::sync::Arc;

use super::membership::Term;
use crate::store::{Claimed, LANES, LEAVING_MAX, Lease, Owner, RowId, Sighting, Table};

/// A lease, and the heartbeat term in which it was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tenure {
    pub lease: Lease,
    pub term: Term,
}

/// The right to run one round on one track.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Turn {
    pub tenure: Tenure,
    pub table: Table,
    /// The track's last read was cut short, so it deserves a full batch to itself.
    pub backlogged: bool,
    /// The lane's last owner may have crashed over this track's first message.
    pub after_crash: bool,
}

/// What a worker should do now.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Steps {
    pub claim: Vec<Lease>,
    pub release: Vec<Lease>,
    pub read: Vec<Turn>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Track {
    #[default]
    Idle,
    Ready,
    Backlogged,
    Busy,
}

impl Track {
    fn has_work(&mut self) {
        if *self == Self::Idle {
            *self = Self::Ready;
        }
    }
}

#[derive(Default)]
struct Lane {
    tenure: Option<Tenure>,
    /// A claim or a release is in flight.
    changing_hands: bool,
    /// The latest sighting while we had no tenure, until it is acted on.
    sighted: Option<(Lease, Owner)>,
    tracks: [Track; 2],
    after_crash: [bool; 2],
    /// The last sequence that was read of the outbox.
    position: i64,
    /// The rows of a round that has been ended before its delete.
    leaving: Option<Arc<[RowId]>>,
}

#[derive(Default)]
pub(super) struct Lanes([Lane; LANES as usize]);

/// Passing over the rows that are leaving costs something, which pays only while few lanes are busy.
const EARLY_LANES_MAX: usize = 2;

impl Lanes {
    pub fn sighted(&mut self, sighting: &Sighting) {
        let Some(lane) = self.lane(sighting.lease) else { return };
        lane.tenure.take_if(|tenure| tenure.lease.epoch < sighting.lease.epoch);
        if lane.tenure.is_none() && !lane.changing_hands && !lane.is_busy() {
            lane.sighted = Some((sighting.lease, sighting.owner));
            lane.tracks = Default::default();
        }
        for (track, has_work) in lane.tracks.iter_mut().zip([sighting.pending, sighting.due]) {
            if has_work {
                track.has_work();
            }
        }
    }

    /// Takes every lane that is ours to have outbox rows, as if a poll had seen them.
    pub fn expect_rows(&mut self) {
        for lane in self.0.iter_mut().filter(|lane| lane.tenure.is_some()) {
            lane.tracks[Table::Outbox as usize].has_work();
        }
    }

    /// Ends a claim or a release of `asked`, of which `won` are now ours.
    pub fn changed_hands(&mut self, asked: &[Lease], won: &[Claimed], term: Term) {
        for &lease in asked {
            let Some(lane) = self.lane(lease) else { continue };
            lane.changing_hands = false;
            if let Some(claimed) = won.iter().find(|claimed| claimed.lease.lane == lease.lane) {
                lane.tenure = Some(Tenure { lease: claimed.lease, term });
                lane.after_crash =
                    lane.tracks.map(|track| claimed.taken_over && track != Track::Idle);
            }
        }
    }

    /// Ends a turn. `more` says that the track is known to have further work. A suspicion that the
    /// turn still has passes to the next (scenarios/files/culprit-shares-a-read.toml).
    pub fn finished(&mut self, turn: Turn, more: bool) {
        if let Some(lane) = self.lane(turn.tenure.lease) {
            lane.tracks[turn.table as usize] = if more { Track::Backlogged } else { Track::Idle };
            lane.after_crash[turn.table as usize] = turn.after_crash;
        }
    }

    /// The rows that a read for `turn` must pass over.
    pub fn leaving(&self, turn: Turn) -> Option<Arc<[RowId]>> {
        self.0.get(usize::from(turn.tenure.lease.lane))?.leaving.clone()
    }

    /// Whether it pays to read past this many rows, instead of waiting until they have gone.
    pub fn may_overlap(&self, leaving: usize) -> bool {
        let busy = self.0.iter().filter(|lane| lane.is_busy() || lane.has_backlog()).count();
        busy <= EARLY_LANES_MAX && leaving <= LEAVING_MAX
    }

    /// Ends a turn of a backlog as its delete starts, so that the next read need not wait for it.
    /// Returns `false` instead if other lanes have work to fill that time.
    pub fn finish_early(&mut self, turn: Turn, leaving: &[RowId]) -> bool {
        if !self.may_overlap(leaving.len()) {
            return false;
        }
        self.finished(turn, true);
        self.lane(turn.tenure.lease).map(|lane| lane.leaving = Some(leaving.into())).is_some()
    }

    /// Ends the delete of a turn that was finished early.
    pub fn deleted(&mut self, turn: Turn) {
        if let Some(lane) = self.lane(turn.tenure.lease) {
            lane.leaving = None;
        }
    }

    /// Forgets a lease that was fenced, or under which a write may still be on its way. If the lane
    /// is still ours the next poll shows it, and claiming it again fences that write off.
    pub fn forget(&mut self, lease: Lease) {
        if let Some(lane) = self.lane(lease) {
            lane.tenure = None;
        }
    }

    /// `term` is `None` while the heartbeat has lapsed, and `wanted` says which lanes to own.
    pub fn next_steps(&mut self, term: Option<Term>, wanted: impl Fn(u8) -> bool) -> Steps {
        let mut steps = Steps::default();
        for (number, lane) in (0..).zip(&mut self.0) {
            lane.tenure.take_if(|tenure| Some(tenure.term) != term);
            let wanted = wanted(number);
            match (lane.tenure, lane.sighted) {
                (Some(tenure), _) if wanted => lane.start_reads(tenure, &mut steps),
                // Only between rounds, so that a handover repeats nothing.
                (Some(tenure), _) if !lane.is_busy() => lane.hand(tenure.lease, &mut steps.release),
                (None, Some((seen, Owner::Nobody | Owner::Me))) if wanted && term.is_some() => {
                    lane.hand(seen, &mut steps.claim);
                }
                // Ours without our knowing, since a reply was lost.
                (None, Some((seen, Owner::Me))) if !wanted => lane.hand(seen, &mut steps.release),
                _ => {}
            }
        }
        steps
    }

    /// After [`next_steps`](Self::next_steps), gives a turn to the backlog that is furthest behind.
    /// So the lanes pass through the table together, and find the pages that they share in the cache.
    pub fn next_backlog(&mut self, wanted: impl Fn(u8) -> bool) -> Option<Turn> {
        let lane = self.backlogs(wanted).min_by_key(|lane| lane.position)?;
        Some(lane.start_read(lane.tenure?, Table::Outbox))
    }

    /// Gives the next turn to the lane of `last`, if that is still ours under the same lease.
    pub fn next_after(&mut self, last: Turn, wanted: impl Fn(u8) -> bool) -> Option<Turn> {
        let lane = self.backlogs(wanted).find(|lane| lane.tenure == Some(last.tenure))?;
        Some(lane.start_read(last.tenure, Table::Outbox))
    }

    pub fn has_backlog(&mut self, wanted: impl Fn(u8) -> bool) -> bool {
        self.backlogs(wanted).next().is_some()
    }

    fn backlogs(&mut self, wanted: impl Fn(u8) -> bool) -> impl Iterator<Item = &mut Lane> {
        let is_wanted =
            move |lane: &Lane| lane.tenure.is_some_and(|tenure| wanted(tenure.lease.lane));
        self.0.iter_mut().filter(move |lane| is_wanted(lane) && lane.has_backlog())
    }

    pub fn reached(&mut self, turn: Turn, sequence: i64) {
        if let (Some(lane), Table::Outbox) = (self.lane(turn.tenure.lease), turn.table) {
            lane.position = sequence;
        }
    }

    fn lane(&mut self, lease: Lease) -> Option<&mut Lane> {
        self.0.get_mut(usize::from(lease.lane))
    }
}

impl Lane {
    fn is_busy(&self) -> bool {
        self.tracks.contains(&Track::Busy) || self.leaving.is_some()
    }

    fn hand(&mut self, lease: Lease, requests: &mut Vec<Lease>) {
        (self.tenure, self.sighted, self.changing_hands) = (None, None, true);
        requests.push(lease);
    }

    fn has_backlog(&self) -> bool {
        self.tracks[Table::Outbox as usize] == Track::Backlogged
    }

    fn start_reads(&mut self, tenure: Tenure, steps: &mut Steps) {
        // Only a read of its own can pass over the rows that are leaving.
        if self.tracks[Table::Outbox as usize] == Track::Ready && self.leaving.is_none() {
            steps.read.push(self.start_read(tenure, Table::Outbox));
        }
        if matches!(self.tracks[Table::Parked as usize], Track::Ready | Track::Backlogged) {
            steps.read.push(self.start_read(tenure, Table::Parked));
        }
    }

    fn start_read(&mut self, tenure: Tenure, table: Table) -> Turn {
        let was = std::mem::replace(&mut self.tracks[table as usize], Track::Busy);
        let after_crash = std::mem::take(&mut self.after_crash[table as usize]);
        Turn { tenure, table, backlogged: was == Track::Backlogged, after_crash }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Topic;

    fn sighting(epoch: u64, owner: Owner) -> Sighting {
        let (topic, lease) = (Topic::outgoing("t"), Lease { lane: 0, epoch });
        Sighting { topic, lease, owner, pending: true, due: false }
    }

    /// A lane that has been claimed at epoch 1, and has work.
    fn claimed() -> Lanes {
        let mut lanes = Lanes::default();
        lanes.sighted(&sighting(0, Owner::Nobody));
        let asked = lanes.next_steps(Some(Term::default()), |_| true).claim;
        let won = Claimed { lease: Lease { lane: 0, epoch: 1 }, taken_over: false };
        lanes.changed_hands(&asked, &[won], Term::default());
        lanes
    }

    #[test]
    fn only_a_later_epoch_ends_a_tenure() {
        for (epoch, owner, reads) in
            [(0, Owner::Nobody, 1), (1, Owner::Me, 1), (2, Owner::Other, 0)]
        {
            let mut lanes = claimed();
            lanes.sighted(&sighting(epoch, owner));
            let steps = lanes.next_steps(Some(Term::default()), |_| true);
            assert_eq!((steps.read.len(), steps.claim.len()), (reads, 0), "epoch {epoch}");
        }
    }

    #[test]
    fn a_lane_that_is_ours_without_our_knowing_is_claimed_or_released() {
        for (term, is_wanted, claims, releases) in [
            (Some(Term::default()), true, 1, 0),
            (Some(Term::default()), false, 0, 1),
            (None, true, 0, 0),
        ] {
            let mut lanes = Lanes::default();
            lanes.sighted(&sighting(1, Owner::Me));
            let steps = lanes.next_steps(term, |_| is_wanted);
            assert_eq!((steps.claim.len(), steps.release.len()), (claims, releases));
        }
    }

    #[test]
    fn a_lane_is_released_only_between_rounds() {
        let mut lanes = claimed();
        let turn = lanes.next_steps(Some(Term::default()), |_| true).read[0];
        assert!(!turn.after_crash && !turn.backlogged);
        assert_eq!(lanes.next_steps(Some(Term::default()), |_| false), Steps::default());
        lanes.finished(turn, false);
        assert_eq!(lanes.next_steps(Some(Term::default()), |_| false).release, [turn.tenure.lease]);
    }
}
