//! Publishing to RabbitMQ: in waves of one message from each run, since it can take a later message
//! after it has nacked an earlier one.
//!
//! A full queue nacks at random, and a nacked message may have reached another queue all the same.
//! A blocked connection takes its publishes when it is unblocked, however late.

use std::time::Duration;

use stormbox::broker::{Run, RunOutcome};
use stormbox::{Envelope, Failure};

use super::{BrokerClient, Cluster};

pub(super) async fn publish(
    client: &BrokerClient,
    topic: &str,
    runs: &[Run<'_>],
    patience: Duration,
) -> Vec<RunOutcome> {
    let deadline = client.clock.now() + patience;
    let mut outcomes = vec![RunOutcome::default(); runs.len()];
    while client.clock.now() < deadline {
        let (waiting, wave): (Vec<_>, Vec<_>) = (outcomes.iter_mut().zip(runs))
            .filter(|(outcome, _)| outcome.failure.is_none())
            .filter_map(|(outcome, run)| {
                run.get(outcome.confirmed).map(|&next| (outcome, next.clone()))
            })
            .unzip();
        if wave.is_empty() {
            break;
        }
        let topic = topic.to_owned();
        let confirms =
            client.held_call(patience, move |cluster| take(cluster, &topic, &wave)).await;
        let mut confirms = confirms.unwrap_or_default().into_iter();
        for outcome in waiting {
            match confirms.next().unwrap_or_else(|| Err(Failure::unknown("no confirm came"))) {
                Ok(()) => outcome.confirmed += 1,
                Err(failure) => outcome.failure = Some(failure),
            }
        }
    }
    outcomes
}

/// `None` while the connection is blocked.
fn take(cluster: &mut Cluster, topic: &str, wave: &[Envelope]) -> Option<Vec<Result<(), Failure>>> {
    if cluster.blocks > 0 && cluster.outages == 0 {
        return None;
    }
    let confirm = |message| {
        if cluster.reach(topic)?.chokes == 0 || cluster.random.bool() {
            return cluster.append(topic, 0, message).map(drop);
        }
        if cluster.random.u8(..4) == 0 {
            cluster.append(topic, 0, message)?;
        }
        Err(Failure::blocked("nacked"))
    };
    Some(wave.iter().map(confirm).collect())
}
