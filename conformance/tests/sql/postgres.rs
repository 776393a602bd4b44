//! What only PostgreSQL has: COPY, cached plans, and deleted rows that an old snapshot keeps.
//!
//! Cost is counted in rows that the server visits, which is the same on any machine.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Either, select};
use libtest_mimic::Trial;
use stormbox::sql::sqlx::{self, Connection, PgConnection, Postgres};
use stormbox::store::{
    Confirmed, Fence, Lease, Limit, RelayId, Row, Store, StoreErrorKind, Transactional,
};
use stormbox::{Failure, FailureKind};

use crate::site::{Database, ROOMY, Site, delivery, orders, payloads, until};

type DB = Postgres;

const BACKLOG: i64 = 50_000;

pub fn trials() -> Vec<Trial> {
    trials![
        copy_keeps_the_written_order,
        plans_made_on_an_empty_table_suit_a_full_one,
        old_snapshot_does_not_slow_a_poll_or_a_read,
        row_that_commits_late_is_found_below_the_deleted_ones,
        sequences_that_start_again_are_found,
        sequence_that_is_set_back_is_noticed,
        tables_without_their_function_are_refused,
        row_put_back_with_its_old_sequence_is_found_after_a_vacuum,
        handlers_connection_keeps_no_setting,
        statement_that_can_never_succeed_spends_an_attempt,
        abandoned_poll_or_read_ends_on_the_server,
    ]
}

async fn copy_keeps_the_written_order(site: &Site<DB>) {
    let numbers: Vec<_> = (0..3000).rev().map(|number| number.to_string()).collect();
    let lines =
        numbers.iter().map(|number| format!("orders\tkey {}\t\\N\t{number}\n", number.len()));
    let mut connection = site.connect().await;
    let copy = connection
        .copy_in_raw("COPY stormbox_outbox (topic, message_key, kind, payload) FROM STDIN");
    let mut copy = copy.await.expect("copy");
    copy.send(lines.collect::<String>().as_bytes()).await.expect("send");
    copy.finish().await.expect("finish");
    assert_eq!(payloads(&site.pending().await), numbers);
}

/// Adds to the lane of the key `a`, with no vacuum to change the counts.
async fn add_backlog(site: &Site<DB>) {
    site.run(&format!(
        "INSERT INTO stormbox_outbox (topic, message_key, payload)
        SELECT 'orders', 'a', 'backlog' FROM generate_series(1, {BACKLOG})"
    ))
    .await;
}

/// Polls, reads and removes once, as a relay would, and returns what it read.
async fn relay_once(site: &Site<DB>, lease: Lease, rows: usize) -> Vec<Row> {
    let (store, topic) = (&site.store, orders());
    store.survey(RelayId(site.clock.new_id()), &[None]).await.expect("survey");
    let limit = Limit { rows, ..ROOMY };
    store.read_pending(&topic, &[lease.lane, lease.lane ^ 1], &[], limit).await.expect("read");
    let rows = store.read_pending(&topic, &[lease.lane], &[], limit).await.expect("read");
    let confirmed = [Confirmed { lease, rows: rows.iter().map(Row::id).collect() }];
    assert_eq!(store.remove_if_leased(&topic, &confirmed).await.expect("remove"), [Fence::Held]);
    rows
}

async fn visited(site: &Site<DB>, deleted: i64) -> i64 {
    visited_in(site, &["outbox"], deleted).await
}

/// How many rows of these tables the server has visited. A connection reports its share as it ends,
/// so the count is complete once it includes all `deleted` rows.
pub async fn visited_in(site: &Site<DB>, tables: &[&str], deleted: i64) -> i64 {
    site.store.close().await;
    let among =
        format!("WHERE relid = ANY('{{stormbox_{}}}'::regclass[])", tables.join(", stormbox_"));
    let tables = |column| format!("SELECT sum({column})::bigint FROM pg_stat_user_tables {among}");
    until(async || site.number(&tables("n_tup_del")).await == deleted).await;
    let indexes = format!("SELECT sum(idx_tup_read)::bigint FROM pg_stat_user_indexes {among}");
    site.number(&tables("seq_tup_read")).await + site.number(&indexes).await
}

async fn plans_made_on_an_empty_table_suit_a_full_one(site: &Site<DB>) {
    // No later statistics come to the rescue.
    site.run("ALTER TABLE stormbox_outbox SET (autovacuum_enabled = off)").await;
    let (lease, _) = site.line(10).await;
    site.run("ANALYZE stormbox_outbox").await;
    for _ in 0..10 {
        assert_eq!(relay_once(site, lease, 1).await.len(), 1);
    }
    add_backlog(site).await;
    assert_eq!(relay_once(site, lease, 100).await.len(), 100);
    let visited = visited(site, 110).await;
    assert!((300..1000).contains(&visited), "{visited} rows were visited");
}

