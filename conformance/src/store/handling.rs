//! What a handler's transaction promises.

use std::time::Duration;

use stormbox::store::{Change, Completion, Fence, Lease, Row, RowId, StoreErrorKind, Table};

use super::support::{NONE, delivered, effects, labels, orders, retry, waiting};
use super::{Fixture, Subject};

impl<S: Subject> Fixture<S> {
    /// Runs a handler for `row`, whose effect is `label`.
    pub(super) async fn handle(&self, lease: Lease, row: RowId, label: &str) -> Completion {
        self.handle_all(lease, &[Change::Delivered(row)], label).await
    }

    pub(super) async fn handle_all(
        &self,
        lease: Lease,
        rows: &[Change],
        label: &str,
    ) -> Completion {
        let topic = orders();
        let attempt =
            || async { self.handler(label).await.commit_if_leased(&topic, lease, rows).await };
        self.despite_conflicts(attempt).await
    }

    pub(super) async fn effects(&self) -> Vec<String> {
        labels(&self.pending(&effects()).await)
    }
}

pub async fn effect_and_deletion_commit_together(fixture: Fixture<impl Subject>) {
    let (lease, [a, _]) = fixture.line(["a", "b"]).await;
    assert_eq!(fixture.handle(lease, a.id(), "paid").await, Completion::Committed);
    assert_eq!(fixture.effects().await, ["paid"]);
    assert_eq!(labels(&fixture.pending(&orders()).await), ["b"]);
}

pub async fn effect_needs_the_lease_and_the_row(fixture: Fixture<impl Subject>) {
    let (lost, [a, b, c]) = fixture.line(["a", "b", "c"]).await;
    let lease = fixture.take_over(&orders(), lost).await;
    assert_eq!(fixture.remove(lease, std::slice::from_ref(&a)).await, Fence::Held);
    fixture.revise(lease, &[retry(&b, Duration::ZERO)]).await;
    let parked = fixture.due(lease).await[0].id();
    for (lease, row, label) in [
        (lost, c.id(), "with a lost lease"),
        (lost, parked, "parked, with a lost lease"),
        (lease, a.id(), "deleted"),
        (lease, b.id(), "moved"),
        (lease, RowId { message: a.message.id, ..c.id() }, "with another id"),
    ] {
        assert_eq!(fixture.handle(lease, row, label).await, Completion::Lost, "{label}");
    }
    assert_eq!(fixture.effects().await, NONE);
    assert_eq!(fixture.counts().await, (1, 1, 0));
}

pub async fn abandoned_transaction_leaves_nothing(fixture: Fixture<impl Subject>) {
    let (lease, [row]) = fixture.line(["a"]).await;
    // More often than a pool has connections.
    for _ in 0..40 {
        drop(fixture.handler("dropped").await);
        fixture.handler("rolled back").await.rollback().await.expect("rollback");
    }
    assert_eq!(fixture.handle(lease, row.id(), "kept").await, Completion::Committed);
    assert_eq!(fixture.effects().await, ["kept"]);
}

pub async fn completing_a_parked_row_makes_the_next_due(fixture: Fixture<impl Subject>) {
    let (lease, [a, b, c]) = fixture.line(["a", "b", "c"]).await;
    fixture.revise(lease, &[retry(&a, Duration::ZERO), waiting(&b), waiting(&c)]).await;
    for expected in [&["a", "b", "c"][..], &["b", "c"], &["c"]] {
        let due: Vec<Row> = fixture.due(lease).await;
        assert_eq!(labels(&due), expected);
        assert_eq!(fixture.handle(lease, due[0].id(), expected[0]).await, Completion::Committed);
    }
    assert_eq!(fixture.effects().await, ["a", "b", "c"]);
    assert_eq!(fixture.counts().await, (3, 0, 0));
}

pub async fn batch_completes_all_its_rows_or_none(fixture: Fixture<impl Subject>) {
    let (lost, rows) = fixture.long_line(2002).await;
    let lease = fixture.take_over(&orders(), lost).await;
    let (gone, batch, last) = (&rows[0], &rows[1..2001], &rows[2001]);
    fixture.revise(lease, &[delivered(gone)]).await;
    let deliveries: Vec<_> = batch.iter().map(delivered).collect();
    let and = |row| [&deliveries[..], &[Change::Delivered(row)]].concat();
    for (lease, deliveries, label) in [
        (lost, deliveries.clone(), "with a lost lease"),
        (lease, and(gone.id()), "with a deleted row"),
        (lease, and(RowId { table: Table::Parked, ..last.id() }), "with one in another table"),
        (lease, and(RowId { message: gone.message.id, ..last.id() }), "with another id"),
    ] {
        assert_eq!(
            fixture.handle_all(lease, &deliveries, label).await,
            Completion::Lost,
            "{label}"
        );
        assert_eq!(fixture.counts().await, (2001, 0, 0), "{label}");
    }
    assert_eq!(fixture.handle_all(lease, &deliveries, "paid").await, Completion::Committed);
    assert_eq!(fixture.effects().await, ["paid"]);
    assert_eq!(fixture.pending(&orders()).await, std::slice::from_ref(last));
}

pub async fn batch_takes_exactly_its_rows_from_both_tables(fixture: Fixture<impl Subject>) {
    let (lease, [a, b, c, d, _, f]) = fixture.line(["a", "b", "c", "d", "e", "f"]).await;
    fixture.revise(lease, &[retry(&a, Duration::ZERO), waiting(&b), waiting(&c)]).await;
    let due = fixture.due(lease).await;
    let deliveries = [&f, &due[1], &d, &due[0]].map(delivered);
    assert_eq!(fixture.handle_all(lease, &deliveries, "paid").await, Completion::Committed);
    assert_eq!(labels(&fixture.due(lease).await), ["c"]);
    assert_eq!(labels(&fixture.pending(&orders()).await), ["e"]);
}

pub async fn idle_transaction_is_ended(fixture: Fixture<impl Subject>) {
    let (lease, [row]) = fixture.line(["a"]).await;
    let idle_max = Duration::from_secs(1);
    let mut transaction = fixture.store.begin(idle_max).await.expect("begin");
    let effect = [fixture.message("too late")];
    fixture.store.enqueue(transaction.connection(), &effect).await.expect("enqueue");
    fixture.clock.sleep(idle_max * 3).await;
    let error = transaction
        .commit_if_leased(&orders(), lease, &[delivered(&row)])
        .await
        .expect_err("commit");
    assert_eq!(error.kind(), StoreErrorKind::Unavailable, "not the message's fault: {error}");
    assert_eq!(labels(&fixture.pending(&orders()).await), ["a"]);
}
