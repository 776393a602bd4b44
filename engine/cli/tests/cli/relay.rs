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

#[tokio::test]
async fn takes_its_settings_from_a_file_and_names_what_is_wrong_with_one() {
    let (database, file) = (Sqlite::migrated().await, tempfile::NamedTempFile::new().unwrap());
    database.execute("INSERT INTO stormbox_outbox (topic, payload) VALUES ('orders', '')").await;
    let (broker, path) = (format!("amqp://{}", broken_server()), file.path().to_str().unwrap());
    let relay = |settings: &str| {
        std::fs::write(path, settings).unwrap();
        command(&["relay", "--database", &database.url, "--broker", &broker, "--settings", path])
    };
    for (settings, expected) in [
        ("leese = '1m'", "unknown field `leese`"),
        ("[topics.orders]\nattempts_max = 0", "`attempts_max` of topic \"orders\" must be"),
    ] {
        let ended = Running::start(relay(settings)).end().await;
        assert!(ended.status == Some(2) && ended.stderr.contains(expected), "{ended:?}");
    }

    let running = Running::start(relay("\u{feff}lease = '2h'\r\n\r\n"));
    let long_leases = "SELECT count(*) FROM stormbox_relays
        WHERE expires_at > (unixepoch() + 3600) * 1000000";
    assert!(
        eventually(async || database.number(long_leases).await == 1).await,
        "{}",
        running.log()
    );
    assert_eq!(running.terminate().await.status, Some(0));
}
