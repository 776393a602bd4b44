//! Listeners, ids and timers in a transaction that the application has opened itself.

use std::time::Duration;

use libtest_mimic::Trial;
use stormbox::sql::SqlStore;
use stormbox::sql::sqlx::{AssertSqlSafe, Connection, Transaction};
use stormbox::store::{Store, StoreErrorKind, Transactional};
use stormbox::{Error, Outbox, SeenIds, To};

use crate::handlers::CREATE_EFFECTS;
use crate::site::{Database, Family, LONG, ROOMY, Site, billing, payloads, starts, timer};

pub fn trials<DB: Database>() -> Vec<Trial> {
    let mut all = trials![
        id_is_not_recorded_outside_a_transaction,
        repeat_leaves_the_transaction_usable_at_any_isolation_level,
        savepoint_undoes_ids_and_timers,
    ];
    if DB::CAPABILITIES.concurrent_writers {
        all.extend(trials![
            old_snapshot_never_finds_a_known_id_new,
            old_snapshot_never_cancels_a_promoted_message,
            uncommitted_id_is_not_taken_for_known,
            only_mysql_locks_the_gap_of_a_miss_and_not_at_read_committed,
        ]);
    }
    all
}

async fn begin<'c, DB: Database>(on: &'c mut DB::Connection, start: &str) -> Transaction<'c, DB> {
    on.begin_with(AssertSqlSafe(start.to_owned())).await.expect(start)
}

/// A transaction at `level` that has taken its snapshot.
async fn begin_and_read<'c, DB: Database>(
    on: &'c mut DB::Connection,
    level: &str,
) -> Transaction<'c, DB> {
    let start = starts::<DB>().into_iter().find(|start| start.contains(level)).expect(level);
    let mut transaction = begin::<DB>(on, &start).await;
    DB::number(&mut transaction, "SELECT count(*) FROM stormbox_lanes".into()).await.expect("read");
    transaction
}

async fn id_is_not_recorded_outside_a_transaction<DB: Database>(site: &Site<DB>) {
    let outbox = Outbox::<SqlStore<DB>>::new(site.store.clone());
    let outbox = outbox.with_topic_route("orders", &[To::Broker, To::Listener("billing")]).unwrap();
    let seen = SeenIds::<SqlStore<DB>>::new(site.store.clone(), "billing").unwrap();
    let mut connection = site.connect().await;
    // Before any transaction, and after each way in which one ends.
    for step in 0..4 {
        for outcome in [
            seen.first_time(&mut connection, "7").await.map(drop),
            outbox.enqueue(&mut connection, site.message("")).await.map(drop),
        ] {
            let Err(Error::Store(error)) = outcome else { panic!("{outcome:?} at step {step}") };
            assert_eq!(error.kind(), StoreErrorKind::Refused);
            assert!(error.to_string().contains("in a transaction"), "{error}");
        }
        let transaction = connection.begin().await.expect("begin");
        match step {
            0 => transaction.commit().await.expect("commit"),
            1 => transaction.rollback().await.expect("rollback"),
            _ => drop(transaction),
        }
    }
    assert_eq!(site.number("SELECT count(*) FROM stormbox_inbox").await, 0);
    assert_eq!(site.counts().await, (0, 0, 0));
}

async fn repeat_leaves_the_transaction_usable_at_any_isolation_level<DB: Database>(
    site: &Site<DB>,
) {
    site.run(CREATE_EFFECTS).await;
    let (store, mut connection) = (&site.store, site.connect().await);
    let mut committed = 0;
    for start in starts::<DB>() {
        let [before, known, after, local, kept, cancelled] =
            ["", "known", "", "local", "kept", ""].map(|label| site.message(label));
        site.record(&[known.id]).await;
        site.schedule(&timer(cancelled.clone(), Duration::ZERO)).await;
        // The second time finds everything as the first did.
        for commits in [false, true] {
            let mut transaction = begin::<DB>(&mut connection, &start).await;
            let on = &mut *transaction;
            DB::script(on, "INSERT INTO effects VALUES (1)".into()).await.expect("insert");
            assert_eq!(store.record_ids(on, "billing", &[known.id]).await.unwrap(), [false]);
            let answers = store.record_ids(on, "billing", &[before.id, known.id, after.id]).await;
            assert_eq!(answers.expect(&start), [true, false, true], "{start}");
            store.enqueue_local(on, &[("billing", &known), ("billing", &local)]).await.unwrap();
            store.schedule(on, &timer(kept.clone(), Duration::ZERO)).await.expect(&start);
            assert!(store.cancel(on, cancelled.id).await.expect(&start));
            assert!(!store.cancel(on, known.id).await.expect(&start));
            DB::script(on, "INSERT INTO effects VALUES (1)".into()).await.expect("insert");
            if commits { transaction.commit().await } else { transaction.rollback().await }
                .unwrap();
        }
        committed += 1;
        store.promote_due(ROOMY).await.expect("promote");
        assert_eq!(payloads(&site.pending().await), vec!["kept"; committed]);
        assert_eq!(payloads(&site.pending_in(&billing()).await), vec!["local"; committed]);
        assert_eq!(site.number("SELECT count(*) FROM effects").await, 2 * committed as i64);
    }
}

