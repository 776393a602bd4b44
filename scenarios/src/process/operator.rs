//! The operator, who looks at the dead letters now and then.

use std::sync::Arc;
use std::time::Duration;

use stormbox::Clock;
use stormbox::store::{Arrival, DeadLetter, DeadLetters, Selection, StoreError, Verdict};

use super::Stage;
use crate::history::What;
use crate::{Name, OperatorPolicy, Plan, bank, shop, typed};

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
    if plan.operator == OperatorPolicy::Away && stage.now() < plan.duration {
        return Ok(());
    }
    let (mut replay, mut discard) = (Vec::new(), Vec::new());
    let all = letters.list(&Selection::All, i64::MIN, LETTERS_PER_LOOK).await?;
    for letter in all.iter().filter(|letter| is_explained(letter)) {
        let id = letter.message.id;
        let is_ours =
            bank::movement(&letter.message).is_some() || shop::order_of(&letter.message).is_some();
        if plan.operator != OperatorPolicy::Discard && is_ours {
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

/// The operator leaves a flawed message whose letter does not name its flaw, and so fails the run.
fn is_explained(DeadLetter { message, topic, reason, .. }: &DeadLetter) -> bool {
    let flaw = typed::read(message).and_then(Result::err).filter(|_| topic.consumer.is_some());
    flaw.is_none_or(|flaw| reason.contains(flaw.reason()) || reason == Arrival::TOO_OLD)
}
