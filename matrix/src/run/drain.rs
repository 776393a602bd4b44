//! Tells when a run has nothing left to do. It judges nothing: a lost message leaves no work either.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use stormbox_scenarios::history::{Event, Id, Limits, What};
use stormbox_scenarios::{Plan, Role};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Site;
use super::history::History;
use super::world::Progress;
use crate::tables::Snapshot;

const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// The second look lets the reader see a repeat that was on its way at the first.
const QUIET_LOOKS: u32 = 2;

/// Waits until the run has healed, and then until it has drained or is out of time for that.
pub(super) async fn wait(
    site: &Site<'_>,
    history: &History,
    mut progress: watch::Receiver<Progress>,
    limits: Limits,
) {
    drop(progress.wait_for(|progress| progress.healed).await);
    let drained = async {
        let mut quiet_looks = 0;
        while quiet_looks < QUIET_LOOKS {
            sleep(LOOK_INTERVAL).await;
            let transfers_done = progress.borrow().transfers_done;
            let is_quiet = transfers_done
                && (site.tables.snapshot().await)
                    .is_ok_and(|snapshot| is_drained(&site.job.plan, &snapshot, &history.events()));
            quiet_looks = if is_quiet { quiet_looks + 1 } else { 0 };
        }
    };
    let limit =
        limits.drain_within.map_or(Duration::ZERO, Duration::from) + site.job.plan.delay_max();
    // The checkers say what it means if the time ran out.
    let _ = timeout(limit + LOOK_INTERVAL, drained).await;
}

/// No row is left, the reader has seen all that was confirmed, and each consumer has booked it.
fn is_drained(plan: &Plan, snapshot: &Snapshot, history: &[Event]) -> bool {
    let [mut confirmed, mut arrived] = [(); 2].map(|()| HashSet::<&Id>::new());
    let (mut topics, mut discarded) = (HashMap::new(), HashSet::new());
    for event in history {
        match &event.what {
            What::Enqueue { id, topic, .. } => topics.insert(id, topic).is_none(),
            What::Confirmed { id } => confirmed.insert(id),
            What::Arrived { id, .. } => arrived.insert(id),
            What::Discard { id, consumer } => discarded.insert((id, consumer.clone())),
            _ => false,
        };
    }
    let has_all = |consumer: Role| {
        let entries = snapshot.closing.entries.iter().filter(|entry| entry.book == consumer);
        let booked: HashSet<Id> = entries.map(|entry| entry.message.into()).collect();
        let is_discarded =
            |id| [None, Some(consumer.name())].into_iter().any(|at| discarded.contains(&(id, at)));
        let is_owed = |id| topics.get(id).is_some_and(|topic| plan.reads(consumer, topic));
        arrived.iter().all(|&id| !is_owed(id) || booked.contains(id) || is_discarded(id))
    };
    snapshot.remaining.is_empty()
        && confirmed.is_subset(&arrived)
        && plan.processes.consumers().all(has_all)
}
