//! What heartbeats, claims and the fence promise.

use std::time::Duration;

use stormbox::store::{
    Change, Claimed, Confirmed, Fence, LANES, Lease, Member, Owner, RelayId, RowId, Topic,
};

use super::support::{BRIEF, LONG, billing, dead, labels, orders, retry, waiting};
use super::{Fixture, Subject};

impl<S: Subject> Fixture<S> {
    /// The lease of a new lane that has a message.
    async fn busy_lane(&self) -> Lease {
        self.enqueue(&[self.message("")]).await;
        Lease { lane: self.pending(&orders()).await[0].lane, epoch: 0 }
    }

    async fn claim(&self, relay: RelayId, seen: Lease) -> Option<(u64, bool)> {
        let won = self.store.claim(relay, &orders(), &[seen]).await.expect("claim");
        assert!(won.len() <= 1 && won.iter().all(|claimed| claimed.lease.lane == seen.lane));
        won.first().map(|Claimed { lease, taken_over }| (lease.epoch, *taken_over))
    }

    /// The epoch and owner of the one lane with work.
    async fn seen_by(&self, relay: RelayId) -> (u64, Owner) {
        let sighting = &self.survey_as(relay, &[None]).await[0];
        (sighting.lease.epoch, sighting.owner)
    }
}

pub async fn heartbeat_returns_the_live_members(fixture: Fixture<impl Subject>) {
    let member = |topics| Member { relay: RelayId(fixture.clock.new_id()), topics };
    let beat = async |member: &Member, lease| {
        let mut members = fixture.store.heartbeat(member, lease).await.expect("heartbeat");
        members.sort_by_key(|member| member.relay);
        members
    };
    let mut both = [member(vec![Topic::outgoing("é\"\\"), billing()]), member(vec![])];
    both.sort_by_key(|member| member.relay);
    assert_eq!(beat(&both[0], LONG).await, both[..1]);
    assert_eq!(beat(&both[1], LONG).await, both);

    both[0].topics = vec![orders()];
    beat(&both[0], LONG).await;
    assert_eq!(beat(&both[1], LONG).await, both);

    beat(&both[0], BRIEF).await;
    fixture.outlast_brief().await;
    assert_eq!(beat(&both[1], LONG).await, both[1..]);
    assert_eq!(beat(&both[0], LONG).await, both, "an expired relay can come back");
    fixture.store.leave(both[1].relay).await.expect("leave");
    assert_eq!(beat(&both[0], LONG).await, both[..1]);
}

pub async fn claim_needs_the_epoch_that_was_seen(fixture: Fixture<impl Subject>) {
    let (relay, new) = (fixture.relay(LONG).await, fixture.busy_lane().await);
    assert_eq!(fixture.claim(relay, Lease { epoch: 1, ..new }).await, None);
    assert_eq!(fixture.claim(relay, new).await, Some((1, false)));
    assert_eq!(fixture.claim(relay, new).await, None, "a late copy of the claim");
    assert_eq!(fixture.claim(relay, Lease { epoch: 1, ..new }).await, Some((2, false)));
    assert_eq!(fixture.seen_by(relay).await, (2, Owner::Me));

    // Each lane of each topic is on its own.
    let other = Lease { lane: new.lane ^ 1, epoch: 0 };
    let won = fixture.store.claim(relay, &orders(), &[new, other]).await.expect("claim");
    assert_eq!(won, [Claimed { lease: Lease { epoch: 1, ..other }, taken_over: false }]);
    assert_eq!(fixture.lease(&billing(), new.lane).await.epoch, 1);
}

pub async fn live_owner_keeps_its_lane(fixture: Fixture<impl Subject>) {
    let (owner, rival) = (fixture.relay(LONG).await, fixture.relay(LONG).await);
    let new = fixture.busy_lane().await;
    fixture.claim(owner, new).await;
    assert_eq!(fixture.claim(rival, Lease { epoch: 1, ..new }).await, None);
    assert_eq!(fixture.seen_by(rival).await, (1, Owner::Other));
    assert_eq!(fixture.seen_by(owner).await, (1, Owner::Me));
}

pub async fn expired_owner_is_taken_over(fixture: Fixture<impl Subject>) {
    let (rival, new) = (fixture.relay(LONG).await, fixture.busy_lane().await);
    let owner = fixture.relay(BRIEF).await;
    fixture.claim(owner, new).await;
    fixture.outlast_brief().await;
    assert_eq!(fixture.seen_by(owner).await, (1, Owner::Me));
    assert_eq!(fixture.seen_by(rival).await, (1, Owner::Nobody));
    // This heartbeat forgets the owner, which must not make the takeover look like a handover.
    fixture.relay(LONG).await;
    assert_eq!(fixture.seen_by(rival).await, (1, Owner::Nobody));
    assert_eq!(fixture.claim(rival, Lease { epoch: 1, ..new }).await, Some((2, true)));
    assert_eq!(fixture.seen_by(owner).await, (2, Owner::Other));
}

