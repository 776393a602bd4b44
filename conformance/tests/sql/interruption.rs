//! Calls that are dropped or frozen at each of their await points.

use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::{LocalBoxFuture, join};
use futures_util::{FutureExt, TryFutureExt};
use libtest_mimic::Trial;
use stormbox::Envelope;
use stormbox::sql::SqlStore;
use stormbox::store::{
    Arrival, Change, Confirmed, DeadLetters, Fence, Lease, Limit, Member, RelayId, Row, Selection,
    Store, StoreError, Topic, Transactional, Tries, Verdict,
};

use crate::site::{Database, Family, LONG, ROOMY, Site, delivery, orders, timer};

pub fn trials<DB: Database>() -> Vec<Trial> {
    let mut all = trials![dropped_call_leaves_no_transaction_open];
    if DB::CAPABILITIES.ends_idle_transactions {
        all.extend(trials![
            frozen_write_delays_a_takeover_by_less_than_the_lease,
            frozen_claim_blocks_no_producer_and_no_other_lane,
        ]);
    }
    all
}

/// Polls `future` until it has had to wait `waits` times. Returns its output if it ends first.
async fn run_up_to<F: Future + Unpin>(mut waits: usize, future: &mut F) -> Option<F::Output> {
    std::future::poll_fn(|context| match Pin::new(&mut *future).poll(context) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending if waits <= 1 => Poll::Ready(None),
        Poll::Pending => {
            waits -= 1;
            Poll::Pending
        }
    })
    .await
}

fn park(row: &Row) -> Change {
    let (tries, reason) = (Tries::default(), "it failed".into());
    Change::Retry { row: row.id(), tries, delay: Duration::ZERO, reason }
}

fn archive(row: &Row) -> Change {
    Change::Archived { row: row.id(), position: None, retention: Duration::ZERO }
}

async fn dropped_call_leaves_no_transaction_open<DB: Database>(site: &Site<DB>) {
    let store = &site.store_with(|options| {
        (options.relay_connections_max, options.handler_connections_max) = (1, 1);
    });
    let (lease, rows) = site.line(1000).await;
    let (mut rows, mut written) = (rows.iter(), 0);
    let mut outside = site.connect().await;
    for _ in 0..50 {
        site.schedule(&timer(site.message(""), Duration::ZERO)).await;
    }
    for operation in 0.. {
        for waits in 1.. {
            let row = rows.next().expect("a row for each try");
            let Some(mut call) = call(site, store, operation, lease, row) else { return };
            let outcome = run_up_to(waits, &mut call).await;
            drop(call);

            // Through each pool, and then seen from outside.
            let witness = Envelope { topic: "witness".into(), ..site.message("") };
            let mut transaction = store.begin(LONG).await.expect("begin");
            store.enqueue(transaction.connection(), std::slice::from_ref(&witness)).await.unwrap();
            transaction.commit().await.expect("commit");
            let arrival = [Arrival { message: witness, defect: None }];
            store.admit(&Topic::local("billing", "witness"), &arrival).await.expect("admit");
            written += 2;
            let count = "SELECT count(*) FROM stormbox_outbox WHERE topic = 'witness'";
            let seen = DB::number(&mut outside, count.into()).await.expect("count");
            assert_eq!(seen, written, "operation {operation}, dropped at wait {waits}");
            // It would wait for any lock that was left behind.
            let touch = "UPDATE stormbox_lanes SET epoch = epoch + 0;
                UPDATE stormbox_relays SET expires_at = expires_at + 0;
                UPDATE stormbox_scheduled SET due_at = due_at + 0;
                UPDATE stormbox_archive SET expires_at = expires_at + 0;
                UPDATE stormbox_horizons SET purged_up_to = 0";
            DB::script(&mut outside, touch.into()).await.expect("touch");
            if let Some(outcome) = outcome {
                outcome.expect("a call that was left to finish");
                break;
            }
        }
    }
}

/// Each of the store's operations by number, and then `None`.
fn call<'a, DB: Database>(
    site: &'a Site<DB>,
    store: &'a SqlStore<DB>,
    operation: usize,
    lease: Lease,
    row: &'a Row,
) -> Option<LocalBoxFuture<'a, Result<(), StoreError>>> {
    let relay = RelayId(site.clock.new_id());
    let spare = Lease { lane: lease.lane ^ 1, epoch: 0 };
    macro_rules! numbered {
        ($($call:expr),* $(,)?) => {
            [$(async move { $call.map_ok(drop).await }.boxed_local()),*].into_iter().nth(operation)
        };
    }
    numbered![
        store.verify(),
        store.heartbeat(&Member { relay, topics: vec![] }, LONG),
        store.survey(relay, &[None]),
        store.claim(relay, &Topic::outgoing(relay.0.to_string()), &[spare]),
        store.release(&orders(), &[Lease { epoch: 7, ..lease }]),
        store.leave(relay),
        store.read_pending(&orders(), &[lease.lane], &[], Limit { rows: 2, ..ROOMY }),
        store.remove_if_leased(&orders(), &[Confirmed { lease, rows: vec![row.id()] }]),
        store.revise_if_leased(&orders(), lease, &[park(row)]),
        store.read_due(&orders(), lease.lane, ROOMY),
        store.admit(
            &Topic::local("c", "orders"),
            &[Arrival { message: site.message(""), defect: None }]
        ),
        store.backlog(&orders(), 5),
        store.purge_ids("c", Duration::ZERO, 1),
        store.promote_due(Limit { rows: 1, ..ROOMY }),
        store.revise_if_leased(&orders(), lease, &[archive(row)]),
        store.purge_archive(1),
        store.archived(row.message.id),
        store.counts(),
        store.list(&Selection::All, 0, 5),
        store.decide(&Selection::All, Verdict::Replay),
        async {
            let mut transaction = store.begin(LONG).await?;
            store.enqueue(transaction.connection(), &[site.message("effect")]).await?;
            transaction.commit_if_leased(&orders(), lease, &delivery(row)).await
        },
        async { store.begin(LONG).await?.rollback().await },
    ]
}

