//! Servers, and fixtures on them.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use stormbox::broker::{self, Incoming};
use stormbox::{Envelope, FailureKind, TokioClock};
use stormbox_conformance::broker::Fixture;
use stormbox_conformance::broker::plain::kafka::PlainKafka;
use stormbox_conformance::broker::plain::{self, Record};
use stormbox_conformance::broker::support::{Numbers, first_arrivals};
use stormbox_servers::{Kind, Options, Server};
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;

/// Runs a test of either broker once on each.
macro_rules! on_each_broker {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread")]
            async fn kafka() {
                super::$test(stormbox_servers::Kind::Kafka).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn rabbitmq() {
                super::$test(stormbox_servers::Kind::RabbitMq).await;
            }
        }
    )*};
}
pub(crate) use on_each_broker;

/// Low, so that only the server can know that a message is too large.
pub const MESSAGE_BYTES_MAX: usize = 20_000;

/// A server for one test, which may do anything to it.
pub async fn own_server(kind: Kind) -> Server {
    Server::start(kind, &Options { links: 1, ..Options::default() }).await.expect("a server")
}

/// A server for all the tests that do it no harm. It ends with this process.
pub async fn shared_server(kind: Kind) -> &'static Server {
    // Each test's own runtime ends with it.
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime"));
    static KAFKA: OnceCell<Server> = OnceCell::const_new();
    static RABBITMQ: OnceCell<Server> = OnceCell::const_new();
    let (server, limit) = match kind {
        Kind::Kafka => (&KAFKA, "message.max.bytes"),
        _ => (&RABBITMQ, "max_message_size"),
    };
    let start = server.get_or_init(move || async move {
        let settings = vec![(limit.to_owned(), MESSAGE_BYTES_MAX.to_string())];
        let options = Options { links: 0, settings, ..Options::default() };
        Server::start(kind, &options).await.expect("a server")
    });
    RUNTIME.spawn(start).await.expect("a server")
}

pub fn fresh_name(stem: &str) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!("{stem}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// New topics on `server`, and an adapter that reaches them at `url`.
pub async fn fixture(server: &Server, url: &str) -> Fixture {
    let topics = ["first", "second"].map(fresh_name);
    let consumers = ["billing", "audit"].map(fresh_name);
    let client = plain::connect(&server.url()).await.expect("a plain client");
    for topic in &topics {
        client.create_topic(topic, &[&consumers[0], &consumers[1]]).await.expect("a topic");
    }
    Fixture {
        broker: broker::open(url).expect("a valid URL"),
        clock: TokioClock::shared(),
        topics,
        consumers,
        missing_topic: fresh_name("missing"),
        refused_payload_bytes: MESSAGE_BYTES_MAX + 1,
    }
}

pub async fn shared_fixture(kind: Kind) -> (&'static Server, Fixture) {
    let server = shared_server(kind).await;
    (server, fixture(server, &server.url()).await)
}

/// A new Kafka topic with one partition and these settings.
pub async fn kafka_topic(server: &Server, settings: &[(&str, &str)]) -> String {
    let (client, topic) = (PlainKafka::new(&server.url()).expect("a client"), fresh_name("own"));
    client.create_topic_with(&topic, 1, settings).await.expect("a topic");
    topic
}

/// What an ordinary client finds in `topic`.
pub async fn records(server: &Server, topic: &str) -> Vec<Record> {
    let client = plain::connect(&server.url()).await.expect("a plain client");
    client.read_topic(topic).await.expect("the topic's records")
}

/// The labels in `topic`, without repeats.
pub async fn landed(server: &Server, topic: &str) -> Numbers {
    let labelled = |record: Record| Incoming {
        payload: record.payload.unwrap_or_default().into(),
        ..Incoming::default()
    };
    first_arrivals(&records(server, topic).await.into_iter().map(labelled).collect::<Vec<_>>())
}

pub async fn until(fixture: &Fixture, what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            fixture.clock.sleep(Duration::from_millis(20)).await;
        }
    };
    fixture.in_time(what, wait).await;
}

/// Publishes `run` again and again, as a relay would after an outage, until it is all confirmed.
pub async fn deliver_after_outage(fixture: &Fixture, topic: &str, run: Vec<Envelope>) {
    let runs = [run];
    let is_confirmed = async || {
        let Some(failure) = fixture.offer(topic, &runs).await.remove(0).failure else {
            return true;
        };
        assert!(is_outage(failure.kind), "an outage was blamed on a message: {failure:?}");
        false
    };
    until(fixture, "the wait for a confirm", is_confirmed).await;
}

pub fn is_outage(kind: FailureKind) -> bool {
    matches!(kind, FailureKind::Unavailable | FailureKind::Unknown)
}