pub async fn release_and_leave_free_lanes_at_a_new_epoch(fixture: Fixture<impl Subject>) {
    let (first, second) = (fixture.relay(LONG).await, fixture.relay(LONG).await);
    let new = fixture.busy_lane().await;
    let at = |epoch| Lease { epoch, ..new };
    fixture.claim(first, new).await;
    fixture.store.release(&orders(), &[at(1)]).await.expect("release");
    assert_eq!(fixture.seen_by(first).await, (2, Owner::Nobody));
    assert_eq!(fixture.claim(second, at(2)).await, Some((3, false)));

    fixture.store.release(&orders(), &[at(1)]).await.expect("a late release");
    fixture.store.leave(first).await.expect("leave");
    assert_eq!(fixture.seen_by(second).await, (3, Owner::Me));
    fixture.store.leave(second).await.expect("leave");
    assert_eq!(fixture.seen_by(second).await, (4, Owner::Nobody));
    assert_eq!(fixture.claim(first, at(4)).await, Some((5, false)));
}

pub async fn remove_deletes_exactly_the_named_rows(fixture: Fixture<impl Subject>) {
    let (lease, [a, b, c, d]) = fixture.line(["a", "b", "c", "d"]).await;
    // As after a failover, when another message has drawn the same sequence.
    let stranger = RowId { message: d.message.id, ..b.id() };
    let confirmed = [Confirmed { lease, rows: vec![c.id(), stranger, a.id()] }];
    for _ in 0..2 {
        let fences = fixture.store.remove_if_leased(&orders(), &confirmed).await.expect("remove");
        assert_eq!(fences, [Fence::Held]);
        assert_eq!(labels(&fixture.pending(&orders()).await), ["b", "d"]);
    }

    // The same id again is another row.
    fixture.enqueue(std::slice::from_ref(&b.message)).await;
    assert_eq!(fixture.remove(lease, &[b]).await, Fence::Held);
    assert_eq!(labels(&fixture.pending(&orders()).await), ["d", "b"]);
}

pub async fn one_remove_serves_many_lanes(fixture: Fixture<impl Subject>) {
    fixture.enqueue(&Vec::from_iter((0..200).map(|number| fixture.message(number)))).await;
    let rows = fixture.pending(&orders()).await;
    let (sent, unsent) = rows.split_at(100);
    let mut confirmed = Vec::new();
    for lane in 0..LANES {
        let strangers = unsent.iter().map(|row| (row, sent[0].message.id));
        let named = sent.iter().map(|row| (row, row.message.id)).chain(strangers);
        let of_lane = named.filter(|(row, _)| row.lane == lane);
        let rows = of_lane.map(|(row, message)| RowId { message, ..row.id() }).collect();
        confirmed.push(Confirmed { lease: fixture.lease(&orders(), lane).await, rows });
    }
    let fences = fixture.store.remove_if_leased(&orders(), &confirmed).await.expect("remove");
    assert_eq!(fences, [Fence::Held; LANES as usize]);
    assert_eq!(fixture.pending(&orders()).await, unsent);
}

pub async fn lost_lease_changes_nothing(fixture: Fixture<impl Subject>) {
    let (lost, rows) = fixture.crowded_lane(100).await;
    fixture.revise(lost, &[retry(&rows[0], Duration::ZERO)]).await;
    fixture.take_over(&orders(), lost).await;
    let state = async || (fixture.pending(&orders()).await, fixture.due(lost).await);
    let (mut pending, due) = state().await;
    for row in [&rows[1], &due[0]] {
        let deletes = [Change::Delivered(row.id()), Change::Discarded(row.id())];
        for change in deletes.into_iter().chain([waiting(row), retry(row, LONG), dead(row)]) {
            let fence = fixture.store.revise_if_leased(&orders(), lost, &[change]).await;
            assert_eq!(fence.expect("revise"), Fence::Lost);
        }
    }

    // In one call, each lane has its own fence.
    let sent = pending.iter().find(|row| row.lane != lost.lane).expect("another lane").clone();
    let confirmed = [
        Confirmed { lease: lost, rows: vec![rows[1].id()] },
        Confirmed { lease: fixture.lease(&orders(), sent.lane).await, rows: vec![sent.id()] },
    ];
    let fences = fixture.store.remove_if_leased(&orders(), &confirmed).await.expect("remove");
    assert_eq!(fences, [Fence::Lost, Fence::Held]);
    pending.retain(|row| *row != sent);
    assert_eq!(state().await, (pending, due));
}
