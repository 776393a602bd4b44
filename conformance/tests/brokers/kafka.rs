//! What is Kafka's own.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use futures_util::future::join_all;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use stormbox::FailureKind::{Reject, Unavailable};
use stormbox::broker::{Incoming, Position, open};
use stormbox_conformance::broker::plain::PlainClient;
use stormbox_conformance::broker::plain::kafka::PlainKafka;
use stormbox_conformance::broker::support::{PATIENCE, expected, pad, summary};
use stormbox_servers::Kind::Kafka;

use crate::setup::{
    MESSAGE_BYTES_MAX, deliver_after_outage, fixture, is_outage, kafka_topic, landed, own_server,
    records, shared_fixture, until,
};

#[tokio::test(flavor = "multi_thread")]
async fn invalid_record_is_judged_apart_from_its_batch() {
    let (server, fixture) = shared_fixture(Kafka).await;
    // A compacted topic refuses a record with no key, and with it the rest of its batch.
    let topic = &kafka_topic(server, &[("cleanup.policy", "compact")]).await;
    let mut runs: Vec<_> = ["a", "keyless", "b"].map(|key| fixture.run(topic, key, 0..1)).into();
    runs[1][0].key = None;
    let outcomes = fixture.offer(topic, &runs).await;
    assert_eq!(summary(&outcomes), [(1, None), (0, Some(Reject)), (1, None)], "{outcomes:?}");
    assert_eq!(landed(server, topic).await, expected([("a", 0..1), ("b", 0..1)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_record_passes_a_refused_one_that_is_in_another_batch() {
    let (server, mut fixture) = shared_fixture(Kafka).await;
    let topic = &kafka_topic(server, &[]).await;
    for place in [0, 1, 2, 7, 30] {
        // A new producer each time, since a partition takes any first batch from one.
        fixture.broker = open(&format!("{}?batch.num.messages=1", server.url())).unwrap();
        let key = place.to_string();
        let mut run = fixture.run(topic, &key, 0..40);
        pad(&mut run[place], fixture.refused_payload_bytes);
        assert_eq!(summary(&fixture.offer(topic, &[run]).await), [(place, Some(Reject))]);
        let landed = landed(server, topic).await.remove(&key).unwrap_or_default();
        assert_eq!(landed, Vec::from_iter(0..place));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn records_that_are_too_large_only_together_all_land() {
    let (server, fixture) = shared_fixture(Kafka).await;
    let topic = &fixture.topics[0];
    for round in 0..8 {
        let mut run = fixture.run(topic, "a", round * 50..(round + 1) * 50);
        run.iter_mut().for_each(|message| pad(message, MESSAGE_BYTES_MAX / 4));
        fixture.deliver(topic, &[run]).await;
    }
    assert_eq!(landed(server, topic).await, expected([("a", 0..400)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_is_pipelined() {
    const ONE_WAY: Duration = Duration::from_millis(50);
    let server = own_server(Kafka).await;
    let fixture = fixture(&server, &server.link(0).url()).await;
    let topic = &fixture.topics[0];
    fixture.deliver(topic, &[fixture.run(topic, "a", 0..1)]).await;
    // One at a time, the call's patience would last for 50 of them.
    server.link(0).delay(ONE_WAY);
    let outcomes = fixture.publish(topic, &[fixture.run(topic, "a", 1..2001)], PATIENCE).await;
    assert_eq!(summary(&outcomes), [(2000, None)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_go_to_the_partitions_that_java_clients_choose() {
    // The murmur2 hashes in Kafka's own tests.
    let hashes = [("21", -973_932_308), ("foobar", -790_332_482), ("abc", 479_470_107)];
    let (server, fixture) = shared_fixture(Kafka).await;
    let topic = &fixture.topics[0];
    fixture.deliver(topic, &hashes.map(|(key, _)| fixture.run(topic, key, 0..1))).await;
    let records = records(server, topic).await;
    for (key, hash) in hashes {
        let record = records.iter().find(|record| record.key.as_deref() == Some(key)).unwrap();
        assert_eq!(record.partition, Some((hash & i32::MAX) % PlainKafka::PARTITIONS), "{key}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn positions_are_where_a_plain_consumer_finds_the_messages() {
    let (server, fixture) = shared_fixture(Kafka).await;
    let topic = &fixture.topics[0];
    // A new producer, one that knows the keys, one that meets a refusal, and its successor.
    for round in 0..4 {
        let run = |key: u8| fixture.run(topic, &key.to_string(), round * 30..(round + 1) * 30);
        let mut runs: Vec<_> = (0..8).map(run).collect();
        runs[0].truncate(1);
        runs[0][0].key = None;
        if round == 2 {
            pad(&mut runs[3][10], fixture.refused_payload_bytes);
        }
        let outcomes = fixture.offer(topic, &runs).await;
        assert_eq!(outcomes[3].confirmed, if round == 2 { 10 } else { 30 }, "{outcomes:?}");

        let records = records(server, topic).await;
        let id_at = |&Position { partition, offset }: &Position| {
            let place = (Some(partition), Some(offset));
            records.iter().find(|record| (record.partition, record.offset) == place)?.id.clone()
        };
        for (run, outcome) in runs.iter().zip(&outcomes) {
            let confirmed = run[..outcome.confirmed].iter().map(|it| Some(it.id.to_string()));
            let found: Vec<_> = outcome.positions.iter().map(id_at).collect();
            assert_eq!(found, Vec::from_iter(confirmed), "in round {round}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn topics_that_need_several_producers_all_keep_their_order() {
    let (server, fixture) = shared_fixture(Kafka).await;
    let topics = join_all((0..35).map(|_| kafka_topic(server, &[]))).await;
    for numbers in [0..5, 5..10] {
        let deliver =
            async |topic| fixture.deliver(topic, &[fixture.run(topic, "a", numbers.clone())]).await;
        join_all(topics.iter().map(String::as_str).map(deliver)).await;
    }
    for landed in join_all(topics.iter().map(|topic| landed(server, topic))).await {
        assert_eq!(landed, expected([("a", 0..10)]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_setting_reaches_the_client() {
    let (server, mut fixture) = shared_fixture(Kafka).await;
    fixture.broker = open(&format!("{}?compression.type=gzip", server.url())).unwrap();
    let topic = &fixture.topics[0];
    // The server's limit is on compressed bytes.
    let mut run = fixture.run(topic, "a", 0..1);
    pad(&mut run[0], fixture.refused_payload_bytes);
    assert_eq!(summary(&fixture.offer(topic, &[run]).await), [(1, None)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn deleted_topic_is_an_outage_until_it_is_back() {
    let (server, fixture) = shared_fixture(Kafka).await;
    let (client, topic) = (PlainKafka::new(&server.url()).unwrap(), &fixture.topics[0]);
    fixture.deliver(topic, &[fixture.run(topic, "a", 0..3)]).await;
    client.delete_topic(topic, &[]).await.unwrap();
    let is_gone = async || client.partitions(topic).await.unwrap().is_empty();
    until(&fixture, "the wait for the deletion", is_gone).await;

    let outcome = summary(&fixture.offer(topic, &[fixture.run(topic, "b", 0..3)]).await)[0];
    assert!(matches!(outcome, (0, Some(kind)) if is_outage(kind)), "{outcome:?}");
    assert_eq!(fixture.broker.probe(topic).await.map_err(|failure| failure.kind), Err(Unavailable));

    client.create_topic(topic, &[]).await.unwrap();
    deliver_after_outage(&fixture, topic, fixture.run(topic, "b", 0..3)).await;
    assert_eq!(landed(server, topic).await, expected([("b", 0..3)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn foreign_record_may_hold_nulls_and_any_bytes() {
    let (server, fixture) = shared_fixture(Kafka).await;
    let topic = &fixture.topics[0];
    let producer: FutureProducer =
        PlainKafka::new(&server.url()).unwrap().config().create().unwrap();
    let headers = OwnedHeaders::new()
        .insert(Header { key: "null", value: None::<&[u8]> })
        .insert(Header { key: "id", value: Some(b"\xff\0") });
    let record = FutureRecord::<[u8], [u8]>::to(topic).key(b"\xfe").headers(headers);
    producer.send(record, PATIENCE).await.unwrap();

    let wanted = Incoming {
        key: Some(b"\xfe"[..].into()),
        headers: vec![("null".into(), "".into()), ("id".into(), b"\xff\0"[..].into())],
        payload: "".into(),
    };
    assert!(fixture.read(topic, 1).await == [wanted]);
}

#[tokio::test(flavor = "multi_thread")]
async fn foreign_batch_may_have_any_compression() {
    let (server, fixture) = shared_fixture(Kafka).await;
    let topic = &kafka_topic(server, &[]).await;
    // The server takes it only if it is compressed.
    let payload = vec![7; 2 * MESSAGE_BYTES_MAX];
    let codecs = ["gzip", "snappy", "lz4", "zstd"];
    for codec in codecs {
        let mut config = PlainKafka::new(&server.url()).unwrap().config();
        let producer: FutureProducer = config.set("compression.type", codec).create().unwrap();
        let record = FutureRecord::<[u8], _>::to(topic).payload(&payload);
        producer.send(record, PATIENCE).await.expect(codec);
    }
    assert!(fixture.read(topic, codecs.len()).await.iter().all(|one| one.payload == payload));
}

/// A Produce request of version 3 with one record, for partition 0. No client library would send a
/// header's name that is not UTF-8.
fn produce_request(topic: &str, record: &[u8]) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let one = &1_u32.to_be_bytes()[..];
    // No attributes or offset delta; no times or producer; the count; the length as a varint.
    let checked = [&[0; 6][..], &[0xff; 30], one, &[2 * record.len() as u8], record].concat();
    let crc32c = !checked.iter().fold(!0_u32, |crc, &byte| {
        (0..8).fold(crc ^ u32::from(byte), |crc, _| (crc >> 1) ^ ((crc & 1) * 0x82f6_3b78))
    });
    // No leader's epoch, and format 2.
    let batch =
        sized(&[&[0xff, 0xff, 0xff, 0xff, 2][..], &crc32c.to_be_bytes(), &checked].concat());
    let batch = sized(&[&[0; 8][..], &batch].concat());
    // The call and its version, a correlation id, no client or transaction, one ack, a time limit.
    let start = [&[0, 0, 0, 3][..], one, &[0xff; 4], &[0, 1], &30_000_u32.to_be_bytes()].concat();
    let name = [&(topic.len() as u16).to_be_bytes(), topic.as_bytes()].concat();
    sized(&[&start, one, &name, one, &[0; 4], &batch].concat())
}

#[tokio::test(flavor = "multi_thread")]
async fn header_whose_name_is_not_utf8_is_left_out() {
    let (server, fixture) = shared_fixture(Kafka).await;
    let topic = &kafka_topic(server, &[]).await;
    // No key, the payload `p`, and two headers. Each length is written doubled.
    let record = b"\0\0\0\x01\x02p\x04\x02\xff\x02x\x02h\x02v";
    let address = url::Url::parse(&server.url()).unwrap().socket_addrs(|| None).unwrap();
    let mut producer = TcpStream::connect(&*address).unwrap();
    producer.write_all(&produce_request(topic, record)).unwrap();

    let wanted =
        Incoming { key: None, headers: vec![("h".into(), "v".into())], payload: "p".into() };
    assert!(fixture.read(topic, 1).await == [wanted]);
}
