//! What any relay does for the whole database: enqueuing what has come due, and purging the archive.

use std::time::Duration;

use super::Shared;
use crate::environment::Environment;

/// How many idle polls pass between looks for messages that were scheduled meanwhile.
const POLLS_PER_LOOK: u32 = 4;
/// Messages that come due this close together share a transaction.
const PROMOTION_SPACING: Duration = Duration::from_millis(10);

pub(super) async fn run(shared: &Shared) {
    let environment = &shared.environment;
    let retentions = environment.settings.archive_retentions();
    let purge = |at_most| environment.store.purge_archive(at_most);
    let purge = environment.purge_forever("purge the archive", retentions.min(), purge);
    futures_util::future::join(promote(shared), purge).await;
}

async fn promote(shared: &Shared) {
    let environment @ Environment { store, clock, settings } = &shared.environment;
    let pause_max = settings.poll_max * POLLS_PER_LOOK;
    loop {
        let promote = || store.promote_due(environment.batch_limit());
        let promotion = environment.store_call_forever("enqueue scheduled messages", promote).await;
        if promotion.messages > 0 {
            shared.hurry.notify_one();
            continue;
        }
        let pause = match promotion.first_due_in {
            // Another relay has it, or a transaction that is cancelling it.
            Some(Duration::ZERO) => settings.poll_max,
            Some(wait) => wait.max(PROMOTION_SPACING).min(pause_max),
            None => pause_max,
        };
        clock.sleep(pause).await;
    }
}
