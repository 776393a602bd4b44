//! What is RabbitMQ's own.

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use stormbox::FailureKind::{Blocked, Unavailable};
use stormbox::broker::rabbitmq::RabbitMq;
use stormbox::{Envelope, Failure};
use stormbox_conformance::broker::Fixture;
use stormbox_conformance::broker::plain::PlainClient;
use stormbox_conformance::broker::plain::rabbitmq::{PlainRabbitMq, landed as landed_queue};
use stormbox_conformance::broker::support::{QUIET, ROOMY, expected, numbers, summary};
use stormbox_servers::{Kind, Server};

use crate::setup::{
    deliver_after_outage, fixture, fresh_name, is_outage, landed, own_server, shared_fixture, until,
};

async fn setup() -> (&'static Server, Fixture, PlainRabbitMq) {
    let (server, fixture) = shared_fixture(Kind::RabbitMq).await;
    (server, fixture, PlainRabbitMq::connect(&server.url()).await.unwrap())
}

fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

#[tokio::test(flavor = "multi_thread")]
async fn unroutable_message_blocks_only_its_own_key_until_it_has_a_queue() {
    let (server, fixture, client) = setup().await;
    let topic = &fresh_name("routed");
    client.create_exchange(topic).await.unwrap();
    client.create_queue(&landed_queue(topic), &[], topic, "bound").await.unwrap();
    // Every third key's second message has nowhere to go.
    let is_stray = |key: usize| key % 3 == 1;
    let run = |key: usize| {
        let kinds = ["bound", if is_stray(key) { "stray" } else { "bound" }, "bound"];
        let messages = fixture.run(topic, &key.to_string(), 0..3).into_iter().zip(kinds);
        messages.map(|(message, kind)| message.with_kind(kind)).collect::<Vec<_>>()
    };
    let outcomes = fixture.offer(topic, &(0..300).map(run).collect::<Vec<_>>()).await;
    let wanted = (0..300).map(|key| if is_stray(key) { (1, Some(Blocked)) } else { (3, None) });
    assert_eq!(summary(&outcomes), wanted.clone().collect::<Vec<_>>());
    let confirmed = wanted.enumerate().map(|(key, (confirmed, _))| (key, 0..confirmed));
    assert_eq!(landed(server, topic).await, expected(confirmed));
    let reason = &outcomes[1].failure.as_ref().unwrap().reason;
    assert!(reason.contains(topic) && reason.contains("stray"), "{reason}");

    client.create_queue(&landed_queue(topic), &[], topic, "stray").await.unwrap();
    fixture.deliver(topic, &[run(1).split_off(1)]).await;
    assert_eq!(landed(server, topic).await["1"], [0, 1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn full_queue_blocks_a_run_where_it_refused() {
    let (server, fixture, client) = setup().await;
    let topic = &fresh_name("full");
    client.create_exchange(topic).await.unwrap();
    let limit = [("x-max-length", AMQPValue::LongInt(3)), ("x-overflow", text("reject-publish"))];
    client.create_queue(&landed_queue(topic), &limit, topic, "#").await.unwrap();
    let outcomes = fixture.offer(topic, &[fixture.run(topic, "a", 0..6)]).await;
    assert_eq!(summary(&outcomes), [(3, Some(Blocked))], "{outcomes:?}");
    assert_eq!(landed(server, topic).await, expected([("a", 0..3)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn channel_closed_over_a_deleted_exchange_is_replaced() {
    let (server, fixture, client) = setup().await;
    let topic = &fixture.topics[0];
    fixture.deliver(topic, &[fixture.run(topic, "a", 0..3)]).await;
    client.delete_topic(topic, &[]).await.unwrap();
    let outcomes = fixture.offer(topic, &[fixture.run(topic, "b", 0..3)]).await;
    assert_eq!(summary(&outcomes), [(0, Some(Unavailable))], "{outcomes:?}");

    client.create_topic(topic, &[]).await.unwrap();
    fixture.deliver(topic, &[fixture.run(topic, "b", 0..3)]).await;
    assert_eq!(landed(server, topic).await, expected([("b", 0..3)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn memory_alarm_is_an_outage_in_which_consumers_go_on() {
    let server = own_server(Kind::RabbitMq).await;
    let fixture = fixture(&server, &server.url()).await;
    let [topic, read] = &fixture.topics;
    fixture.deliver(read, &[fixture.run(read, "a", 0..3)]).await;
    let limit_memory = async |share| {
        let command = format!("rabbitmqctl set_vm_memory_high_watermark {share}");
        server.shell(0, &command).await.unwrap();
    };

    limit_memory("0.0001").await;
    let is_refused = async || {
        let failure =
            fixture.offer(topic, &[fixture.run(topic, "a", 0..1)]).await.remove(0).failure;
        assert!(failure.as_ref().is_none_or(|failure| is_outage(failure.kind)), "{failure:?}");
        failure.is_some_and(|failure| failure.reason.contains("alarm"))
    };
    until(&fixture, "the wait for the alarm", is_refused).await;
    assert_eq!(numbers(&fixture.read(read, 3).await), expected([("a", 0..3)]));

    limit_memory("0.6").await;
    deliver_after_outage(&fixture, topic, fixture.run(topic, "a", 0..3)).await;
    assert_eq!(landed(&server, topic).await, expected([("a", 0..3)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn properties_have_their_types_and_headers_stay_text() {
    let (_, fixture, client) = setup().await;
    let (topic, id) = (&fixture.topics[0], fixture.clock.new_id());
    // None of these may turn into the property, or the type, that it looks like.
    let headers = [("priority", "9"), ("expiration", "1"), ("delivery_mode", "1"), ("is", "true")];
    let mut message = Envelope::new(&**topic, "").with_id(id).with_key("7").with_kind("placed");
    message.headers = headers.map(|(name, value)| (name.into(), value.into())).into();
    fixture.deliver(topic, &[vec![message]]).await;

    let mut table = FieldTable::default();
    for (name, value) in headers.into_iter().chain([("key", "7")]) {
        table.insert(name.into(), text(value));
    }
    let wanted = BasicProperties::default()
        .with_delivery_mode(2)
        .with_message_id(id.to_string().into())
        .with_type("placed".into())
        .with_headers(table);
    let delivery = client.peek(&landed_queue(topic)).await.unwrap().remove(0);
    assert_eq!(delivery.properties, wanted);
    assert_eq!((delivery.exchange.as_str(), delivery.routing_key.as_str()), (&**topic, "placed"));
}

#[tokio::test(flavor = "multi_thread")]
async fn foreign_typed_headers_arrive_as_text() {
    let (_, fixture, client) = setup().await;
    let topic = &fixture.topics[0];
    let mut table = FieldTable::default();
    table.insert("key".into(), AMQPValue::LongLongInt(-7));
    table.insert("bytes".into(), AMQPValue::ByteArray(b"\xff"[..].into()));
    table.insert("flag".into(), AMQPValue::Boolean(true));
    table.insert("null".into(), AMQPValue::Void);
    let properties = BasicProperties::default().with_message_id("m-1".into()).with_headers(table);
    let (channel, options) = (client.channel().await.unwrap(), Default::default());
    channel
        .basic_publish(topic.as_str().into(), "k".into(), options, b"", properties)
        .await
        .unwrap();

    let mut message = fixture.read(topic, 1).await.remove(0);
    assert_eq!(message.key, Some("-7".into()));
    message.headers.sort();
    let wanted: [(_, &[u8]); 5] =
        [("bytes", b"\xff"), ("flag", b"true"), ("id", b"m-1"), ("kind", b"k"), ("null", b"")];
    assert_eq!(message.headers, wanted.map(|(name, value)| (name.into(), value.into())));
}

#[tokio::test(flavor = "multi_thread")]
async fn named_queue_with_a_single_active_consumer_needs_no_lock() {
    let (server, mut fixture, client) = setup().await;
    let (topic, queue) = (&fixture.topics[0].clone(), &fresh_name("named"));
    let arguments = [("x-single-active-consumer", AMQPValue::Boolean(true))];
    client.create_queue(queue, &arguments, topic, "#").await.unwrap();
    let builder = RabbitMq::builder(&server.url()).queue(&fixture.consumers[0], topic, queue);
    fixture.broker = Arc::new(builder.setting("single_active_consumer", "true").build().unwrap());
    // While this connection holds the lock, an instance that wanted it would wait for ever.
    let options = lapin::options::QueueDeclareOptions { exclusive: true, ..Default::default() };
    let (channel, lock) = (client.channel().await.unwrap(), format!("{queue}.stormbox-lock"));
    channel.queue_declare(lock.into(), options, Default::default()).await.unwrap();

    fixture.deliver(topic, &[fixture.run(topic, "a", 0..6)]).await;
    let mut active = fixture.subscribe(topic).await;
    fixture.take(&mut *active, 2).await;
    active.acknowledge().await.unwrap();
    let mut standby = fixture.subscribe(topic).await;
    assert!(fixture.clock.timeout(QUIET, standby.receive(ROOMY)).await.is_none());
    active.close().await;
    assert_eq!(numbers(&fixture.drain(&mut *standby, 4).await), expected([("a", 2..6)]));
}

#[tokio::test(flavor = "multi_thread")]
async fn queue_that_another_program_reads_is_not_shared() {
    let (_, fixture, client) = setup().await;
    let topic = &fixture.topics[0];
    let queue = format!("{}.{topic}", fixture.consumers[0]);
    let (channel, (tag, options, arguments)) =
        (client.channel().await.unwrap(), Default::default());
    let _other = channel.basic_consume(queue.into(), tag, options, arguments).await.unwrap();

    let mut reader = fixture.subscribe(topic).await;
    let received = fixture.in_time("receive", reader.receive(ROOMY)).await;
    let Failure { kind, reason } = received.err().expect("it shared the queue");
    assert!(kind == Unavailable && reason.contains("another program"), "{reason}");
}

/// The URL of a way to `server` for one connection, on which each `é` turns into bytes that are not
/// UTF-8. lapin cannot send those itself.
fn garbling_url(server: &Server) -> String {
    let mut url = url::Url::parse(&server.url()).unwrap();
    let mut upstream = TcpStream::connect(&*url.socket_addrs(|| None).unwrap()).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    thread::spawn(move || {
        let (client, _) = listener.accept().unwrap();
        let (mut from, mut to) = (upstream.try_clone().unwrap(), client.try_clone().unwrap());
        thread::spawn(move || io::copy(&mut from, &mut to));
        let mut previous = 0;
        for byte in BufReader::new(client).bytes().map_while(Result::ok) {
            let is_garbled = [previous, byte] == "é".as_bytes();
            upstream.write_all(&[if is_garbled { 0xff } else { byte }])?;
            previous = byte;
        }
        io::Result::Ok(())
    });
    url.into()
}

#[tokio::test(flavor = "multi_thread")]
async fn message_that_cannot_be_parsed_is_named_as_the_cause() {
    for (id, routing_key, header) in [("é", "k", "h"), ("m", "é", "h"), ("m", "k", "é")] {
        let (server, fixture) = shared_fixture(Kind::RabbitMq).await;
        let topic = &fixture.topics[0];
        let client = PlainRabbitMq::connect(&garbling_url(server)).await.unwrap();
        let mut table = FieldTable::default();
        table.insert(header.into(), text(""));
        let properties = BasicProperties::default().with_message_id(id.into()).with_headers(table);
        let (channel, options) = (client.channel().await.unwrap(), Default::default());
        channel
            .basic_publish(topic.as_str().into(), routing_key.into(), options, b"", properties)
            .await
            .unwrap();

        let mut reader = fixture.subscribe(topic).await;
        let received = fixture.in_time("receive", reader.receive(ROOMY)).await;
        let Failure { kind, reason } = received.err().expect("it was parsed");
        let is_named = reason.contains("not UTF-8") && reason.contains(topic);
        assert!(kind == Unavailable && is_named, "{reason}");
    }
}
