//! What `revise_if_leased` and `read_due` promise.

use std::time::Duration;

use stormbox::Envelope;
use stormbox::store::{Change, Limit, RelayId, Row, RowId, Table, Topic, Tries};

use super::reading::awkward_messages;
use super::support::{
    GIVE_UP, LONG, NONE, ONCE, ROOMY, TICK, billing, dead, labels, orders, retry, sound, waiting,
};
use super::{Fixture, Subject};

const NOW: Duration = Duration::ZERO;

pub async fn parked_row_keeps_its_place_and_its_bytes(fixture: Fixture<impl Subject>) {
    fixture.enqueue(&awkward_messages(&fixture)).await;
    let mut leases = std::collections::BTreeMap::new();
    for row in fixture.pending(&orders()).await {
        let lease = fixture.lease_once(&mut leases, row.lane).await;
        let mut expected = Row { table: Table::Parked, ..row.clone() };
        // The first change moves it, and the second finds it parked.
        for (id, attempts) in [(row.id(), 3), (expected.id(), u32::MAX)] {
            expected.tries = Tries { attempts, crashes: 2 };
            let (tries, reason) = (expected.tries, "é'\"\\\n🌩".repeat(200));
            fixture.revise(lease, &[Change::Retry { row: id, tries, delay: NOW, reason }]).await;
            assert_eq!(fixture.due(lease).await, [expected.clone()]);
        }
        fixture.revise(lease, &[Change::Delivered(expected.id())]).await;
    }
    assert_eq!(fixture.counts().await, (0, 0, 0));
}

pub async fn retry_is_due_after_its_delay(fixture: Fixture<impl Subject>) {
    let (lease, [row]) = fixture.line(["a"]).await;
    fixture.revise(lease, &[retry(&row, LONG)]).await;
    assert_eq!((fixture.due(lease).await, fixture.work().await), (vec![], vec![]));
    assert_eq!(fixture.counts().await, (0, 1, 0));

    let (start, delay) = (fixture.clock.now(), Duration::from_millis(400));
    fixture.revise(lease, &[retry(&Row { table: Table::Parked, ..row }, delay)]).await;
    while fixture.due(lease).await.is_empty() {
        fixture.pause_before(start + GIVE_UP, "the retry").await;
    }
    assert!(fixture.clock.now() - start >= delay - TICK, "it came early");
    assert_eq!(fixture.work().await, [(false, true)]);
    fixture.enqueue(&fixture.keyed("a", &["b"])).await;
    assert_eq!(fixture.work().await, [(true, true)]);
}

pub async fn parked_key_holds_only_its_own_later_messages(fixture: Fixture<impl Subject>) {
    let (lease, [head, _]) = fixture.line(["head", "follower"]).await;
    fixture.revise(lease, &[retry(&head, LONG)]).await;
    let others = (0..100).map(|number| fixture.message("other").with_key(format!("a{number}")));
    let keyless = (0..100).map(|_| fixture.message("keyless"));
    let elsewhere = Envelope { topic: "refunds".into(), ..fixture.message("").with_key("a") };
    fixture.enqueue(&others.chain(keyless).chain([elsewhere]).collect::<Vec<_>>()).await;
    let local = sound(&fixture.message("").with_key("a"));
    fixture.store.admit(&billing(), &[local]).await.expect("admit");

    let rows = fixture.pending(&orders()).await;
    let is_keyless_neighbour = |row: &&Row| row.lane == lease.lane && row.message.key.is_none();
    if let Some(row) = rows.iter().find(is_keyless_neighbour) {
        fixture.revise(lease, &[dead(row)]).await;
    }
    let held = async |topic| labels(fixture.pending(&topic).await.iter().filter(|row| row.held));
    assert_eq!(held(orders()).await, ["follower"]);
    assert_eq!(held(Topic::outgoing("refunds")).await, NONE);
    assert_eq!(held(billing()).await, NONE);

    fixture.revise(lease, &[Change::Delivered(RowId { table: Table::Parked, ..head.id() })]).await;
    assert_eq!(held(orders()).await, NONE);
}

pub async fn followers_go_behind_their_head(fixture: Fixture<impl Subject>) {
    let (lease, [a, b, c]) = fixture.line(["a", "b", "c"]).await;
    fixture.revise(lease, &[retry(&a, LONG), waiting(&b), waiting(&c)]).await;
    assert_eq!((fixture.due(lease).await, fixture.work().await), (vec![], vec![]));

    fixture.revise(lease, &[retry(&Row { table: Table::Parked, ..a }, NOW)]).await;
    let due = fixture.due(lease).await;
    assert_eq!(labels(&due), ["a", "b", "c"]);
    assert_eq!([due[0].tries, due[1].tries], [ONCE, Tries::default()]);
    for limit in [Limit { rows: 2, ..ROOMY }, Limit { bytes: 3, ..ROOMY }] {
        let rows = fixture.store.read_due(&orders(), lease.lane, limit).await.expect("read_due");
        assert_eq!(labels(&rows), ["a", "b"], "{limit:?}");
    }

    fixture.revise(lease, &[Change::Delivered(due[0].id())]).await;
    assert_eq!(labels(&fixture.due(lease).await), ["b", "c"]);
    assert_eq!(fixture.work().await, [(false, true)]);
    // A new head that is not waiting keeps its own time.
    fixture.revise(lease, &[Change::Delivered(due[1].id()), retry(&due[2], LONG)]).await;
    assert_eq!((fixture.due(lease).await, fixture.counts().await), (vec![], (0, 1, 0)));
}

