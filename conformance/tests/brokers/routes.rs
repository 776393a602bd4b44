//! Kafka and RabbitMQ together, behind `broker::by_topic`.

use futures_util::future::join;
use stormbox::FailureKind::Unavailable;
use stormbox::broker::by_topic;
use stormbox_conformance::broker::support::{expected, numbers, summary};
use stormbox_conformance::broker::{Fixture, plain};
use stormbox_servers::Kind::{Kafka, RabbitMq};

use crate::setup::{deliver_after_outage, fixture, is_outage, landed, own_server, shared_fixture};

/// `kafka`, but with the first topic of `rabbitmq` for its second.
fn together(kafka: Fixture, rabbitmq: &Fixture) -> Fixture {
    let topics = [kafka.topics[0].clone(), rabbitmq.topics[0].clone()];
    let broker = by_topic(kafka.broker.clone(), [(&*topics[1], rabbitmq.broker.clone())]);
    // Kafka takes any consumer's name, and RabbitMQ has queues for these.
    Fixture {
        broker: broker.expect("routes"),
        topics,
        consumers: rabbitmq.consumers.clone(),
        ..kafka
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_topic_goes_to_its_own_broker_and_comes_from_it() {
    let ((kafka_server, kafka), (rabbitmq_server, rabbitmq)) =
        join(shared_fixture(Kafka), shared_fixture(RabbitMq)).await;
    let both = together(kafka, &rabbitmq);
    let [by_default, routed] = &both.topics;
    for (topic, own, other, positions) in
        [(by_default, kafka_server, rabbitmq_server, 5), (routed, rabbitmq_server, kafka_server, 0)]
    {
        let other_client = plain::connect(&other.url()).await.expect("a plain client");
        other_client.create_topic(topic, &[]).await.expect("a topic of the same name");
        assert_eq!(both.broker.probe(topic).await, Ok(()));
        let outcomes = both.offer(topic, &[both.run(topic, "a", 0..5)]).await;
        assert_eq!((summary(&outcomes), outcomes[0].positions.len()), (vec![(5, None)], positions));
        assert_eq!(landed(own, topic).await, expected([("a", 0..5)]));
        assert!(landed(other, topic).await.is_empty());
        assert_eq!(numbers(&both.read(topic, 5).await), expected([("a", 0..5)]));
    }
    // Only RabbitMQ has it, and it has no route there.
    let unrouted = both.broker.probe(&rabbitmq.topics[1]).await;
    assert_eq!(unrouted.map_err(|failure| failure.kind), Err(Unavailable));
}

#[tokio::test(flavor = "multi_thread")]
async fn outage_of_one_broker_stops_only_its_topics() {
    let ((kafka_server, kafka), server) = join(shared_fixture(Kafka), own_server(RabbitMq)).await;
    let both = together(kafka, &fixture(&server, &server.link(0).url()).await);
    let [by_default, routed] = &both.topics;
    both.deliver(routed, &[both.run(routed, "a", 0..1)]).await;

    server.link(0).cut();
    let runs = [routed, by_default].map(|topic| [both.run(topic, "b", 0..5)]);
    let (outcomes, ()) =
        join(both.offer(routed, &runs[0]), both.deliver(by_default, &runs[1])).await;
    assert!(matches!(summary(&outcomes)[..], [(0, Some(kind))] if is_outage(kind)), "{outcomes:?}");
    assert_eq!(landed(kafka_server, by_default).await, expected([("b", 0..5)]));

    server.link(0).heal();
    deliver_after_outage(&both, routed, runs[0][0].clone()).await;
    assert_eq!(landed(&server, routed).await, expected([("a", 0..1), ("b", 0..5)]));
}