enum Write {
    Remove,
    Revise,
    Handler,
}

async fn frozen_write_delays_a_takeover_by_less_than_the_lease<DB: Database>(site: &Site<DB>) {
    const WAITS_MAX: usize = 6;
    let (mut lease, _) = site.line(1).await;
    let (frozen, topic, lease_time) = (site.store_with(|_| ()), orders(), Duration::from_secs(3));
    let member = Member { relay: RelayId(site.clock.new_id()), topics: vec![] };
    frozen.heartbeat(&member, lease_time).await.expect("heartbeat");
    for kind in [Write::Remove, Write::Revise, Write::Handler] {
        let write = async |lease, row: &Row| match kind {
            Write::Revise => {
                let changes = [Change::Delivered(row.id())];
                Ok(frozen.revise_if_leased(&topic, lease, &changes).await? == Fence::Held)
            }
            Write::Handler => {
                let rows = delivery(row);
                let completion = frozen.begin(LONG).await?.commit_if_leased(&topic, lease, &rows);
                Ok(completion.await? == stormbox::store::Completion::Committed)
            }
            Write::Remove => {
                let confirmed = [Confirmed { lease, rows: vec![row.id()] }];
                Ok::<_, StoreError>(
                    frozen.remove_if_leased(&topic, &confirmed).await? == [Fence::Held],
                )
            }
        };
        let mut was_ended_by_the_server = false;
        // The other two lock and commit in one request there, which ends without its caller.
        let may_hold_no_lock = DB::FAMILY == Family::Postgres && !matches!(kind, Write::Revise);
        // A quick reply makes no wait, so one pass may miss the moment when it holds the lane.
        for (tries, waits) in (1..=WAITS_MAX).cycle().enumerate() {
            if tries >= WAITS_MAX && (was_ended_by_the_server || may_hold_no_lock) {
                break;
            }
            site.enqueue(&[site.message(""), site.message("")]).await;
            let rows = site.pending().await;
            // So that the waits are for statements, and not for a connection.
            assert!(write(lease, &rows[0]).await.expect("a write"));
            let mut write = write(lease, &rows[1]).boxed_local();
            if run_up_to(waits, &mut write).await.is_some() {
                continue;
            }
            let start = site.clock.now();
            lease = loop {
                if let Some(next) = site.claim(lease).await {
                    break next;
                }
                assert!(site.clock.now() - start < lease_time, "frozen at wait {waits}");
                site.clock.sleep(Duration::from_millis(20)).await;
            };
            let at_takeover = site.pending().await;
            was_ended_by_the_server |= write.await.is_err();
            assert_eq!(site.pending().await, at_takeover, "it wrote after the takeover");
        }
    }
}

async fn frozen_claim_blocks_no_producer_and_no_other_lane<DB: Database>(site: &Site<DB>) {
    let (mut producer, frozen) = (site.connect().await, site.store_with(|_| ()));
    // It fails where it would have to wait.
    let impatient = match DB::FAMILY {
        Family::Postgres => "SET lock_timeout = '1s'; BEGIN ISOLATION LEVEL REPEATABLE READ",
        _ => {
            "SET innodb_lock_wait_timeout = 1;
            SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; BEGIN"
        }
    };
    for backlog in [1, 5000] {
        site.enqueue(&vec![site.message(""); backlog]).await;
        for waits in 1.. {
            let topic = Topic::outgoing(format!("orders {backlog} {waits}"));
            let message = Envelope { topic: topic.name.clone(), ..site.message("") };
            site.enqueue(std::slice::from_ref(&message)).await;
            let all: Vec<_> = (0..stormbox::store::LANES).collect();
            let row = frozen.read_pending(&topic, &all, &[], ROOMY).await.expect("read").remove(0);
            let (new, relay) = (Lease { lane: row.lane, epoch: 0 }, RelayId(site.clock.new_id()));
            let mut work = Box::pin(async {
                let lease = frozen.claim(relay, &topic, &[new]).await?[0].lease;
                frozen.revise_if_leased(&topic, lease, &[park(&row)]).await
            });
            if run_up_to(waits, &mut work).await.is_some() {
                break;
            }

            let produce = async {
                DB::script(&mut producer, impatient.into()).await.expect("begin");
                site.store.enqueue(&mut producer, &[message]).await.expect("enqueue");
                DB::script(&mut producer, "COMMIT".into()).await.expect("commit");
            };
            let others: Vec<_> = all
                .iter()
                .map(|&lane| Lease { lane, ..new })
                .filter(|&other| other != new)
                .collect();
            let ((), won) = join(produce, site.store.claim(relay, &topic, &others)).await;
            assert_eq!(won.expect("claim").len(), others.len());
            // Had they waited for it, the server would have ended it.
            assert_eq!(work.await.expect("the frozen work"), Fence::Held);
        }
    }
}
