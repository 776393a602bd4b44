//! What `admit`, `backlog` and `purge_ids` promise.

use std::time::Duration;

use stormbox::store::Admission::{self, New, Repeat, TooOld};
use stormbox::store::{Arrival, Fence, Selection, Topic, Verdict};
use stormbox::{Envelope, Timestamp};

use super::reading::awkward_messages;
use super::support::{BRIEF, LONG, ROOMY, billing, dead, labels, orders, shipping, sound, waiting};
use super::{Fixture, Subject};

impl<S: Subject> Fixture<S> {
    async fn admit(&self, topic: &Topic, messages: &[&Envelope]) -> Vec<Admission> {
        let arrivals: Vec<_> = messages.iter().copied().map(sound).collect();
        self.store.admit(topic, &arrivals).await.expect("admit")
    }

    async fn purge(&self, retention: Duration, at_most: usize) -> usize {
        self.store.purge_ids("billing", retention, at_most).await.expect("purge_ids")
    }
}

pub async fn each_consumer_admits_an_id_once(fixture: Fixture<impl Subject>) {
    let [a, b, c] = ["a", "b", "c"].map(|label| fixture.message(label).with_key("k"));
    assert_eq!(fixture.admit(&billing(), &[&b]).await, [New]);
    assert_eq!(fixture.admit(&billing(), &[&c, &b, &a]).await, [New, Repeat, New]);
    assert_eq!(labels(&fixture.pending(&billing()).await), ["b", "c", "a"]);

    let copy = Envelope { topic: "refunds".into(), ..a.clone() };
    assert_eq!(fixture.admit(&Topic::local("billing", "refunds"), &[&copy]).await, [Repeat]);
    for consumer in ["shipping", "Billing", "billing "] {
        assert_eq!(fixture.admit(&Topic::local(consumer, "orders"), &[&a]).await, [New]);
    }
    assert_eq!(fixture.pending(&orders()).await, [], "a local row is never the broker's");
}

pub async fn arrival_is_stored_whatever_its_size(fixture: Fixture<impl Subject>) {
    let huge = "é".repeat(100_000);
    let mut messages = awkward_messages(&fixture);
    messages.push(fixture.message("").with_key(&huge).with_kind(&huge).with_header(&huge, &huge));
    messages.push(fixture.message("").with_key("").with_header("", ""));
    for (message, micros) in messages.iter_mut().zip([0, 253_370_764_799_999_999].iter().cycle()) {
        message.enqueued_at = Some(Timestamp(*micros));
    }
    let admissions = fixture.admit(&billing(), &messages.iter().collect::<Vec<_>>()).await;
    assert_eq!(admissions, vec![New; messages.len()]);
    let rows = fixture.pending(&billing()).await;
    assert!(rows.iter().all(|row| row.defect.is_none()));
    assert_eq!(rows.iter().map(|row| row.message.clone()).collect::<Vec<_>>(), messages);

    let row = &rows[rows.len() - 2];
    let lease = fixture.lease(&billing(), row.lane).await;
    let fence = fixture.store.revise_if_leased(&billing(), lease, &[dead(row)]).await;
    assert_eq!(fence.expect("parking a huge key"), Fence::Held);
    let letters = fixture.store.list(&Selection::All, 0, 1).await.expect("list");
    assert_eq!((&letters[0].topic, &letters[0].message), (&billing(), &row.message));
}

pub async fn defect_lasts_until_the_message_is_dead(fixture: Fixture<impl Subject>) {
    let (store, topic) = (&fixture.store, billing());
    let defect = Some("it has no id".to_owned());
    let arrival = Arrival { message: fixture.message("").with_key("a"), defect: defect.clone() };
    assert_eq!(store.admit(&topic, &[arrival]).await.expect("admit"), [New]);
    let row = fixture.pending(&topic).await.remove(0);
    assert_eq!(row.defect, defect);

    let lease = fixture.lease(&topic, row.lane).await;
    let revise =
        async |change| store.revise_if_leased(&topic, lease, &[change]).await.expect("revise");
    let due = async || store.read_due(&topic, lease.lane, ROOMY).await.expect("read_due").remove(0);
    assert_eq!(revise(waiting(&row)).await, Fence::Held);
    assert_eq!(due().await.defect, defect);
    assert_eq!(revise(dead(&due().await)).await, Fence::Held);
    store.decide(&Selection::All, Verdict::Replay).await.expect("decide");
    assert_eq!(due().await.defect, None);
}

pub async fn backlog_counts_one_topic_up_to_a_limit(fixture: Fixture<impl Subject>) {
    let messages: Vec<_> = (0..1200).map(|number| fixture.message(number)).collect();
    fixture.admit(&billing(), &messages.iter().collect::<Vec<_>>()).await;
    fixture.enqueue(&messages[..3]).await;
    for (topic, at_most, expected) in [
        (billing(), 5000, 1200),
        (billing(), 7, 7),
        (orders(), 7, 3),
        (Topic::local("billing", "refunds"), 7, 0),
    ] {
        assert_eq!(fixture.store.backlog(&topic, at_most).await.expect("backlog"), expected);
    }
}

pub async fn purge_takes_only_expired_ids(fixture: Fixture<impl Subject>) {
    let messages: Vec<_> = (0..1200).map(|number| fixture.message(number)).collect();
    let all: Vec<_> = messages.iter().collect();
    // Its sender's clock is ahead, so a copy could look new for longer.
    let mut early = fixture.message("");
    early.enqueued_at = Some(Timestamp(fixture.database_time().await.0 + LONG.as_micros() as i64));
    fixture.admit(&billing(), &[&all[..], &[&early]].concat()).await;
    fixture.admit(&shipping(), &all[..1]).await;
    fixture.outlast_brief().await;

    assert_eq!(fixture.purge(LONG, 5000).await, 0);
    assert_eq!(fixture.admit(&billing(), &all).await, [Repeat; 1200]);
    for expected in [1100, 100, 0] {
        assert_eq!(fixture.purge(BRIEF, 1100).await, expected);
    }
    assert_eq!(fixture.counts().await, (1203, 0, 0), "a purge takes no message");
    assert_eq!(fixture.admit(&billing(), &[all[0], &early]).await, [New, Repeat]);
    assert_eq!(fixture.admit(&shipping(), &all[..1]).await, [Repeat]);
}

pub async fn message_older_than_the_purge_is_flagged(fixture: Fixture<impl Subject>) {
    let sent = |label, at| Envelope { enqueued_at: Some(at), ..fixture.message(label) };
    let old = sent("old", fixture.database_time().await);
    assert_eq!(fixture.purge(BRIEF, 10).await, 0);
    assert_eq!(fixture.admit(&billing(), &[&old]).await, [New], "an idle purge sets no horizon");
    fixture.outlast_brief().await;
    let recent = sent("recent", fixture.database_time().await);
    assert_eq!(fixture.purge(BRIEF, 10).await, 1);

    let undated = fixture.message("undated");
    assert_eq!(fixture.admit(&billing(), &[&old, &recent, &undated]).await, [TooOld, New, New]);
    let rows = fixture.pending(&billing()).await;
    let defects: Vec<_> = rows.iter().map(|row| row.defect.as_deref()).collect();
    assert_eq!(defects, [None, Some(Arrival::TOO_OLD), None, None]);
    assert_eq!(fixture.admit(&billing(), &[&old]).await, [Repeat]);
    assert_eq!(fixture.admit(&shipping(), &[&old]).await, [New]);
}
