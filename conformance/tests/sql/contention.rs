//! Producers, relays, handlers and cleaners at work on the same tables.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all, join3};
use libtest_mimic::Trial;
use stormbox::sql::SqlStore;
use stormbox::sql::sqlx::Connection;
use stormbox::store::{Arrival, Change, Fence, Member, RelayId, Store, Topic, Transactional};
use stormbox::{Inbox, Relay};

use crate::handlers::{CREATE_EFFECTS, record};
use crate::memory_broker::MemoryBroker;
use crate::site::{Database, LONG, Site, orders, until};

pub fn trials<DB: Database>() -> Vec<Trial> {
    let mut all = trials![
        cleaners_shrink_the_ids_and_fail_no_other_work,
        slow_handler_relay_and_writer_all_progress,
    ];
    if DB::CAPABILITIES.concurrent_writers {
        all.extend(trials![busy_handlers_leave_the_relay_its_connections]);
    } else {
        all.extend(trials![endless_handlers_let_the_application_write]);
    }
    all
}

async fn cleaners_shrink_the_ids_and_fail_no_other_work<DB: Database>(site: &Site<DB>) {
    const EXPIRED: usize = 20_000;
    let topic = Topic::local("billing", "orders");
    let admit = async |count| {
        let arrival = |_| Arrival { message: site.message(""), defect: None };
        site.store.admit(&topic, &Vec::from_iter((0..count).map(arrival))).await.expect("admit");
    };
    admit(EXPIRED).await;
    site.run("UPDATE stormbox_inbox SET stamped_at = 1").await;

    let (purged, mut admitted) = (Cell::new(0), 0);
    let cleaners = (0..3).map(async |_| {
        let cleaner = site.store_with(|_| ());
        while purged.get() < EXPIRED {
            let count = cleaner.purge_ids("billing", LONG, 700).await.expect("purge");
            purged.set(purged.get() + count);
        }
    });
    let traffic = async {
        let mut producer = site.connect().await;
        while purged.get() < EXPIRED {
            admit(10).await;
            admitted += 10;
            site.store.enqueue(&mut producer, &[site.message("")]).await.expect("enqueue");
        }
    };
    join(traffic, join_all(cleaners)).await;
    assert_eq!(purged.get(), EXPIRED, "each id is purged by one cleaner");
    assert_eq!(site.number("SELECT count(*) FROM stormbox_inbox").await, admitted);
}

async fn slow_handler_relay_and_writer_all_progress<DB: Database>(site: &Site<DB>) {
    const HANDLED: usize = 40;
    const WRITTEN: usize = 4;
    site.run(CREATE_EFFECTS).await;
    let messages =
        (0..HANDLED).map(|number| site.message(number).with_key(format!("{}", number % 8)));
    let broker = MemoryBroker::delivering(&messages.collect::<Vec<_>>());
    let handler = record::<DB>(site.table("effects"), Duration::from_millis(200));
    let inbox = Inbox::<SqlStore<DB>>::new(site.store.clone())
        .with_broker(broker.shared())
        .handle("billing", handler);
    let relay = Relay::new(Arc::new(site.store_with(|_| ())), broker.shared());

    let handled = async || site.number("SELECT count(*) FROM effects").await as usize;
    let writer = async {
        let mut connection = site.connect().await;
        for number in 0..WRITTEN {
            let before = handled().await;
            until(async || handled().await >= HANDLED.min(before + 1)).await;
            let mut transaction = connection.begin().await.expect("begin");
            site.store.enqueue(&mut transaction, &[site.message(number)]).await.expect("enqueue");
            transaction.commit().await.expect("commit");
        }
    };
    let is_done = async || {
        let (pending, parked, dead) = site.counts().await;
        assert_eq!((parked, dead), (0, 0), "a busy database is no message's fault");
        pending == 0 && broker.published().len() >= WRITTEN && handled().await >= HANDLED
    };
    let (inbox, relay, ()) =
        join3(inbox.run(until(&is_done)), relay.run(until(&is_done)), writer).await;
    inbox.and(relay).expect("run");
    assert_eq!(broker.published(), ["0", "1", "2", "3"]);
    assert_eq!(handled().await, HANDLED);
}

async fn busy_handlers_leave_the_relay_its_connections(site: &Site<impl Database>) {
    let (lease, rows) = site.line(1).await;
    let store = site.store_with(|options| {
        (options.relay_connections_max, options.handler_connections_max) = (1, 2);
    });
    let busy = join_all([store.begin(LONG), store.begin(LONG)]).await;
    assert!(busy.iter().all(Result::is_ok));
    let one_more = site.clock.timeout(Duration::from_millis(100), store.begin(LONG));
    assert!(one_more.await.is_none(), "the handlers' connections are limited");

    let member = Member { relay: RelayId(site.clock.new_id()), topics: vec![] };
    assert_eq!(store.heartbeat(&member, LONG).await.expect("heartbeat").len(), 1);
    let fence = store.revise_if_leased(&orders(), lease, &[Change::Delivered(rows[0].id())]).await;
    assert_eq!(fence.expect("revise"), Fence::Held);
}

/// The application gives up after 5 s, and would seldom look in the moment between two handlers.
async fn endless_handlers_let_the_application_write(site: &Site<impl Database>) {
    let (handling, mut application) = (tokio::sync::Notify::new(), site.connect().await);
    let handlers = async {
        loop {
            let transaction = site.store.begin(LONG).await.expect("begin");
            handling.notify_waiters();
            site.clock.sleep(Duration::from_secs(1)).await;
            transaction.commit().await.expect("commit");
        }
    };
    let writer = async {
        for number in 0..4 {
            handling.notified().await;
            site.store.enqueue(&mut application, &[site.message(number)]).await.expect("enqueue");
        }
    };
    tokio::select! {
        () = handlers => {}
        () = writer => {}
    }
    assert_eq!(site.counts().await, (4, 0, 0));
}
