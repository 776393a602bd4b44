//! Local messages that MySQL and MariaDB keep in parts, since one request may not hold them.

use std::time::Duration;

use libtest_mimic::Trial;
use stormbox::Envelope;
use stormbox::sql::sqlx::Connection;
use stormbox::store::{
    Arrival, Change, DeadLetters, Fence, Lease, RelayId, Row, Scheduled, Selection, Store, Topic,
    Transactional, Tries, Verdict,
};

use crate::site::{Database, Family, LONG, ROOMY, Site, billing, orders, timer};

const MIB: usize = 1024 * 1024;

pub fn trials<DB: Database>() -> Vec<Trial> {
    trials![
        large_payload_stays_whole_until_its_message_has_gone,
        large_payload_reaches_each_listener_whole,
        large_scheduled_payload_stays_whole_until_its_archive_is_purged,
    ]
}

/// No two of its parts are alike, since 251 divides no power of two.
fn sized(site: &Site<impl Database>, bytes: usize) -> Envelope {
    let mut payload = Vec::from_iter(0..251_u8).repeat(bytes / 251 + 1);
    payload.truncate(bytes);
    Envelope { payload: payload.into(), ..site.message("") }
}

/// A part's size, what lies on either side of it, and the most that can be enqueued.
fn largest(site: &Site<impl Database>) -> Vec<Envelope> {
    let sizes = [8 * MIB - 1, 8 * MIB, 1, Envelope::PAYLOAD_BYTES_MAX];
    sizes.map(|bytes| sized(site, bytes)).into()
}

fn assert_whole<'a>(read: impl IntoIterator<Item = &'a Envelope>, sent: &[Envelope]) {
    let payloads = sent.iter().map(|message| &message.payload);
    assert!(read.into_iter().map(|message| &message.payload).eq(payloads), "a payload changed");
}

async fn claim(site: &Site<impl Database>, topic: &Topic, row: &Row) -> Lease {
    let seen = [Lease { lane: row.lane, epoch: 0 }];
    site.store.claim(RelayId(site.clock.new_id()), topic, &seen).await.expect("claim")[0].lease
}

/// Purges the parts that no message needs, and expects this many to stay.
async fn assert_parts<DB: Database>(site: &Site<DB>, count: i64) {
    site.store.purge_ids("billing", LONG, 1).await.expect("purge");
    if DB::FAMILY == Family::MySql {
        assert_eq!(site.number("SELECT count(*) FROM stormbox_parts").await, count);
    }
}

async fn large_payload_stays_whole_until_its_message_has_gone<DB: Database>(site: &Site<DB>) {
    let (store, topic) = (&site.store, &billing());
    let packet = match DB::FAMILY {
        Family::MySql => site.number("SELECT CAST(@@max_allowed_packet AS SIGNED)").await as usize,
        _ => 16 * MIB,
    };
    let sent = [1, packet + 1, 8 * MIB, 2].map(|bytes| sized(site, bytes));
    let arrivals = sent.clone().map(|message| Arrival { message, defect: None });
    let purge = async || store.purge_ids("billing", LONG, 1).await.expect("purge");

    store.admit(topic, &arrivals).await.expect("admit");
    purge().await;
    let rows = site.pending_in(topic).await;
    assert_whole(rows.iter().map(|row| &row.message), &sent);

    let lease = claim(site, topic, &rows[0]).await;
    let revise = async |changes: Vec<Change>| {
        assert_eq!(store.revise_if_leased(topic, lease, &changes).await.unwrap(), Fence::Held);
        purge().await;
    };
    let dead = |row: &Row| Change::Dead {
        row: row.id(),
        tries: Tries::default(),
        reason: "no".into(),
        holds_key: true,
    };
    revise(rows.iter().map(dead).collect()).await;
    let letters = store.list(&Selection::All, 0, 10).await.expect("list");
    assert_whole(letters.iter().map(|letter| &letter.message), &sent);

    store.decide(&Selection::All, Verdict::Replay).await.expect("decide");
    for Arrival { message, .. } in &arrivals {
        let due = store.read_due(topic, lease.lane, ROOMY).await.expect("read").remove(0);
        assert!(due.message.payload == message.payload, "a payload changed");
        revise(vec![Change::Delivered(due.id())]).await;
    }
    assert_parts(site, 0).await;
}

async fn large_payload_reaches_each_listener_whole<DB: Database>(site: &Site<DB>) {
    let (sent, mut connection) = (largest(site), site.connect().await);
    let copies: Vec<_> = sent.iter().flat_map(|it| [("billing", it), ("shipping", it)]).collect();
    let mut transaction = connection.begin().await.expect("begin");
    site.store.enqueue_local(&mut transaction, &copies).await.expect("enqueue");
    let listed = stormbox::testing::enqueued(&site.store, &mut transaction).await;
    assert_whole(&listed.expect("enqueued").0, &sent);
    transaction.commit().await.expect("commit");

    for (topic, parts) in [(billing(), 4), (Topic::local("shipping", "orders"), 2)] {
        assert_parts(site, parts).await;
        let rows = site.pending_in(&topic).await;
        assert_whole(rows.iter().map(|row| &row.message), &sent);
        let deliveries: Vec<_> = rows.iter().map(|row| Change::Delivered(row.id())).collect();
        let lease = claim(site, &topic, &rows[0]).await;
        let fence = site.store.revise_if_leased(&topic, lease, &deliveries).await;
        assert_eq!(fence.expect("revise"), Fence::Held);
    }
    assert_parts(site, 0).await;
}

async fn large_scheduled_payload_stays_whole_until_its_archive_is_purged<DB: Database>(
    site: &Site<DB>,
) {
    let (store, sent) = (&site.store, largest(site));
    for message in &sent {
        let for_broker = timer(message.clone(), Duration::ZERO);
        site.schedule(&Scheduled { listeners: vec!["billing".into()], ..for_broker }).await;
    }
    assert_eq!(store.promote_due(ROOMY).await.expect("promote").messages, sent.len());
    for topic in [orders(), billing()] {
        let rows = site.pending_in(&topic).await;
        assert_whole(rows.iter().map(|row| &row.message), &sent);
        let archive = |row: &Row| Change::Archived {
            row: row.id(),
            position: None,
            retention: Duration::ZERO,
        };
        let changes: Vec<_> = rows.iter().map(archive).collect();
        let lease = claim(site, &topic, &rows[0]).await;
        assert_eq!(store.revise_if_leased(&topic, lease, &changes).await.unwrap(), Fence::Held);
    }

    assert_parts(site, 2).await;
    for message in &sent {
        let copies = store.archived(message.id).await.expect("archived");
        assert_whole(copies.iter().map(|copy| &copy.message), &[message.clone(), message.clone()]);
    }
    store.purge_archive(100).await.expect("purge");
    assert_eq!(site.number("SELECT count(*) FROM stormbox_archive").await, 0);
    assert_parts(site, 0).await;
}
