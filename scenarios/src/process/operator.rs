//! The operator, who looks at the dead letters now and then.

use std::sync::Arc;
use std::time::Duration;

use stormbox::Clock;
use stormbox::store::{DeadLetters, Selection, StoreError, Verdict};

use super::Stage;
use crate::history::What;
use crate::{Name, OperatorPolicy, Plan, bank, shop};

const INTERVAL: Duration = Duration::from_secs(2);
const LETTERS_PER_LOOK: usize = 1000;

/// Deals with dead letters as the plan says, for as long as it is polled.
pub async fn operate(
    plan: &Plan,
    stage: &dyn Stage,
    clock: &Arc<dyn Clock>,
    letters: &dyn DeadLetters,
) {
    loop {
        clock.sleep(INTERVAL).await;
        // If the database is away, the next look will do.
        clock.timeout(INTERVAL, look(plan, stage, letters)).await;
    }
}

async fn look(plan: &Plan, stage: &dyn Stage, letters: &dyn DeadLetters) -> Result<(), StoreError> {
    let (mut replay, mut discard) = (Vec::new(), Vec::new());
    for letter in letters.list(&Selection::All, i64::MIN, LETTERS_PER_LOOK).await? {
        let id = letter.message.id;
        let is_ours =
            bank::movement(&letter.message).is_some() || shop::order_of(&letter.message).is_some();
        if plan.operator == OperatorPolicy::Replay && is_ours {
            stage.record(What::Replay { id: id.into() });
            replay.push(id);
        } else {
            stage.record(What::Discard {
                id: id.into(),
                consumer: letter.topic.consumer.as_ref().map(Name::new),
            });
            discard.push(id);
        }
    }
    for (ids, verdict) in [(replay, Verdict::Replay), (discard, Verdict::Discard)] {
        if !ids.is_empty() {
            letters.decide(&Selection::Ids(ids), verdict).await?;
        }
    }
    Ok(())
}
