//! What `enqueue`, `read_pending` and `survey` promise.

use std::collections::{BTreeMap, BTreeSet};

use stormbox::Envelope;
use stormbox::store::{
    LANES, Lease, Limit, Owner, RowId, Selection, Sighting, Table, Topic, Tries,
};

use super::support::{LONG, NONE, ROOMY, billing, labels, orders, retry, sound};
use super::{Fixture, Subject};

pub async fn empty_store_verifies_and_has_no_work(fixture: Fixture<impl Subject>) {
    let store = &fixture.store;
    store.verify().await.expect("verify");
    assert_eq!(fixture.work().await, []);
    assert_eq!(fixture.pending(&orders()).await, []);
    assert_eq!(store.read_due(&orders(), 0, ROOMY).await.expect("read_due"), []);
    assert_eq!(store.list(&Selection::All, 0, 10).await.expect("list"), []);
    assert_eq!(store.admit(&billing(), &[]).await.expect("admit"), []);
    assert_eq!(store.remove_if_leased(&orders(), &[]).await.expect("remove"), []);
    assert_eq!(fixture.counts().await, (0, 0, 0));
}

/// One of each that an encoding could get wrong.
pub fn awkward_messages(fixture: &Fixture<impl Subject>) -> Vec<Envelope> {
    let text = "é 🌩 '; -- \"\\ \t\n {now} :topic $1 ? %_ ";
    let with_payload =
        |payload: Vec<u8>| Envelope { payload: payload.into(), ..fixture.message("") };
    vec![
        fixture.message(""),
        fixture.message("").with_kind("").with_header("empty", ""),
        fixture.message(text).with_key(text).with_kind(text).with_header(text, text),
        fixture.message(r#"{"b":null, "a":[],"n":1e999,"s":"\u0000"}"#).with_key("007"),
        fixture.message("1.50").with_kind("NULL").with_header("b", "1").with_header("a", "null"),
        with_payload((0..=255).collect()),
        with_payload((0..1_000_000_u32).map(|place| (place % 251) as u8).collect())
            .with_key(
                (0..1024)
                    .map(|place| format!("{:04x}", place * 40_503 % 65_521))
                    .collect::<String>(),
            )
            .with_kind("k".repeat(Envelope::NAME_BYTES_MAX))
            .with_header("h", "\"".repeat(Envelope::HEADER_BYTES_MAX - 1)),
    ]
}

pub async fn message_is_read_as_it_was_enqueued(fixture: Fixture<impl Subject>) {
    let messages = awkward_messages(&fixture);
    fixture.enqueue(&messages).await;
    for message in &messages {
        fixture.enqueue(std::slice::from_ref(message)).await;
    }
    let rows = fixture.pending(&orders()).await;
    assert_eq!(rows.len(), 2 * messages.len());
    for (mut row, message) in rows.into_iter().zip(messages.iter().cycle()) {
        assert!(row.message.enqueued_at.take().is_some(), "the database stamps each message");
        assert_eq!(&row.message, message);
        assert_eq!((row.table, row.tries), (Table::Outbox, Tries::default()));
        assert_eq!((row.defect, row.held, row.verdict), (None, false, None));
    }
}

pub async fn only_committed_messages_are_seen(fixture: Fixture<impl Subject>) {
    fixture.open(&[fixture.message("undone")]).await.rollback().await.expect("rollback");
    let open = fixture.open(&[fixture.message("kept")]).await;
    assert_eq!(labels(&fixture.pending(&orders()).await), NONE);
    assert_eq!((fixture.work().await, fixture.counts().await), (vec![], (0, 0, 0)));
    open.commit().await.expect("commit");
    assert_eq!(labels(&fixture.pending(&orders()).await), ["kept"]);
    assert_eq!(fixture.counts().await, (1, 0, 0));
}

pub async fn large_batch_keeps_its_order(fixture: Fixture<impl Subject>) {
    let mut messages: Vec<_> = (0..5000).map(|number| fixture.message(number)).collect();
    // Against the order of their ids, which must not matter.
    messages.reverse();
    fixture.enqueue(&messages).await;
    let expected: Vec<_> = (0..5000).rev().map(|number| number.to_string()).collect();
    assert_eq!(labels(&fixture.pending(&orders()).await), expected);
}

pub async fn key_keeps_its_lane_and_lanes_fill_evenly(fixture: Fixture<impl Subject>) {
    for _ in 0..2 {
        let keyed =
            (0..800).map(|number| fixture.message("").with_key(format!("account-{number}")));
        let keyless = (0..800).map(|_| fixture.message(""));
        fixture.enqueue(&keyed.chain(keyless).collect::<Vec<_>>()).await;
    }
    let (mut lane_of, mut loads) = (BTreeMap::new(), [[0; LANES as usize]; 2]);
    for row in fixture.pending(&orders()).await {
        loads[usize::from(row.message.key.is_some())][usize::from(row.lane)] += 1;
        if let Some(key) = row.message.key {
            assert_eq!(*lane_of.entry(key).or_insert(row.lane), row.lane);
        }
    }
    assert!(loads.as_flattened().iter().all(|load| (30..=200).contains(load)), "{loads:?}");
}

pub async fn similar_names_are_told_apart(fixture: Fixture<impl Subject>) {
    let names = ["a", "A", "a ", "á", "1", "01", "1.0"];
    let to = |name: &str| Envelope { topic: name.into(), ..fixture.message(name) };
    fixture.enqueue(&names.map(to)).await;
    assert_eq!(fixture.work().await.len(), names.len());
    for name in names {
        assert_eq!(labels(&fixture.pending(&Topic::outgoing(name)).await), [name]);
    }

    let (lease, [head]) = fixture.line(["head"]).await;
    fixture.revise(lease, &[retry(&head, LONG)]).await;
    fixture.enqueue(&names.map(|key| fixture.message(key).with_key(key))).await;
    assert_eq!(labels(fixture.pending(&orders()).await.iter().filter(|row| row.held)), ["a"]);
}

/// A store may read a lane in another way once it knows what its messages are like.
pub async fn every_read_of_a_lone_lane_finds_the_same_keys_held(fixture: Fixture<impl Subject>) {
    let keys: Vec<_> = (0..100).map(|number| format!("é \"\\\n{number}")).collect();
    let keyed = |key: &String| fixture.message(key).with_key(key);
    let messages: Vec<_> = keys.iter().flat_map(|key| [keyed(key), fixture.message("")]).collect();
    for _ in 0..3 {
        fixture.enqueue(&messages).await;
    }
    let all = fixture.pending(&orders()).await;
    let head = all.iter().find(|row| row.message.key.is_some()).expect("a key");
    fixture.revise(fixture.lease(&orders(), head.lane).await, &[retry(head, LONG)]).await;

    for _ in 0..3 {
        let rows = fixture.store.read_pending(&orders(), &[head.lane], &[], ROOMY).await;
        let held: Vec<_> = rows.expect("read_pending").into_iter().filter(|row| row.held).collect();
        assert_eq!(labels(&held), labels([head, head]));
    }
}

pub async fn read_takes_a_prefix_of_each_lane(fixture: Fixture<impl Subject>) {
    fixture.crowded_lane(300).await;
    let (all, topic) = (fixture.pending(&orders()).await, orders());
    for lanes in [&[5][..], &[9, 2, 15]] {
        let read = fixture.store.read_pending(&topic, lanes, &[], Limit { rows: 3, ..ROOMY });
        let rows = read.await.expect("read_pending");
        assert_eq!(rows.len(), 3 * lanes.len());
        for &lane in lanes {
            let oldest = all.iter().filter(|row| row.lane == lane).take(3);
            assert_eq!(labels(rows.iter().filter(|row| row.lane == lane)), labels(oldest));
        }
    }
}

pub async fn read_passes_over_exactly_the_rows_that_are_leaving(fixture: Fixture<impl Subject>) {
    let (lease, [_, b, c, d, e, _]) = fixture.line(["a", "b", "c", "d", "e", "f"]).await;
    // As after a failover, when another message has drawn the same sequence.
    let stranger = RowId { message: fixture.message("").id, ..c.id() };
    let (topic, lanes, leaving) = (orders(), [lease.lane], [b.id(), stranger, d.id()]);
    let bytes = 3 * e.message.size();
    for limit in [Limit { rows: 3, ..ROOMY }, Limit { bytes, ..ROOMY }] {
        let rows = fixture.store.read_pending(&topic, &lanes, &leaving, limit).await;
        assert_eq!(labels(&rows.expect("read_pending")), ["a", "c", "e"]);
    }
}

pub async fn read_ends_with_the_message_that_reaches_its_bytes(fixture: Fixture<impl Subject>) {
    let of_100_bytes = |key: &str| {
        let message = fixture.message("p".repeat(60)).with_key(key).with_kind("k".repeat(9));
        message.with_header("h", "\"".repeat(29))
    };
    fixture.enqueue(&["a", "a", "a", "a", "b", "c", "d", "e"].map(of_100_bytes)).await;
    let (all, topic) = (fixture.pending(&orders()).await, orders());
    let every_lane: Vec<_> = (0..LANES).collect();
    for lanes in [&[all[0].lane][..], &every_lane] {
        for (bytes, expected) in [(1, 1), (100, 1), (101, 2), (300, 3), (301, 4)] {
            let read = fixture.store.read_pending(&topic, lanes, &[], Limit { bytes, ..ROOMY });
            let rows = read.await.expect("read_pending");
            assert_eq!(rows.len(), expected, "with {bytes} bytes");
            for &lane in lanes {
                let read = rows.iter().filter(|row| row.lane == lane);
                let oldest = all.iter().filter(|row| row.lane == lane);
                assert!(read.zip(oldest).all(|(read, oldest)| read == oldest), "not a prefix");
            }
        }
    }
}

pub async fn survey_lists_exactly_the_lanes_with_work(fixture: Fixture<impl Subject>) {
    let to = |number| Envelope { topic: format!("t{}", number % 7).into(), ..fixture.message("") };
    fixture.enqueue(&(0..60).map(to).collect::<Vec<_>>()).await;
    let shipping = Topic::local("shipping", "t1");
    for topic in [billing(), shipping.clone()] {
        let message = Envelope { topic: topic.name.clone(), ..fixture.message("") };
        fixture.store.admit(&topic, &[sound(&message)]).await.expect("admit");
    }

    let outgoing: Vec<_> = (0..7).map(|number| Topic::outgoing(format!("t{number}"))).collect();
    let relay = fixture.relay(LONG).await;
    for (consumers, topics) in [
        (vec![None], outgoing.clone()),
        (vec![billing().consumer], vec![billing()]),
        (vec![shipping.consumer.clone(), None], [outgoing, vec![shipping]].concat()),
        (vec![Some("nobody".into())], vec![]),
    ] {
        let mut expected = Vec::new();
        for topic in topics {
            let rows = fixture.pending(&topic).await;
            assert!(!rows.is_empty());
            for lane in BTreeSet::from_iter(rows.iter().map(|row| row.lane)) {
                let (topic, lease) = (topic.clone(), Lease { lane, epoch: 0 });
                expected.push(Sighting {
                    topic,
                    lease,
                    owner: Owner::Nobody,
                    pending: true,
                    due: false,
                });
            }
        }
        assert_eq!(fixture.survey_as(relay, &consumers).await, expected);
    }
}
