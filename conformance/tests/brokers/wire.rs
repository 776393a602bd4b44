//! What a client that knows nothing of Stormbox sees.

use stormbox::{Envelope, Timestamp};
use stormbox_conformance::broker::plain::Record;
use stormbox_servers::Kind;

use crate::setup::{fixture, kafka_topic, on_each_broker, own_server, records, shared_fixture};

on_each_broker!(
    every_field_reaches_a_plain_client,
    payload_bytes_are_never_interpreted,
    largest_message_that_can_be_enqueued_is_carried,
);

async fn every_field_reaches_a_plain_client(kind: Kind) {
    let (server, fixture) = shared_fixture(kind).await;
    let topic = &fixture.topics[0];
    let mut message = Envelope::new(&**topic, "body")
        .with_id("0193a1b2-c3d4-7e5f-8a6b-7c8d9e0fabcd".parse().unwrap())
        .with_key("счёт 7")
        .with_kind("order.placed")
        .with_header("blank", "")
        .with_header("count", "007");
    message.enqueued_at = Some(Timestamp(1_700_000_000_123_456));
    fixture.deliver(topic, &[vec![message]]).await;

    let [mut record] = records(server, topic).await.try_into().expect("one record");
    record.headers.sort();
    let headers = [("blank", ""), ("count", "007"), ("stormbox-enqueued-at", "1700000000123456")];
    let wanted = Record {
        id: Some("0193a1b2-c3d4-7e5f-8a6b-7c8d9e0fabcd".into()),
        key: Some("счёт 7".into()),
        kind: Some("order.placed".into()),
        headers: headers.map(|(name, value)| (name.into(), value.into())).into(),
        payload: Some(b"body".into()),
        partition: record.partition,
        offset: record.offset,
    };
    assert_eq!(record, wanted);
}

async fn payload_bytes_are_never_interpreted(kind: Kind) {
    let payloads: [&[u8]; 6] = [
        br#"{"a": null, "b": [], "a": 123456789012345678901234567890.10, "c": 1e400 }"#,
        br#""\u0000""#,
        b"null",
        b"\0\xff\xfe\r\n",
        // On Kafka a null in its place would be a tombstone.
        b"",
        b" ",
    ];
    let (server, fixture) = shared_fixture(kind).await;
    let topic = &fixture.topics[0];
    let mut run = fixture.run(topic, "a", 0..payloads.len());
    run.iter_mut().zip(payloads).for_each(|(message, payload)| message.payload = payload.into());
    fixture.deliver(topic, &[run]).await;

    let landed = records(server, topic).await.into_iter().map(|record| record.payload);
    assert_eq!(landed.collect::<Vec<_>>(), payloads.map(|payload| Some(payload.to_vec())));
    let received = fixture.read(topic, payloads.len()).await.into_iter().map(|one| one.payload);
    assert_eq!(received.collect::<Vec<_>>(), payloads);
}

async fn largest_message_that_can_be_enqueued_is_carried(kind: Kind) {
    let server = own_server(kind).await;
    let fixture = fixture(&server, &server.url()).await;
    let topic = &match kind {
        Kind::Kafka => kafka_topic(&server, &[("max.message.bytes", "16777216")]).await,
        _ => fixture.topics[0].clone(),
    };
    let mut message = Envelope::new(&**topic, vec![7; Envelope::PAYLOAD_BYTES_MAX])
        .with_key("k".repeat(Envelope::KEY_BYTES_MAX))
        .with_kind("k".repeat(Envelope::NAME_BYTES_MAX));
    let value = "v".repeat(Envelope::HEADER_BYTES_MAX / Envelope::HEADERS_MAX - 3);
    message.headers.extend((0..Envelope::HEADERS_MAX).map(|n| (format!("{n:03}"), value.clone())));
    assert_eq!(message.check(), Ok(()));
    fixture.deliver(topic, &[vec![message.clone()]]).await;

    let arrived = fixture.read(topic, 1).await.remove(0);
    assert!(arrived.payload == message.payload, "the payload changed");
    assert_eq!(arrived.key.as_deref(), message.key.as_deref().map(str::as_bytes));
    assert_eq!(arrived.headers.len(), Envelope::HEADERS_MAX + ["id", "kind"].len());
}
