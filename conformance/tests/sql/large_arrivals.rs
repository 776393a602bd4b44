//! Received messages that no single request to MySQL or MariaDB could hold.

use libtest_mimic::Trial;
use stormbox::Envelope;
use stormbox::store::{
    Arrival, Change, DeadLetters, Fence, Lease, RelayId, Row, Selection, Store, Topic, Tries,
    Verdict,
};

use crate::site::{Database, Family, LONG, ROOMY, Site};

const MIB: usize = 1024 * 1024;

pub fn trials<DB: Database>() -> Vec<Trial> {
    trials![large_payload_stays_whole_until_its_message_has_gone]
}

async fn large_payload_stays_whole_until_its_message_has_gone<DB: Database>(site: &Site<DB>) {
    let (store, topic) = (&site.store, &Topic::local("billing", "orders"));
    let packet = match DB::FAMILY {
        Family::MySql => site.number("SELECT CAST(@@max_allowed_packet AS SIGNED)").await as usize,
        _ => 16 * MIB,
    };
    // No two parts are alike, since 251 divides no power of two.
    let pattern = Vec::from_iter(0..251_u8).repeat(packet / 250);
    let arrivals = [1, packet + 1, 8 * MIB, 2].map(|bytes| {
        let message = Envelope { payload: pattern[..bytes].to_vec().into(), ..site.message("") };
        Arrival { message, defect: None }
    });
    let assert_whole = |read: Vec<&Envelope>| {
        let sent = arrivals.iter().map(|arrival| &arrival.message.payload);
        assert!(read.iter().map(|message| &message.payload).eq(sent), "a payload changed");
    };
    let purge = async || store.purge_ids("billing", LONG, 1).await.expect("purge");

    store.admit(topic, &arrivals).await.expect("admit");
    purge().await;
    let rows = store.read_pending(topic, &Vec::from_iter(0..16), &[], ROOMY).await.expect("read");
    assert_whole(rows.iter().map(|row| &row.message).collect());

    let seen = [Lease { lane: rows[0].lane, epoch: 0 }];
    let lease = store.claim(RelayId(site.clock.new_id()), topic, &seen).await.unwrap()[0].lease;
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
    assert_whole(letters.iter().map(|letter| &letter.message).collect());

    store.decide(&Selection::All, Verdict::Replay).await.expect("decide");
    for Arrival { message, .. } in &arrivals {
        let due = store.read_due(topic, lease.lane, ROOMY).await.expect("read").remove(0);
        assert!(due.message.payload == message.payload, "a payload changed");
        revise(vec![Change::Delivered(due.id())]).await;
    }
    if DB::FAMILY == Family::MySql {
        assert_eq!(site.number("SELECT count(*) FROM stormbox_parts").await, 0);
    }
}