/// A lane with many deleted rows, which an old snapshot keeps.
struct Graveyard<'s> {
    site: &'s Site<DB>,
    lease: Lease,
    deleted: i64,
    _snapshot: PgConnection,
}

impl<'s> Graveyard<'s> {
    async fn new(site: &'s Site<DB>) -> Self {
        site.run("ALTER TABLE stormbox_outbox SET (autovacuum_enabled = off)").await;
        let mut _snapshot = site.connect().await;
        let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1";
        DB::script(&mut _snapshot, begin.into()).await.expect("snapshot");
        let (lease, _) = site.line(1).await;
        add_backlog(site).await;
        let mut graveyard = Self { site, lease, deleted: 0, _snapshot };
        while !graveyard.relay(10_000).await.is_empty() {}
        graveyard
    }

    async fn relay(&mut self, rows: usize) -> String {
        let rows = relay_once(self.site, self.lease, rows).await;
        self.deleted += rows.len() as i64;
        payloads(&rows).join(" ")
    }

    /// Adds a message, checks what a relay then reads, and returns how many rows that visited.
    async fn cost_of_one(&mut self, expected: &str) -> i64 {
        let before = visited(self.site, self.deleted).await;
        self.site.enqueue(&[self.site.message("one")]).await;
        assert_eq!(self.relay(100).await, expected);
        visited(self.site, self.deleted).await - before
    }

    /// The store learns where the lane starts from a few polls.
    async fn becomes_cheap(&mut self) {
        for _ in 0..4 {
            self.cost_of_one("one").await;
        }
        let cost = self.cost_of_one("one").await;
        assert!(cost < 100, "{cost} rows were visited");
    }
}

async fn old_snapshot_does_not_slow_a_poll_or_a_read(site: &Site<DB>) {
    let mut graveyard = Graveyard::new(site).await;
    graveyard.becomes_cheap().await;

    // The search for other topics passes the deleted rows on either side.
    let others = ["", "a", "order", "orders\u{1}", "orders2", "\u{10ffff}"];
    for topic in others {
        let insert = "INSERT INTO stormbox_outbox (topic, payload) VALUES";
        site.run(&format!("{insert} ('{topic}', '')")).await;
    }
    for _ in 0..3 {
        let seen = site.store.survey(RelayId(site.clock.new_id()), &[None]).await.expect("survey");
        assert_eq!(Vec::from_iter(seen.iter().map(|seen| &*seen.topic.name)), others);
    }
}

async fn row_that_commits_late_is_found_below_the_deleted_ones(site: &Site<DB>) {
    // It draws its sequence, and then waits before it has a transaction id.
    let (mut late, mut gate) = (site.connect().await, site.connect().await);
    let gate_key = site.number("SELECT 'stormbox_outbox'::regclass::bigint").await;
    DB::script(&mut gate, format!("SELECT pg_advisory_lock({gate_key})")).await.expect("lock");
    site.run(&format!(
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN PERFORM pg_advisory_xact_lock({gate_key}); RETURN NEW; END';
        CREATE TRIGGER stall BEFORE INSERT ON stormbox_outbox FOR EACH ROW
            WHEN (NEW.payload = 'late') EXECUTE FUNCTION stall();
        ALTER TABLE stormbox_outbox SET (autovacuum_enabled = off)"
    ))
    .await;
    let message = [site.message("late")];
    let enqueue = async { site.store.enqueue(&mut late, &message).await.expect("enqueue") };
    let meanwhile = async {
        let waiters =
            format!("SELECT count(*) FROM pg_locks WHERE objid = {gate_key} AND NOT granted");
        until(async || site.number(&waiters).await == 1).await;
        let mut graveyard = Graveyard::new(site).await;
        for _ in 0..5 {
            graveyard.cost_of_one("one").await;
        }
        gate.close().await.expect("close");
        graveyard
    };
    let ((), mut graveyard) = tokio::join!(enqueue, meanwhile);
    graveyard.cost_of_one("late one").await;
    graveyard.becomes_cheap().await;
}