pub async fn line_is_broken_by_a_row_that_is_not_waiting(fixture: Fixture<impl Subject>) {
    let (lease, [a, b, c, d]) = fixture.line(["a", "b", "c", "d"]).await;
    fixture.revise(lease, &[retry(&a, NOW), waiting(&b), retry(&c, NOW), waiting(&d)]).await;
    let due = fixture.due(lease).await;
    assert_eq!(labels(&due), ["a", "b"]);

    fixture.revise(lease, &[retry(&due[0], LONG)]).await;
    assert_eq!((fixture.due(lease).await, fixture.work().await), (vec![], vec![]));
    fixture.revise(lease, &[Change::Delivered(due[0].id()), Change::Discarded(due[1].id())]).await;
    assert_eq!(labels(&fixture.due(lease).await), ["c", "d"]);
}

pub async fn waiting_row_with_no_head_is_due(fixture: Fixture<impl Subject>) {
    let (lease, [a, b, c]) = fixture.line(["a", "b", "c"]).await;
    // It was read as held, and its head has gone since.
    fixture.revise(lease, &[waiting(&c)]).await;
    let due = fixture.due(lease).await;
    assert_eq!(labels(&due), ["c"]);

    // These committed late, and so stand ahead of the row that holds them.
    fixture.revise(lease, &[dead(&due[0])]).await;
    fixture.revise(lease, &[waiting(&b), waiting(&a)]).await;
    assert_eq!(labels(&fixture.due(lease).await), ["a", "b"]);
}

pub async fn longest_due_rows_come_first(fixture: Fixture<impl Subject>) {
    let (lease, rows) = fixture.crowded_lane(100).await;
    for row in rows.iter().rev() {
        fixture.revise(lease, &[retry(row, NOW)]).await;
        fixture.clock.sleep(Duration::from_millis(5)).await;
    }
    let limit = Limit { rows: 2, ..ROOMY };
    let mut due = fixture.store.read_due(&orders(), lease.lane, limit).await.expect("read_due");
    due.sort_by_key(|row| row.sequence);
    assert_eq!(labels(&due), labels(&rows[rows.len() - 2..]));
}

pub async fn survey_finds_each_due_lane_among_many_due_rows(fixture: Fixture<impl Subject>) {
    let (crowded, rows) = fixture.crowded_lane(4000).await;
    let others = fixture.pending(&orders()).await;
    fixture.revise(crowded, &rows.iter().map(|row| retry(row, NOW)).collect::<Vec<_>>()).await;
    for (lane, delays) in [(crowded.lane ^ 1, [LONG, NOW]), (crowded.lane ^ 2, [LONG, LONG])] {
        let own = others.iter().filter(|row| row.lane == lane).zip(delays);
        let changes: Vec<_> = own.map(|(row, delay)| retry(row, delay)).collect();
        fixture.revise(fixture.lease(&orders(), lane).await, &changes).await;
    }
    let sightings = fixture.survey_as(RelayId(fixture.clock.new_id()), &[None]).await;
    let due: Vec<_> = sightings.iter().filter(|it| it.due).map(|it| it.lease.lane).collect();
    assert_eq!(due, [crowded.lane & !1, crowded.lane | 1]);
}

pub async fn change_to_a_row_that_is_gone_is_passed_over(fixture: Fixture<impl Subject>) {
    let (lease, [a, b, c]) = fixture.line(["a", "b", "c"]).await;
    fixture.revise(lease, &[Change::Delivered(a.id()), retry(&b, NOW)]).await;
    let before = (fixture.pending(&orders()).await, fixture.due(lease).await);
    assert_eq!((labels(&before.0), labels(&before.1)), (vec!["c".into()], vec!["b".into()]));

    let with_other_id = |row: &Row| Row { message: a.message.clone(), ..row.clone() };
    let not_parked = Row { table: Table::Parked, ..c.clone() };
    for row in [a.clone(), b, not_parked, with_other_id(&c), with_other_id(&before.1[0])] {
        for change in [dead(&row), retry(&row, LONG), waiting(&row), Change::Delivered(row.id())] {
            fixture.revise(lease, &[change]).await;
        }
    }
    assert_eq!((fixture.pending(&orders()).await, fixture.due(lease).await), before);
    assert_eq!(fixture.counts().await, (1, 1, 0));
}

pub async fn many_rows_are_parked_and_delivered_at_once(fixture: Fixture<impl Subject>) {
    let (lease, heads) = fixture.crowded_lane(9000).await;
    let follower = |head: &Row| Envelope { key: head.message.key.clone(), ..fixture.message("") };
    fixture.enqueue(&heads.iter().chain(&heads).map(follower).collect::<Vec<_>>()).await;
    let mut rows = fixture.pending(&orders()).await;
    rows.retain(|row| row.lane == lease.lane);
    let change = |(place, row): (usize, &Row)| match place < heads.len() {
        true => {
            let tries = Tries { attempts: place as u32, crashes: 0 };
            Change::Retry { row: row.id(), tries, delay: NOW, reason: place.to_string() }
        }
        false => waiting(row),
    };
    fixture.revise(lease, &rows.iter().enumerate().map(change).collect::<Vec<_>>()).await;

    let sequences = |rows: &[Row]| rows.iter().map(|row| row.sequence).collect::<Vec<_>>();
    for turn in 0..3 {
        let mut due = fixture.due(lease).await;
        due.sort_by_key(|row| row.sequence);
        assert_eq!(sequences(&due), sequences(&rows[turn * heads.len()..]));
        due.truncate(heads.len());
        let has_own_tries = |(place, row): (u32, &Row)| row.tries.attempts == place;
        assert!(turn > 0 || (0..).zip(&due).all(has_own_tries));
        let delivered: Vec<_> = due.iter().map(|row| Change::Delivered(row.id())).collect();
        fixture.revise(lease, &delivered).await;
    }
    assert_eq!(fixture.counts().await, (9000 - heads.len() as u64, 0, 0));
}