async fn savepoint_undoes_ids_and_timers<DB: Database>(site: &Site<DB>) {
    let (store, mut connection, message) = (&site.store, site.connect().await, site.message("a"));
    let mut transaction = connection.begin().await.expect("begin");
    for keeps in [false, true] {
        let mut savepoint = transaction.begin().await.expect("savepoint");
        store.enqueue_local(&mut savepoint, &[("billing", &message)]).await.expect("enqueue");
        store.schedule(&mut savepoint, &timer(message.clone(), LONG)).await.expect("schedule");
        if keeps { savepoint.commit().await } else { savepoint.rollback().await }.unwrap();
    }
    let mut savepoint = transaction.begin().await.expect("savepoint");
    let twin = store.schedule(&mut savepoint, &timer(message, LONG)).await;
    assert_eq!(twin.expect_err("the same id").kind(), StoreErrorKind::Refused);
    savepoint.rollback().await.expect("rollback");
    transaction.commit().await.expect("commit");
    assert_eq!(site.counts().await, (1, 1, 0));
}

/// What a transaction hears of a row that has changed since its snapshot: the truth, or that it
/// must start again. MariaDB's answer depends on its version.
fn assert_current<DB: Database, T: PartialEq + std::fmt::Debug>(
    level: &str,
    heard: Result<T, stormbox::store::StoreError>,
    truth: T,
) {
    let has_snapshot = !level.starts_with("READ");
    match heard {
        Ok(heard) => assert_eq!(heard, truth, "at {level}"),
        Err(error) => assert!(
            has_snapshot && error.kind() == StoreErrorKind::Conflict,
            "{error} at {level} on {}",
            DB::NAME
        ),
    }
}

async fn old_snapshot_never_finds_a_known_id_new<DB: Database>(site: &Site<DB>) {
    let mut connection = site.connect().await;
    for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        let ids: Vec<_> = (0..40).map(|_| site.clock.new_id()).collect();
        site.record(&ids[30..31]).await;
        let mut transaction = begin_and_read::<DB>(&mut connection, level).await;
        site.record(&[ids[3], ids[20]]).await;
        let heard = site.store.record_ids(&mut transaction, "billing", &ids).await;
        let truth = (0..40).map(|place| ![3, 20, 30].contains(&place)).collect();
        assert_current::<DB, _>(level, heard, truth);
        transaction.rollback().await.expect("rollback");
    }
}

async fn old_snapshot_never_cancels_a_promoted_message<DB: Database>(site: &Site<DB>) {
    let mut connection = site.connect().await;
    for level in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
        let message = site.message("");
        site.schedule(&timer(message.clone(), Duration::ZERO)).await;
        let mut transaction = begin_and_read::<DB>(&mut connection, level).await;
        assert_eq!(site.store.promote_due(ROOMY).await.expect("promote").messages, 1);
        assert_current::<DB, _>(
            level,
            site.store.cancel(&mut transaction, message.id).await,
            false,
        );
        transaction.rollback().await.expect("rollback");
    }
}

async fn uncommitted_id_is_not_taken_for_known<DB: Database>(site: &Site<DB>) {
    let ids = [0, 1, 2].map(|_| site.clock.new_id());
    site.record(&ids[..1]).await;
    let mut rival = site.store.begin(LONG).await.expect("begin");
    site.store.record_ids(rival.connection(), "billing", &ids[1..2]).await.expect("record");
    let mut connection = site.connect().await;
    let mut transaction = begin_and_read::<DB>(&mut connection, "READ UNCOMMITTED").await;
    let mut heard = site.store.record_ids(&mut transaction, "billing", &ids);
    assert!(site.clock.timeout(Duration::from_millis(300), &mut heard).await.is_none());
    rival.rollback().await.expect("rollback");
    assert_eq!(heard.await.expect("record"), [false, true, true]);
}

/// The limits that the manual states.
async fn only_mysql_locks_the_gap_of_a_miss_and_not_at_read_committed<DB: Database>(
    site: &Site<DB>,
) {
    let (store, mut connection, mut other) =
        (&site.store, site.connect().await, site.connect().await);
    let impatient = match DB::FAMILY {
        Family::Postgres => "SET lock_timeout = '1s'",
        _ => "SET innodb_lock_wait_timeout = 1",
    };
    DB::script(&mut other, impatient.into()).await.expect("set");
    for level in ["READ COMMITTED", "REPEATABLE READ"] {
        let [repeat, first, undone, known, last, missing] = [(); 6].map(|()| site.clock.new_id());
        site.record(&[repeat, known]).await;
        let mut transaction = begin_and_read::<DB>(&mut connection, level).await;
        let mut blocks = async |id: Option<_>| {
            let mut other = begin_and_read::<DB>(&mut other, "READ COMMITTED").await;
            let outcome = match id {
                Some(id) => store.record_ids(&mut other, "billing", &[id]).await.map(drop),
                None => store.schedule(&mut other, &timer(site.message(""), LONG)).await,
            };
            other.rollback().await.expect("rollback");
            outcome.map_err(|error| assert_eq!(error.kind(), StoreErrorKind::Conflict)).is_err()
        };
        let locks_gaps = DB::FAMILY == Family::MySql && level == "REPEATABLE READ";

        store.record_ids(&mut transaction, "billing", &[repeat, last]).await.expect("record");
        assert!(!blocks(Some(site.clock.new_id())).await, "an older repeat at {level}");
        store.record_ids(&mut transaction, "billing", &[first, known]).await.expect("record");
        let locks_undone_rows = locks_gaps && !site.is_mariadb().await;
        assert_eq!(blocks(Some(undone)).await, locks_undone_rows, "a later repeat at {level}");
        assert!(!store.cancel(&mut transaction, missing).await.expect("cancel"));
        assert_eq!(blocks(None).await, locks_gaps, "a cancel at {level}");
        transaction.rollback().await.expect("rollback");
    }
}