async fn sequences_that_start_again_are_found(site: &Site<DB>) {
    let mut graveyard = Graveyard::new(site).await;
    graveyard.becomes_cheap().await;
    site.run("TRUNCATE stormbox_outbox RESTART IDENTITY").await;
    site.enqueue(&[site.message("first")]).await;
    assert_eq!(payloads(&site.pending().await), ["first"], "with no poll before the read");
    assert_eq!(
        site.store.survey(RelayId(site.clock.new_id()), &[None]).await.expect("poll").len(),
        1
    );
}

async fn sequence_that_is_set_back_is_noticed(site: &Site<DB>) {
    let mut graveyard = Graveyard::new(site).await;
    graveyard.becomes_cheap().await;
    site.run("ALTER TABLE stormbox_outbox ALTER sequence RESTART").await;
    graveyard.cost_of_one("one").await;
}

async fn tables_without_their_function_are_refused(site: &Site<DB>) {
    site.run("DROP FUNCTION stormbox_outbox_complete").await;
    assert_eq!(site.store.verify().await.expect_err("verify").kind(), StoreErrorKind::Schema);
}

async fn row_put_back_with_its_old_sequence_is_found_after_a_vacuum(site: &Site<DB>) {
    let mut graveyard = Graveyard::new(site).await;
    graveyard.becomes_cheap().await;
    site.run(
        "INSERT INTO stormbox_outbox (sequence, topic, message_key, payload)
        OVERRIDING SYSTEM VALUE VALUES (7, 'orders', 'a', 'restored')",
    )
    .await;
    drop(graveyard._snapshot);
    // Other tests' snapshots may keep the rows a little longer.
    until(async || {
        site.run("VACUUM stormbox_outbox").await;
        payloads(&relay_once(site, graveyard.lease, 100).await) == ["restored"]
    })
    .await;
}

/// A pooler in transaction mode would lose it, or pass it on to a stranger.
async fn handlers_connection_keeps_no_setting(site: &Site<DB>) {
    let (lease, rows) = site.line(1).await;
    let transaction = site.store.begin(crate::site::LONG).await.expect("begin");
    let _ =
        transaction.commit_if_leased(&orders(), lease, &delivery(&rows[0])).await.expect("commit");
    let mut transaction = site.store.begin(crate::site::LONG).await.expect("begin");
    DB::script(transaction.connection(), "COMMIT".into()).await.expect("commit");
    // PgBouncer sets these itself, and follows them from session to session.
    let settings = "SELECT count(*) FROM pg_settings WHERE source = 'session'
        AND name NOT IN ('application_name', 'client_encoding', 'DateStyle', 'TimeZone')";
    assert_eq!(DB::number(transaction.connection(), settings.into()).await.expect("count"), 0);
}

async fn statement_that_can_never_succeed_spends_an_attempt(site: &Site<DB>) {
    let too_many = (0..70_000).fold(sqlx::query("SELECT 1"), |query, number| query.bind(number));
    let too_many = too_many.execute(&mut site.connect().await).await.map(drop);
    let too_few = sqlx::query("SELECT $1::int").execute(&mut site.connect().await).await.map(drop);
    let spill = "SET LOCAL temp_file_limit = 0; SET LOCAL work_mem = 64;
        SELECT count(*) FROM generate_series(1, 100000)";
    for (outcome, cause) in [
        (too_many, "too many arguments"),
        (too_few, "bind message supplies 0 parameters"),
        (site.try_run(spill).await, "temp_file_limit"),
    ] {
        let failure = Failure::from(outcome.expect_err(cause));
        assert!(
            failure.kind == FailureKind::Retry && failure.reason.contains(cause),
            "{failure:?}"
        );
    }
}

async fn abandoned_poll_or_read_ends_on_the_server(site: &Site<DB>) {
    /// Half of the statement's own time limit.
    const PATIENCE: Duration = Duration::from_secs(30);
    site.enqueue(&[site.message("one")]).await;
    site.run(
        "ALTER TABLE stormbox_outbox RENAME TO slow;
        CREATE VIEW stormbox_outbox AS SELECT * FROM slow WHERE (SELECT pg_sleep(3600)::text) = ''",
    )
    .await;
    let sleepers = "SELECT count(DISTINCT pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE relation = 'slow'::regclass AND wait_event = 'PgSleep'";
    let running = |count| until(async move || site.number(sleepers).await == count);
    let poll = site.store.survey(RelayId(site.clock.new_id()), &[None]).map(drop).boxed_local();
    for call in [poll, site.pending().map(drop).boxed_local()] {
        let is_running = matches!(select(call, running(1).boxed_local()).await, Either::Right(_));
        assert!(is_running, "the call ended by itself");
        site.clock.timeout(PATIENCE, running(0)).await.expect("the statement ran on");
    }
}
