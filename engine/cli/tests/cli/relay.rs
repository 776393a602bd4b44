//! A relay whose servers cannot be reached.

use crate::support::{Running, Sqlite, broken_server, command, counts, status};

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
