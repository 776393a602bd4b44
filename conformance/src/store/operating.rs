//! What an operator's calls promise.

use stormbox::store::{Change, DeadLetter, Row, Selection, Verdict};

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

        fixture.revise(lease, &[retry(&due[0], std::time::Duration::ZERO)]).await;
        assert_eq!(fixture.due(lease).await[0].verdict, None);
        fixture.revise(lease, &[dead(&due[0])]).await;
    }
    decide(Verdict::Discard).await;
    fixture.revise(lease, &[Change::Discarded(fixture.due(lease).await[0].id())]).await;
    assert_eq!(labels(&fixture.due(lease).await), ["b"]);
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
