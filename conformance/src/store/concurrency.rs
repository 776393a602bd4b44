//! What holds when calls overlap.

use std::time::Duration;

use futures_util::future::{join, join_all};
use stormbox::store::{Admission, Change, Completion, Fence, LANES, Lease, Row, Table};

use super::support::{
    LONG, NONE, ROUNDS, billing, delivered, labels, orders, retry, sound, waiting,
};
use super::{Fixture, Subject};

pub async fn one_of_many_claims_wins(fixture: Fixture<impl Subject>) {
    let relays = join_all((0..4).map(|_| fixture.relay(LONG))).await;
    let (topic, every_lane) = (orders(), Vec::from_iter(0..LANES));
    // First new lanes, and then lanes that have been released.
    for epoch in [0, 2, 4] {
        let seen: Vec<_> = (0..LANES).map(|lane| Lease { lane, epoch }).collect();
        let (store, topic, seen) = (&fixture.store, &topic, &seen);
        let claim = |&relay| fixture.despite_conflicts(move || store.claim(relay, topic, seen));
        let mut won = join_all(relays.iter().map(claim)).await.concat();
        // For any lane that all of them passed over.
        won.extend(claim(&relays[0]).await);
        let mut leases: Vec<_> = won.iter().map(|claimed| claimed.lease).collect();
        leases.sort_by_key(|lease| lease.lane);
        assert_eq!(Vec::from_iter(leases.iter().map(|lease| lease.lane)), every_lane);
        store.release(topic, &leases).await.expect("release");
    }
}

pub async fn overlapping_intakes_admit_each_id_once(fixture: Fixture<impl Subject>) {
    let topic = billing();
    for round in 1..=ROUNDS {
        let all: Vec<_> = (0..12).map(|number| sound(&fixture.message(number))).collect();
        let batches = [all[..8].to_vec(), all[4..].to_vec(), all.iter().rev().cloned().collect()];
        let (store, topic) = (&fixture.store, &topic);
        let admits =
            batches.iter().map(|batch| fixture.despite_conflicts(|| store.admit(topic, batch)));
        let admissions = join_all(admits).await.concat();
        assert_eq!(admissions.iter().filter(|&&admission| admission == Admission::New).count(), 12);
        assert_eq!(fixture.counts().await, (12 * round as u64, 0, 0));
    }
}

pub async fn one_of_two_handlers_commits(fixture: Fixture<impl Subject>) {
    let (lease, rows) = fixture.line([""; ROUNDS]).await;
    for row in rows {
        let handle = || fixture.handle(lease, row.id(), "");
        let (first, second) = join(handle(), handle()).await;
        assert_ne!(first, second);
    }
    assert_eq!(fixture.effects().await.len(), ROUNDS);
}

pub async fn one_of_two_overlapping_batches_commits(fixture: Fixture<impl Subject>) {
    let (lease, rows) = fixture.line([""; 3 * ROUNDS]).await;
    for rows in rows.chunks(3) {
        let [a, shared, b] = [0, 1, 2].map(|place| delivered(&rows[place]));
        let (first, second) = ([a, shared.clone()], [b, shared]);
        let handle = |batch| fixture.handle_all(lease, batch, "");
        let (first, second) = join(handle(&first), handle(&second)).await;
        assert_ne!(first, second);
        let left = &rows[if first == Completion::Lost { 0 } else { 2 }];
        let pending = fixture.pending(&orders()).await;
        assert_eq!(Vec::from_iter(rows.iter().filter(|row| pending.contains(row))), [left]);
    }
    assert_eq!(fixture.effects().await.len(), ROUNDS);
}

pub async fn follower_parked_as_its_head_goes_is_due(fixture: Fixture<impl Subject>) {
    let (lease, rows) = fixture.line([""; 2 * ROUNDS]).await;
    fixture.revise(lease, &[retry(&rows[0], Duration::ZERO)]).await;
    for (round, pair) in rows.windows(2).enumerate() {
        let head = Row { table: Table::Parked, ..pair[0].clone() }.id();
        let deliver = async {
            match round % 2 {
                0 => fixture.revise(lease, &[Change::Delivered(head)]).await,
                _ => assert_eq!(fixture.handle(lease, head, "").await, Completion::Committed),
            }
        };
        join(deliver, fixture.revise(lease, &[waiting(&pair[1])])).await;
        let due: Vec<_> = fixture.due(lease).await.iter().map(|row| row.sequence).collect();
        assert_eq!(due, [pair[1].sequence], "in round {round}");
    }
}

