//! Relays on real servers, fed by plain SQL and read by a plain client.

use stormbox_conformance::broker::plain::{self, Record};
use stormbox_servers::{Kind, Options, Server};

use crate::support::{Running, command, counts, eventually, status, stormbox};

const ID: &str = "0193a1b2-c3d4-7e5f-8a6b-7c8d9e0fabcd";
const PAYLOAD: &str = r#"{"a": null, "b": [], "c": 1234567890123456789012345.0}"#;

#[tokio::test(flavor = "multi_thread")]
async fn postgres_to_kafka() {
    relays_outlast_outages_and_hand_over(Kind::Postgres, Kind::Kafka).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mysql_to_rabbitmq() {
    relays_outlast_outages_and_hand_over(Kind::MySql, Kind::RabbitMq).await;
}

async fn relays_outlast_outages_and_hand_over(database: Kind, broker: Kind) {
    let options = Options { secure: true, links: 0, ..Options::default() };
    let database = Server::start(database, &options).await.unwrap();
    let broker = Server::start(broker, &options).await.unwrap();
    let url = &database.url();
    stormbox(&["migrate", "--json", "--database", url]).await.json();
    let enqueue = async |payload: &str| {
        let insert = format!(
            "INSERT INTO stormbox_outbox (topic, message_key, payload)
            VALUES ('orders', 'order-7', '{payload}')"
        );
        database.sql(&insert).await.unwrap();
    };
    let start_relay = || {
        let broker = broker.url();
        Running::start(command(&["relay", "--log=trace", "--database", url, "--broker", &broker]))
    };
    let drains = async |relay: &Running| {
        let is_empty = eventually(async || status(url).await == counts(0, 0, 0)).await;
        assert!(is_empty, "{}:\n{}", status(url).await, relay.log());
    };

    let insert = format!(
        r#"INSERT INTO stormbox_outbox (id, topic, message_key, kind, headers, payload)
        VALUES ('{ID}', 'orders', 'order-7', 'placed', '{{"tenant": "007"}}', '{PAYLOAD}')"#
    );
    database.sql(&insert).await.unwrap();
    let enqueued_at = database.sql("SELECT enqueued_at FROM stormbox_outbox").await.unwrap();

    // It starts with no database, no broker and no topic, and they come one by one.
    database.kill().await.unwrap();
    broker.kill().await.unwrap();
    let mut first = start_relay();
    first.logs("trying again", 1).await;
    database.restart().await.unwrap();
    first.logs("orders", 1).await;
    broker.restart().await.unwrap();
    let is_kafka = broker.endpoint().kind == Kind::Kafka;
    first.logs(if is_kafka { "does not exist" } else { "no exchange" }, 1).await;
    assert_eq!(status(url).await, counts(1, 0, 0));
    let client = plain::connect(&broker.url()).await.unwrap();
    client.create_topic("orders", &[]).await.unwrap();
    drains(&first).await;

    database.kill().await.unwrap();
    database.restart().await.unwrap();
    enqueue("").await;
    drains(&first).await;

    // Nothing is left for the next relay to wait out.
    let first = first.terminate().await;
    let held = "SELECT count(owner) + (SELECT count(*) FROM stormbox_relays) FROM stormbox_lanes";
    assert_eq!(database.sql(held).await.unwrap(), "0", "{first:?}");
    enqueue("last").await;
    let second = start_relay();
    drains(&second).await;

    for ended in [first, second.terminate().await] {
        assert_eq!(ended.status, Some(0), "{ended:?}");
        for server in [&database, &broker] {
            assert!(!ended.stderr.contains(server.endpoint().password.as_ref().unwrap()));
        }
    }
    let mut records = client.read_topic("orders").await.unwrap();
    // The database's crash may have undone a delete.
    records.dedup();
    let payloads: Vec<_> = records.iter().map(|record| record.payload.as_deref()).collect();
    assert_eq!(payloads, [PAYLOAD, "", "last"].map(|payload| Some(payload.as_bytes())));
    records[0].headers.sort();
    let wanted = Record {
        id: Some(ID.into()),
        key: Some("order-7".into()),
        kind: Some("placed".into()),
        headers: vec![
            ("stormbox-enqueued-at".into(), enqueued_at),
            ("tenant".into(), "007".into()),
        ],
        ..records[0].clone()
    };
    assert_eq!(records[0], wanted);
}
