//! What `Change::Archived`, `archived` and `purge_archive` promise.

use std::time::Duration;

use futures_util::future::{join, join_all};
use stormbox::broker::Position;
use stormbox::store::{Archived, Change, Completion, Fence, Row, RowId, Table};

use super::reading::awkward_messages;
use super::support::{BRIEF, LONG, ROUNDS, billing, delivered, labels, orders, retry};
use super::support::{sound, waiting};
use super::{Fixture, Subject};

fn archive(row: &Row, retention: Duration) -> Change {
    Change::Archived { row: row.id(), position: None, retention }
}

impl<S: Subject> Fixture<S> {
    async fn archived(&self, row: &Row) -> Vec<Archived> {
        self.store.archived(row.message.id).await.expect("archived")
    }

    /// How many copies of each row's message the archive has.
    async fn copies<'a>(&self, rows: impl IntoIterator<Item = &'a Row>) -> Vec<usize> {
        let mut copies = Vec::new();
        for row in rows {
            copies.push(self.archived(row).await.len());
        }
        copies
    }

    async fn purge_archive(&self, at_most: usize) -> usize {
        self.despite_conflicts(|| self.store.purge_archive(at_most)).await
    }
}

pub async fn row_of_either_table_is_archived_intact(fixture: Fixture<impl Subject>) {
    let positions = [(0, 0), (i32::MAX, i64::MAX), (7, (1 << 53) + 1)];
    let positions = positions.map(|(partition, offset)| Some(Position { partition, offset }));
    let mut positions = positions.into_iter().chain([None]).cycle();
    let mut leases = std::collections::BTreeMap::new();
    for table in [Table::Outbox, Table::Parked] {
        fixture.enqueue(&awkward_messages(&fixture)).await;
        for (row, position) in fixture.pending(&orders()).await.into_iter().zip(&mut positions) {
            let lease = fixture.lease_once(&mut leases, row.lane).await;
            if table == Table::Parked {
                fixture.revise(lease, &[retry(&row, LONG)]).await;
            }
            assert_eq!(fixture.archived(&row).await, []);
            let (before, id) = (fixture.database_time().await, RowId { table, ..row.id() });
            fixture.revise(lease, &[Change::Archived { row: id, position, retention: LONG }]).await;

            let [copy] = fixture.archived(&row).await.try_into().expect("one copy");
            let Archived { delivered_at, .. } = copy;
            assert!((before..=fixture.database_time().await).contains(&delivered_at));
            let (topic, message) = (orders(), row.message);
            assert_eq!(copy, Archived { topic, message, delivered_at, position });
        }
        assert_eq!((fixture.pending(&orders()).await, fixture.counts().await.1), (vec![], 0));
    }
}

pub async fn each_row_of_a_batch_is_archived_with_its_own_position(fixture: Fixture<impl Subject>) {
    let (lease, rows) = fixture.long_line(2500).await;
    let position = |place: usize| {
        (!place.is_multiple_of(3))
            .then_some(Position { partition: place as i32 % 5, offset: place as i64 })
    };
    let change = |(place, row): (usize, &Row)| match place % 7 {
        0 => delivered(row),
        _ => Change::Archived { row: row.id(), position: position(place), retention: LONG },
    };
    fixture.revise(lease, &rows.iter().enumerate().rev().map(change).collect::<Vec<_>>()).await;
    assert_eq!(fixture.counts().await, (0, 0, 0));
    for (place, row) in rows.iter().enumerate().step_by(17) {
        let found: Vec<_> = fixture.archived(row).await.iter().map(|copy| copy.position).collect();
        assert_eq!(found, Vec::from_iter((place % 7 > 0).then(|| position(place))), "at {place}");
    }
}

pub async fn archiving_needs_the_lease_and_the_row(fixture: Fixture<impl Subject>) {
    let (lost, [a, b, c]) = fixture.line(["a", "b", "c"]).await;
    let lease = fixture.take_over(&orders(), lost).await;
    let fence = fixture.store.revise_if_leased(&orders(), lost, &[archive(&a, LONG)]).await;
    assert_eq!(fence.expect("revise"), Fence::Lost);
    fixture.revise(lease, &[delivered(&b)]).await;
    let not_parked = Row { table: Table::Parked, ..a.clone() };
    let with_other_id = Row { message: b.message.clone(), ..a.clone() };
    // The second time is as after a reply that was lost.
    for row in [&b, &not_parked, &with_other_id, &c, &c] {
        fixture.revise(lease, &[archive(row, LONG)]).await;
    }
    assert_eq!(fixture.copies([&a, &b, &c]).await, [0, 0, 1]);
    assert_eq!(labels(&fixture.pending(&orders()).await), ["a"]);
}

