//! What an operator's calls promise.

use std::time::Duration;

use stormbox::store::{Change, DeadLetter, Row, RowId, Selection, Table, Verdict};

use super::support::{LONG, ONCE, dead, labels, orders, retry, waiting};
use super::{Fixture, Subject};

pub async fn dead_letter_holds_its_key_until_a_verdict(fixture: Fixture<impl Subject>) {
    let (lease, [a, b, _]) = fixture.line(["a", "b", "c"]).await;
    fixture.revise(lease, &[dead(&a), waiting(&b)]).await;
    let letter = DeadLetter {
        topic: orders(),
        sequence: a.sequence,
        message: a.message,
        tries: ONCE,
        reason: "it is hopeless".into(),
    };
    let list = async || fixture.store.list(&Selection::All, 0, 10).await.expect("list");
    let decide =
        async |verdict| fixture.store.decide(&Selection::All, verdict).await.expect("decide");
    for verdict in [Verdict::Replay, Verdict::Discard] {
        assert_eq!((fixture.counts().await, list().await), ((1, 1, 1), vec![letter.clone()]));
        assert_eq!((fixture.due(lease).await, fixture.work().await), (vec![], vec![(true, false)]));
        assert!(fixture.pending(&orders()).await[0].held);

        assert_eq!(decide(verdict).await, 1);
        assert_eq!(decide(Verdict::Discard).await, 0, "a verdict is final");
        assert_eq!((fixture.counts().await, list().await), ((1, 2, 0), vec![]));
        let due = fixture.due(lease).await;
        assert_eq!(labels(&due), ["a", "b"]);
        assert_eq!([due[0].verdict, due[1].verdict], [Some(verdict), None]);

        fixture.revise(lease, &[retry(&due[0], Duration::ZERO)]).await;
        assert_eq!(fixture.due(lease).await[0].verdict, None);
        fixture.revise(lease, &[dead(&due[0])]).await;
    }
    decide(Verdict::Discard).await;
    fixture.revise(lease, &[Change::Discarded(fixture.due(lease).await[0].id())]).await;
    assert_eq!(labels(&fixture.due(lease).await), ["b"]);
}

fn dead_out_of_line(row: &Row) -> Change {
    Change::Dead { row: row.id(), tries: ONCE, reason: "it is hopeless".into(), holds_key: false }
}

pub async fn dead_letter_that_holds_no_key_lets_its_followers_go(fixture: Fixture<impl Subject>) {
    let (lease, [a, b, c, d, _]) = fixture.line(["a", "b", "c", "d", "e"]).await;
    let is_held = async || fixture.pending(&orders()).await[0].held;
    fixture.revise(lease, &[dead_out_of_line(&a)]).await;
    assert!(!is_held().await);

    // From the outbox table along with its followers, and then from the head of a parked line.
    fixture.revise(lease, &[dead_out_of_line(&b), waiting(&c), waiting(&d)]).await;
    let due = fixture.due(lease).await;
    assert_eq!(labels(&due), ["c", "d"]);
    fixture.revise(lease, &[dead_out_of_line(&due[0])]).await;
    assert_eq!(labels(&fixture.due(lease).await), ["d"]);
    assert!(is_held().await);
    fixture.revise(lease, &[Change::Delivered(due[1].id())]).await;
    assert!(!is_held().await);

    assert_eq!((fixture.counts().await, fixture.work().await), ((1, 0, 3), vec![(true, false)]));
    let letters = fixture.store.list(&Selection::All, 0, 10).await.expect("list");
    let messages: Vec<_> = letters.into_iter().map(|letter| letter.message).collect();
    assert_eq!(messages, [a.message, b.message, c.message], "each keeps its key");
}

pub async fn replayed_letter_stays_out_of_its_keys_line(fixture: Fixture<impl Subject>) {
    let (lease, [late, a, b, c]) = fixture.line(["late", "a", "b", "c"]).await;
    fixture.revise(lease, &[dead_out_of_line(&a), dead_out_of_line(&b)]).await;
    fixture.revise(lease, &[retry(&late, LONG), waiting(&c)]).await;
    assert_eq!(fixture.store.decide(&Selection::All, Verdict::Replay).await.expect("decide"), 2);
    let mut due = fixture.due(lease).await;
    due.sort_by_key(|row| row.sequence);
    assert_eq!(labels(&due), ["a", "b"], "they wait for none, and take none along");
    assert_eq!((&due[0].message, due[0].verdict), (&a.message, Some(Verdict::Replay)));

    // Whatever becomes of them now, the line passes them.
    fixture.revise(lease, &[retry(&due[0], LONG), dead(&due[1])]).await;
    fixture.revise(lease, &[Change::Delivered(RowId { table: Table::Parked, ..late.id() })]).await;
    assert_eq!(labels(&fixture.due(lease).await), ["c"]);
    assert_eq!(fixture.counts().await, (0, 2, 1));
}

pub async fn dead_letters_are_listed_in_pages(fixture: Fixture<impl Subject>) {
    let (lease, rows) = fixture.crowded_lane(100).await;
    fixture.revise(lease, &rows.iter().rev().map(dead).collect::<Vec<_>>()).await;
    // Far more ids than there are letters, and not in their order.
    let unknown = (0..1200).map(|_| fixture.clock.new_id());
    let ids =
        Selection::Ids(rows[1..].iter().rev().map(|row| row.message.id).chain(unknown).collect());
    for (selection, expected) in [(Selection::All, &rows[..]), (ids, &rows[1..])] {
        let mut after = 0;
        for page in expected.chunks(3).chain([&[][..]]) {
            let letters = fixture.store.list(&selection, after, 3).await.expect("list");
            let listed: Vec<_> = letters.iter().map(|letter| letter.sequence).collect();
            assert_eq!(listed, page.iter().map(|row| row.sequence).collect::<Vec<_>>());
            after = listed.last().copied().unwrap_or_default();
        }
    }
}

pub async fn verdict_reaches_only_the_selected_dead(fixture: Fixture<impl Subject>) {
    let (lease, rows) = fixture.crowded_lane(100).await;
    fixture.revise(lease, &[dead(&rows[0]), dead(&rows[1]), retry(&rows[2], LONG)]).await;
    let decide = async |rows: &[Row]| {
        let ids = rows.iter().chain(rows).map(|row| row.message.id).collect();
        fixture.store.decide(&Selection::Ids(ids), Verdict::Discard).await.expect("decide")
    };
    assert_eq!(decide(&[]).await, 0);
    assert_eq!(decide(&rows[1..]).await, 1);
    assert_eq!(labels(&fixture.due(lease).await), labels(&rows[1..2]));
    assert_eq!(fixture.counts().await, (97, 2, 1));
}
