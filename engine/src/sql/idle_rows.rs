//! Tests that SQLite does no more work for a relay when many rows wait for their time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use uuid::Uuid;

use super::dialect::Purpose;
use super::statement::sql;
use super::{Options, SqliteStore};
use crate::store::{Limit, RelayId, Store, Topic};

/// Adds the rows from `first` to `last` to each table, all with about the given time.
async fn fill(store: &SqliteStore, first: u32, last: u32, time: i64) {
    let numbers = format!(
        "WITH RECURSIVE numbers (n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM numbers LIMIT {})
        SELECT printf('00000000-0000-0000-0000-%012d', n), 'orders', x'', {time} + n,",
        last - first + 1
    );
    let script = "INSERT INTO {scheduled} (id, topic, payload, due_at, consumers)
            {numbers} '[]' FROM numbers;
        INSERT INTO {archive} (id, topic, payload, expires_at, consumer, sequence, enqueued_at,
            delivered_at) {numbers} '', n, 0, 0 FROM numbers;
        INSERT INTO {parked} (id, topic, payload, due_at, consumer, sequence, enqueued_at, lane, line,
            attempts, crashes) {numbers} '', n, 0, n % 16, n, 1, 0 FROM numbers";
    let mut session = store.session(Purpose::Write).await.unwrap();
    session.run(sql(script).piece("numbers", numbers)).await.unwrap();
    session.commit().await.unwrap();
}

#[tokio::test]
async fn idle_rows_are_not_visited() {
    const IDLE_ROWS: u32 = 50_000;
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/test.db", folder.path().display());
    let options = Options { relay_connections_max: 1, ..Options::default() };
    let store = SqliteStore::open(&url, &options).unwrap();
    store.migrate().await.unwrap();
    fill(&store, 1, IDLE_ROWS, i64::MAX / 2).await;

    // Each row that a statement visits takes at least one step of SQLite's machine.
    let steps = Arc::new(AtomicU64::new(0));
    let (mut session, counter) = (store.session(Purpose::Read).await.unwrap(), steps.clone());
    session.link.connection.lock_handle().await.unwrap().set_progress_handler(1, move || {
        counter.fetch_add(1, Ordering::Relaxed);
        true
    });
    session.hand_back();

    let limit = Limit { rows: 1000, bytes: 1 << 20 };
    for due in [0, 1] {
        if due == 1 {
            fill(&store, 0, 0, 1).await;
        }
        steps.store(0, Ordering::Relaxed);
        assert_eq!(store.survey(RelayId(Uuid::nil()), &[None]).await.unwrap().len(), due);
        assert_eq!(store.promote_due(limit).await.unwrap().messages, due);
        assert_eq!(store.purge_archive(limit.rows).await.unwrap(), due);
        assert_eq!(store.read_due(&Topic::outgoing("orders"), 0, limit).await.unwrap().len(), due);
        let steps = steps.load(Ordering::Relaxed);
        assert!((1..u64::from(IDLE_ROWS) / 20).contains(&steps), "it took {steps} steps");
    }
}