pub async fn no_write_commits_after_a_takeover(fixture: Fixture<impl Subject>) {
    let (mut lease, rows) = fixture.line([""; 2 * ROUNDS]).await;
    let topic = orders();
    for (round, row) in rows.into_iter().enumerate() {
        let write = async {
            match round % 2 {
                0 => fixture.remove(lease, std::slice::from_ref(&row)).await == Fence::Held,
                _ => fixture.handle(lease, row.id(), "").await == Completion::Committed,
            }
        };
        let take_over =
            async { (fixture.take_over(&topic, lease).await, fixture.pending(&topic).await) };
        let (was_written, (next, seen_by_next)) = join(write, take_over).await;
        assert_eq!(seen_by_next.contains(&row), !was_written, "in round {round}");
        lease = next;
    }
}

pub async fn late_commit_is_read_in_its_place(fixture: Fixture<impl Subject>) {
    let late = fixture.open(&fixture.keyed("a", &["late"])).await;
    let (lease, [sent, _]) = fixture.line(["sent", "unsent"]).await;
    assert_eq!(fixture.remove(lease, &[sent]).await, Fence::Held);
    assert_eq!(labels(&fixture.pending(&orders()).await), ["unsent"]);
    late.commit().await.expect("commit");
    assert_eq!(labels(&fixture.pending(&orders()).await), ["late", "unsent"]);
}

pub async fn open_producer_delays_no_relay(fixture: Fixture<impl Subject>) {
    // Its rows lie before, between and after the relay's, in a table small enough to scan.
    let mut open = fixture.open(&fixture.keyed("a", &["before"])).await;
    for label in ["1", "2", "3", "4"] {
        fixture.enqueue(&fixture.keyed("a", &[label])).await;
        let more = fixture.keyed("a", &["after"]);
        fixture.store.enqueue(open.connection(), &more).await.expect("enqueue");
    }
    let (lease, [a, b, c, d]) = {
        let rows: [Row; 4] = fixture.pending(&orders()).await.try_into().expect("four rows");
        (fixture.lease(&orders(), rows[0].lane).await, rows)
    };
    assert_eq!(fixture.handle(lease, c.id(), "").await, Completion::Committed);
    assert_eq!(fixture.remove(lease, &[a, d]).await, Fence::Held);
    fixture.revise(lease, &[retry(&b, LONG)]).await;
    fixture.store.admit(&billing(), &[sound(&fixture.message(""))]).await.expect("admit");
    open.commit().await.expect("commit");
    assert_eq!(fixture.pending(&orders()).await.len(), 5);
}

pub async fn takeover_during_a_handler_fences_it(fixture: Fixture<impl Subject>) {
    let (lease, [row]) = fixture.line(["a"]).await;
    let handler = fixture.handler("stale").await;
    fixture.take_over(&orders(), lease).await;
    let completion = handler.commit_if_leased(&orders(), lease, &[delivered(&row)]).await;
    assert_eq!(completion.expect("commit"), Completion::Lost);
    assert_eq!(fixture.effects().await, NONE);
    assert_eq!(labels(&fixture.pending(&orders()).await), ["a"]);
}

pub async fn follower_parked_during_a_handler_is_due(fixture: Fixture<impl Subject>) {
    let (lease, [a, b]) = fixture.line(["a", "b"]).await;
    fixture.revise(lease, &[retry(&a, Duration::ZERO)]).await;
    let (head, handler) = (fixture.due(lease).await[0].id(), fixture.handler("").await);
    fixture.revise(lease, &[waiting(&b)]).await;
    let completion = handler.commit_if_leased(&orders(), lease, &[Change::Delivered(head)]).await;
    assert_eq!(completion.expect("commit"), Completion::Committed);
    assert_eq!(labels(&fixture.due(lease).await), ["b"]);
}
