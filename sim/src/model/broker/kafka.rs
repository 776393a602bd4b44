//! Publishing to Kafka: a request for each partition, with each run in it whole.
//!
//! Partitions answer apart, so a batch can land in part. A refused record ends its own run and
//! leaves its neighbours. A request that has timed out may land long afterwards.

use std::time::Duration;

use futures_util::future::join_all;
use stormbox::broker::{Run, RunOutcome};
use stormbox::{Envelope, Failure};

use super::{BrokerClient, Cluster};

pub(super) const PARTITIONS: usize = 4;

pub(super) async fn publish(
    client: &BrokerClient,
    topic: &str,
    runs: &[Run<'_>],
    patience: Duration,
) -> Vec<RunOutcome> {
    let mut places_by_partition: [Vec<usize>; PARTITIONS] = Default::default();
    for (place, run) in runs.iter().enumerate() {
        let key = run.first().and_then(|message| message.key.as_ref());
        let spread = key.map_or_else(
            || client.clock.random(),
            |key| xxhash_rust::xxh3::xxh3_64_with_seed(key.as_bytes(), 1),
        );
        places_by_partition[spread as usize % PARTITIONS].push(place);
    }
    let requests =
        places_by_partition.into_iter().enumerate().filter(|(_, places)| !places.is_empty());
    let requests = requests.map(async |(partition, places)| {
        let copies: Vec<Vec<_>> = places
            .iter()
            .map(|&place| runs[place].iter().map(|&it| it.clone()).collect())
            .collect();
        let (topic, deadline) = (topic.to_owned(), client.true_time() + patience);
        let produce =
            move |cluster: &mut Cluster| produce(cluster, &topic, partition, &copies, deadline);
        (places, client.held_call(patience, produce).await)
    });

    let unknown = RunOutcome::new(0, Some(Failure::unknown("the request timed out")));
    let mut outcomes = vec![unknown; runs.len()];
    for (places, answers) in join_all(requests).await {
        for (place, answer) in places.into_iter().zip(answers.flatten().unwrap_or_default()) {
            outcomes[place] = answer;
        }
    }
    outcomes
}

/// `None` while the request is held. `Some(None)` if the client has stopped trying to connect.
fn produce(
    cluster: &mut Cluster,
    topic: &str,
    partition: usize,
    runs: &[Vec<Envelope>],
    deadline: Duration,
) -> Option<Option<Vec<RunOutcome>>> {
    if cluster.outages > 0 {
        return (cluster.network.runtime.now() >= deadline).then_some(None);
    }
    let has_no_leader =
        partition % 2 == 1 && cluster.reach(topic).is_ok_and(|topic| topic.chokes > 0);
    if cluster.blocks > 0 || has_no_leader {
        return None;
    }
    let land = |run: &Vec<Envelope>| {
        let mut positions = Vec::new();
        let append =
            |message| cluster.append(topic, partition, message).map(|at| positions.push(at));
        let failure = run.iter().try_for_each(append).err();
        RunOutcome { confirmed: positions.len(), failure, positions }
    };
    Some(Some(runs.iter().map(land).collect()))
}
