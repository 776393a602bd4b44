//! Rows whose time has not come must cost a relay nothing, however many there are.
//!
//! Cost is counted in rows that the server visits. SQLite's is counted among the engine's own
//! tests, which can reach the store's connections.

use libtest_mimic::Trial;
use stormbox::Uuid;
use stormbox::sql::sqlx::{MySql, Postgres};
use stormbox::sql::{Options, SqlStore};
use stormbox::store::{Change, Fence, Lease, RelayId, Store};
use stormbox_servers::{Kind, Server};

use crate::postgres::visited_in;
use crate::site::{Database, ROOMY, Site, orders, trial};

/// Each table gets 50,000.
const VISITED_MAX: i64 = 1000;
const TABLES: [&str; 3] = ["scheduled", "archive", "parked"];

pub fn trials() -> Vec<Trial> {
    let name = "idle_rows::are_not_visited";
    vec![trial(name, on_postgres), trial(name, on_mysql)]
}

/// Adds a row to each table for each `n` of `numbers`, all with the given time.
fn fill(numbers: &str, new_id: &str, time: i64) -> String {
    let message = format!("{new_id}, 'orders', ''");
    format!(
        "INSERT INTO stormbox_scheduled (id, topic, payload, consumers, due_at)
            SELECT {message}, '[\"\"]', {time} + n FROM ({numbers}) numbers;
        INSERT INTO stormbox_archive (id, topic, payload, consumer, sequence, enqueued_at,
                delivered_at, expires_at)
            SELECT {message}, '', n, 0, 0, {time} + n FROM ({numbers}) numbers;
        INSERT INTO stormbox_parked (id, topic, payload, consumer, sequence, enqueued_at, lane, line,
                attempts, crashes, due_at)
            SELECT {message}, '', n, 0, n % 16, concat(n), 1, 0, {time} + n FROM ({numbers}) numbers"
    )
}

/// The script that adds the idle rows, and the one that adds a due row to each table.
fn scripts(new_id: &str) -> [String; 2] {
    let up_to =
        |end| Vec::from_iter((0..end).map(|n| format!("SELECT {n} AS n"))).join(" UNION ALL ");
    let (few, many) = (up_to(20), up_to(50));
    let numbers = format!(
        "SELECT 1 + a.n + 20 * b.n + 1000 * c.n AS n FROM ({few}) a, ({many}) b, ({many}) c"
    );
    [fill(&numbers, new_id, i64::MAX / 2), fill("SELECT 0 AS n", new_id, 1)]
}

/// All that a relay asks of those tables, when each has `due` rows for it.
async fn look<DB: Database>(store: &SqlStore<DB>, due: usize) {
    assert_eq!(store.survey(RelayId(Uuid::nil()), &[None]).await.expect("survey").len(), due);
    assert_eq!(store.promote_due(ROOMY).await.expect("promote").messages, due);
    assert_eq!(store.purge_archive(1000).await.expect("purge"), due);
    let rows = store.read_due(&orders(), 0, ROOMY).await.expect("read");
    assert_eq!(rows.len(), due);
    for row in rows {
        let won =
            store.claim(RelayId(Uuid::nil()), &orders(), &[Lease { lane: 0, epoch: 0 }]).await;
        let (topic, changes) = (orders(), [Change::Delivered(row.id())]);
        let fence = store.revise_if_leased(&topic, won.expect("claim")[0].lease, &changes).await;
        assert_eq!(fence.expect("revise"), Fence::Held);
    }
}

async fn on_postgres(site: &Site<Postgres>) {
    let [idle, due] = scripts("gen_random_uuid()");
    // The plans are made for empty tables, and no later statistics come to the rescue.
    for table in TABLES {
        let table = format!("stormbox_{table}");
        site.run(&format!("ALTER TABLE {table} SET (autovacuum_enabled = off); ANALYZE {table}"))
            .await;
    }
    look(&site.store, 0).await;
    site.run(&idle).await;
    look(&site.store, 0).await;
    site.run(&due).await;
    look(&site.store, 1).await;
    let visited = visited_in(site, &TABLES, 3).await;
    assert!((1..VISITED_MAX).contains(&visited), "{visited} rows were visited");
}

/// The counters are the whole server's, so it starts one like the site's.
async fn on_mysql(site: &Site<MySql>) {
    // Otherwise they would leave out the rows that InnoDB rejects by itself.
    let settings = vec![("optimizer_switch".into(), "index_condition_pushdown=off".into())];
    let kind = if site.is_mariadb().await { Kind::MariaDb } else { Kind::MySql };
    let options = stormbox_servers::Options { settings, ..<_>::default() };
    let server = Server::start(kind, &options).await.expect("start");
    let store = SqlStore::<MySql>::open(&server.url(), &Options::default()).expect("open");
    store.migrate().await.expect("migrate");
    let visited = async || -> i64 {
        let counters = server.sql("SHOW GLOBAL STATUS LIKE 'Handler_read%'").await.expect("status");
        counters.split_whitespace().filter_map(|word| word.parse::<i64>().ok()).sum()
    };

    look(&store, 0).await;
    let [idle, due] = scripts("UUID()");
    let analyze = "ANALYZE TABLE stormbox_parked, stormbox_scheduled, stormbox_archive";
    for (script, due) in [(&*idle, 0), (analyze, 0), (&*due, 1)] {
        server.sql(script).await.expect("fill");
        let (first, before) = (visited().await, visited().await);
        look(&store, due).await;
        // Less what it costs to read the counters.
        let visited = visited().await - before - (before - first);
        assert!((1..VISITED_MAX).contains(&visited), "{visited} rows were visited: {script:.60}");
    }
}
