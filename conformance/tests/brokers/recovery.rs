//! One adapter outlasts broken links and killed servers, blames no message, and leaves no gap.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use stormbox::FailureKind;
use stormbox_conformance::broker::Fixture;
use stormbox_conformance::broker::plain::kafka::PlainKafka;
use stormbox_conformance::broker::support::{PATIENCE, ROOMY, expected, first_arrivals, summary};
use stormbox_servers::{Direction, Kind, Server};

use crate::setup::{
    deliver_after_outage, fixture, is_outage, landed, on_each_broker, own_server, until,
};

on_each_broker!(
    link_cut_before_between_and_during_publishes,
    lost_reply_is_unknown_and_the_message_may_have_landed,
    restart_leaves_no_gap,
    subscriber_resumes_after_a_restart,
);

const KEYS: usize = 8;
const RUN_LENGTH: usize = 20;

/// Publishes without pause through the server's link, resuming each key where it was confirmed.
struct Traffic<'a> {
    server: &'a Server,
    fixture: Fixture,
    confirmed: [AtomicUsize; KEYS],
    failures: AtomicUsize,
}

impl<'a> Traffic<'a> {
    async fn new(server: &'a Server) -> Self {
        // So that a fault finds messages on their way, on Kafka in several batches for each key.
        server.link(0).delay(Duration::from_millis(5));
        let small_batches = match server.endpoint().kind {
            Kind::RabbitMq => "",
            _ => "?batch.num.messages=5",
        };
        let fixture = fixture(server, &(server.link(0).url() + small_batches)).await;
        Self { server, fixture, confirmed: Default::default(), failures: Default::default() }
    }

    /// Publishes while `faults` runs. Then each key must have landed in order, as far as confirmed.
    async fn keeps_order_through(&self, faults: impl Future<Output = ()>) {
        tokio::select! {
            () = faults => {}
            () = self.publish() => {}
        }
        let landed = landed(self.server, &self.fixture.topics[0]).await;
        for (key, confirmed) in self.confirmed.iter().enumerate() {
            let numbers = &landed[&key.to_string()];
            let gap = numbers.iter().enumerate().find(|(place, number)| place != *number);
            assert_eq!(gap, None, "key {key} has a gap: (place, number)");
            assert!(numbers.len() >= confirmed.load(SeqCst), "key {key} lost confirmed messages");
        }
    }

    async fn publish(&self) {
        let (fixture, topic) = (&self.fixture, &self.fixture.topics[0]);
        loop {
            let next = |(key, confirmed): (usize, &AtomicUsize)| {
                let first = confirmed.load(SeqCst);
                fixture.run(topic, &key.to_string(), first..first + RUN_LENGTH)
            };
            let runs: Vec<_> = self.confirmed.iter().enumerate().map(next).collect();
            let outcomes = fixture.publish(topic, &runs, PATIENCE).await;
            for (confirmed, outcome) in self.confirmed.iter().zip(outcomes) {
                confirmed.fetch_add(outcome.confirmed, SeqCst);
                if let Some(failure) = outcome.failure {
                    assert!(is_outage(failure.kind), "a message was blamed: {failure:?}");
                    self.failures.fetch_add(1, SeqCst);
                    fixture.clock.sleep(Duration::from_millis(10)).await;
                }
            }
        }
    }

    /// Waits until every key has got further than one call could take it.
    async fn flows(&self) {
        for (now, before) in self.confirmed.each_ref().map(|now| (now, now.load(SeqCst))) {
            let moved = async || now.load(SeqCst) > before + 2 * RUN_LENGTH;
            until(&self.fixture, "the wait for traffic", moved).await;
        }
    }

    async fn fails(&self) {
        let before = self.failures.load(SeqCst);
        let failed = async || self.failures.load(SeqCst) > before;
        until(&self.fixture, "the wait for a failure", failed).await;
    }
}

async fn link_cut_before_between_and_during_publishes(kind: Kind) {
    let server = own_server(kind).await;
    let (link, traffic) = (server.link(0), Traffic::new(&server).await);
    let (fixture, topic) = (&traffic.fixture, &traffic.fixture.topics[1]);
    // First with no connection yet, then with an idle one.
    for number in 0..2 {
        link.cut();
        let run = fixture.run(topic, "a", number..number + 1);
        let outcome = summary(&fixture.offer(topic, std::slice::from_ref(&run)).await)[0];
        assert!(matches!(outcome, (0, Some(kind)) if is_outage(kind)), "{outcome:?}");
        link.heal();
        deliver_after_outage(fixture, topic, run).await;
    }
    assert_eq!(landed(&server, topic).await, expected([("a", 0..2)]));

    let faults = async {
        for _ in 0..10 {
            link.delay(Duration::from_millis(5));
            traffic.flows().await;
            link.cut();
            link.heal();
        }
        traffic.flows().await;
        // What was held arrives late, after its sender has given up.
        link.stall(Direction::ToServer);
        traffic.fails().await;
        link.heal();
        traffic.flows().await;
    };
    traffic.keeps_order_through(faults).await;
}

