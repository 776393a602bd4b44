//! Forgets ids that are past their retention.

use std::sync::Arc;
use std::time::Duration;

use crate::environment::{Environment, Stop};

const INTERVAL_MAX: Duration = Duration::from_mins(1);

pub(super) async fn run(environment: Environment, consumers: Vec<Arc<str>>, stop: Arc<Stop>) {
    let Environment { store, clock, settings } = &environment;
    let purge_forever = async {
        loop {
            for consumer in &consumers {
                let purge =
                    || store.purge_ids(consumer, settings.id_retention, settings.batch_rows);
                while environment.store_call_forever("purge ids", purge).await
                    == settings.batch_rows
                {}
            }
            clock.sleep(environment.jitter(settings.id_retention.min(INTERVAL_MAX))).await;
        }
    };
    stop.unless_requested(purge_forever).await;
}
