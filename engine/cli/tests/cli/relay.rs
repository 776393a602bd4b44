//! A relay whose servers cannot be reached.

use std::net::TcpListener;

use crate::support::{Running, Sqlite, broken_server, command, counts, eventually, status};

#[tokio::test]
async fn outlasts_a_broker_that_is_down_from_the_start() {
    let server = broken_server();
    let login = "security.protocol=SASL_PLAINTEXT&sasl.mechanism=PLAIN&sasl.username=app";
    for broker in [
        format!("amqp://app:hunter2@{server}"),
        format!("kafka://{server}?{login}&sasl.password=hunter2&debug=all"),
    ] {
        let database = Sqlite::migrated().await;
        database
            .execute("INSERT INTO stormbox_outbox (topic, payload) VALUES ('orders', 'card')")
            .await;
        let arguments = ["relay", "--log=trace", "--database", &database.url, "--broker", &broker];
        let mut relay = Running::start(command(&arguments));
        relay.logs("WARN", 2).await;

        let ended = relay.terminate().await;
        assert_eq!(ended.status, Some(0), "{ended:?}");
        assert!(!ended.stderr.contains("hunter2") && !ended.stderr.contains("card"), "{ended:?}");
        assert_eq!(status(&database.url).await, counts(1, 0, 0));
        assert_eq!(database.number("SELECT count(*) FROM stormbox_relays").await, 0);
    }
}

#[tokio::test]
async fn a_routed_topic_goes_to_its_own_broker_alone() {
    let database = Sqlite::migrated().await;
    database.execute("INSERT INTO stormbox_outbox (topic, payload) VALUES ('audit', '')").await;
    let [default, routed] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let url = |server: &TcpListener| {
        server.set_nonblocking(true).unwrap();
        format!("amqp://{}", server.local_addr().unwrap())
    };
    let (broker, route) = (url(&default), format!("audit={}?heartbeat=5", url(&routed)));
    let arguments = ["relay", "--database", &database.url, "--broker", &broker, "--route", &route];
    let relay = Running::start(command(&arguments));

    assert!(eventually(async || routed.accept().is_ok()).await, "{}", relay.log());
    assert_eq!(relay.terminate().await.status, Some(0));
    assert!(default.accept().is_err());
}

#[tokio::test]
async fn outlasts_a_database_that_is_down_from_the_start() {
    let server = broken_server();
    let broker = format!("amqp://{server}");
    for scheme in ["postgres", "mysql"] {
        let database = format!("{scheme}://app:hunter2@{server}/shop");
        let arguments = ["relay", "--log=trace", "--database", &database, "--broker", &broker];
        let mut relay = Running::start(command(&arguments));
        relay.logs("trying again", 3).await;

        let ended = relay.terminate().await;
        assert_eq!(ended.status, Some(0), "{ended:?}");
        assert!(!ended.stderr.contains("hunter2"), "{ended:?}");
    }
}