async fn lost_reply_is_unknown_and_the_message_may_have_landed(kind: Kind) {
    let server = own_server(kind).await;
    let fixture = fixture(&server, &server.link(0).url()).await;
    let topic = &fixture.topics[0];
    fixture.deliver(topic, &[fixture.run(topic, "a", 0..1)]).await;

    server.link(0).stall(Direction::ToClient);
    let runs = [fixture.run(topic, "a", 1..2)];
    let outcomes = fixture.publish(topic, &runs, Duration::from_millis(500)).await;
    assert_eq!(summary(&outcomes), [(0, Some(FailureKind::Unknown))], "{outcomes:?}");
    let has_landed = async || landed(&server, topic).await == expected([("a", 0..2)]);
    until(&fixture, "the wait for the message", has_landed).await;
    let probe = fixture.broker.probe(topic).await;
    assert_eq!(probe.map_err(|failure| failure.kind), Err(FailureKind::Unavailable));

    server.link(0).heal();
    deliver_after_outage(&fixture, topic, fixture.run(topic, "a", 1..3)).await;
    assert_eq!(landed(&server, topic).await, expected([("a", 0..3)]));
}

async fn restart_leaves_no_gap(kind: Kind) {
    let server = own_server(kind).await;
    let traffic = Traffic::new(&server).await;
    let faults = async {
        for waits_for_failure in [false, true] {
            traffic.flows().await;
            server.kill().await.expect("kill");
            if waits_for_failure {
                traffic.fails().await;
            }
            server.restart().await.expect("restart");
        }
        traffic.flows().await;
    };
    traffic.keeps_order_through(faults).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn kafka_leader_change_leaves_no_gap() {
    let server = own_server(Kind::Kafka3).await;
    let traffic = Traffic::new(&server).await;
    let client = PlainKafka::new(&server.url()).expect("a client");
    let first_partition = async || {
        client.partitions(&traffic.fixture.topics[0]).await.expect("the partitions").remove(0)
    };
    let elect_preferred_leader = format!(
        "java org.apache.kafka.tools.LeaderElectionCommand --bootstrap-server {} \
         --election-type preferred --topic {} --partition 0",
        server.endpoint().hosts(),
        traffic.fixture.topics[0],
    );
    let faults = async {
        for _ in 0..2 {
            let leader = first_partition().await.leader;
            traffic.flows().await;
            server.kill_node(leader as usize).await.expect("kill");
            traffic.flows().await;
            assert_ne!(first_partition().await.leader, leader);
            server.restart_node(leader as usize).await.expect("restart");
            let is_whole = async || first_partition().await.in_sync == 3;
            until(&traffic.fixture, "the wait for three replicas", is_whole).await;
            // A leader that steps down stays connected, and refuses what is on its way.
            server.shell(0, &elect_preferred_leader).await.expect("an election");
            let is_back = async || first_partition().await.leader == leader;
            until(&traffic.fixture, "the wait for the old leader", is_back).await;
        }
        traffic.flows().await;
    };
    traffic.keeps_order_through(faults).await;
}

async fn subscriber_resumes_after_a_restart(kind: Kind) {
    let server = own_server(kind).await;
    let fixture = fixture(&server, &server.url()).await;
    let topic = &fixture.topics[0];
    fixture.deliver(topic, &[fixture.run(topic, "a", 0..10)]).await;
    let mut reader = fixture.subscribe(topic).await;
    let mut messages = fixture.take(&mut *reader, 4).await;
    reader.acknowledge().await.expect("acknowledge");

    server.kill().await.expect("kill");
    server.restart().await.expect("restart");
    deliver_after_outage(&fixture, topic, fixture.run(topic, "a", 10..20)).await;
    // As an inbox does: after any error, it subscribes again.
    let mut reader = Ok(reader);
    let has_all = async || {
        let received = match &mut reader {
            Ok(reader) => reader.receive(ROOMY).await,
            Err(failure) => Err(Clone::clone(failure)),
        };
        match received {
            Ok(batch) => messages.extend(batch),
            Err(_) => reader = fixture.broker.subscribe(&fixture.consumers[0], topic).await,
        }
        first_arrivals(&messages)["a"].contains(&19)
    };
    until(&fixture, "the wait for the last message", has_all).await;
    assert_eq!(first_arrivals(&messages), expected([("a", 0..20)]));
}