pub async fn archiving_a_parked_row_makes_the_next_due(fixture: Fixture<impl Subject>) {
    let (lease, [a, b, c]) = fixture.line(["a", "b", "c"]).await;
    fixture.revise(lease, &[retry(&a, Duration::ZERO), waiting(&b), waiting(&c)]).await;
    fixture.revise(lease, &[archive(&fixture.due(lease).await[0], LONG)]).await;
    let due = fixture.due(lease).await;
    assert_eq!(labels(&due), ["b", "c"]);
    let completion = fixture.handle_all(lease, &[archive(&due[0], LONG)], "").await;
    assert_eq!(completion, Completion::Committed);
    assert_eq!(labels(&fixture.due(lease).await), ["c"]);
    assert_eq!(fixture.copies([&a, &b, &c]).await, [1, 1, 0]);
}

pub async fn handler_archives_with_its_effect_or_not_at_all(fixture: Fixture<impl Subject>) {
    let (lost, [a, b, gone]) = fixture.line(["a", "b", "gone"]).await;
    let lease = fixture.take_over(&orders(), lost).await;
    fixture.revise(lease, &[delivered(&gone)]).await;
    let changes = [archive(&a, LONG), delivered(&b), archive(&gone, LONG)];
    for (lease, changes) in [(lost, &changes[..2]), (lease, &changes)] {
        assert_eq!(fixture.handle_all(lease, changes, "lost").await, Completion::Lost);
        assert_eq!(fixture.copies([&a, &b, &gone]).await, [0, 0, 0]);
    }
    assert_eq!(fixture.handle_all(lease, &changes[..2], "paid").await, Completion::Committed);
    assert_eq!(fixture.copies([&a, &b, &gone]).await, [1, 0, 0]);
    assert_eq!(fixture.effects().await, ["paid"]);
    assert_eq!(fixture.counts().await, (1, 0, 0));
}

pub async fn one_of_two_handlers_archives(fixture: Fixture<impl Subject>) {
    let (lease, rows) = fixture.line([""; ROUNDS]).await;
    for row in &rows {
        let changes = [archive(row, LONG)];
        let handle = || fixture.handle_all(lease, &changes, "");
        let (first, second) = join(handle(), handle()).await;
        assert_ne!(first, second);
    }
    assert_eq!(fixture.copies(&rows).await, [1; ROUNDS]);
    assert_eq!(fixture.effects().await.len(), ROUNDS);
}

pub async fn message_is_archived_for_each_time_and_place(fixture: Fixture<impl Subject>) {
    let message = fixture.message("").with_key("a");
    fixture.enqueue(&[message.clone(), message.clone()]).await;
    fixture.store.admit(&billing(), &[sound(&message)]).await.expect("admit");
    for (topic, retention) in [(orders(), LONG), (billing(), BRIEF)] {
        let rows = fixture.pending(&topic).await;
        let changes: Vec<_> = rows.iter().map(|row| archive(row, retention)).collect();
        let lease = fixture.lease(&topic, rows[0].lane).await;
        let fence = fixture.store.revise_if_leased(&topic, lease, &changes).await;
        assert_eq!(fence.expect("revise"), Fence::Held);
    }
    let places = async || {
        let copies = fixture.store.archived(message.id).await.expect("archived");
        let mut places: Vec<_> = copies.into_iter().map(|copy| copy.topic).collect();
        places.sort();
        places
    };
    assert_eq!(places().await, [orders(), orders(), billing()]);
    fixture.outlast_brief().await;
    assert!(fixture.purge_archive(10).await < 10);
    assert_eq!(places().await, [orders(), orders()], "each copy has its own retention");
}

pub async fn purge_takes_only_expired_copies(fixture: Fixture<impl Subject>) {
    assert!(fixture.purge_archive(10).await < 10);
    let (lease, rows) = fixture.long_line(1203).await;
    let (expiring, kept) = rows.split_at(1200);
    let others = [archive(&kept[0], LONG), archive(&kept[1], Duration::MAX)];
    let changes = expiring.iter().map(|row| archive(row, BRIEF)).chain(others);
    fixture.revise(lease, &changes.collect::<Vec<_>>()).await;
    fixture.outlast_brief().await;

    assert_eq!(fixture.purge_archive(700).await, 700);
    assert_eq!(fixture.copies(expiring).await.iter().sum::<usize>(), 500);
    for purged in join_all([fixture.purge_archive(700), fixture.purge_archive(700)]).await {
        assert!(purged < 700);
    }
    assert_eq!(fixture.copies(expiring).await, [0; 1200]);
    assert_eq!(fixture.copies(kept).await, [1, 1, 0]);
    assert_eq!(fixture.counts().await, (1, 0, 0), "a purge takes no undelivered message");
}
