//! Exit statuses, and what errors say.

use std::net::TcpListener;

use crate::support::{Running, Sqlite, broken_server, command, counts, stormbox};

#[tokio::test]
async fn bad_usage_exits_with_2_and_never_quotes_a_password() {
    let database = Sqlite::migrated().await;
    let (sqlite, server) = (&database.url, broken_server());
    let secret = format!("app:hunter2@{server}");
    let (relay, other) =
        (format!("relay --database {sqlite} --broker amqp://{server}"), format!("amqp://{secret}"));
    for (line, cause) in [
        (String::new(), "Usage"),
        ("status".into(), "--database"),
        (format!("status postgres://{secret}/shop"), "unexpected argument"),
        (format!("status --database oracle://{secret}/shop"), "postgres://"),
        (format!("status --database postgres://app:hunter2/x@{server}/shop"), "URL"),
        (format!("migrate --database {sqlite} --table-prefix a;b"), "table_prefix"),
        (format!("migrate --database {sqlite} --schema shop"), "SQLite"),
        (format!("relay --database {sqlite}"), "--broker"),
        (format!("relay --database {sqlite} --broker nats://{secret}"), "kafka://"),
        (format!("relay --database {sqlite} --broker kafka://{server}?acks=1"), "acks"),
        (format!("{relay} --route orders"), "TOPIC=URL"),
        (format!("{relay} --route {other}"), "TOPIC=URL"),
        (format!("{relay} --route {other}?heartbeat=5"), "TOPIC=URL"),
        (format!("{relay} --route orders {other}"), "unexpected argument"),
        (format!("{relay} --route ={other}"), "the topic is empty"),
        (format!("{relay} --route orders="), r#"route for "orders": the broker's URL"#),
        (format!("{relay} --route orders=nats://{secret}"), "kafka://"),
        (format!("{relay} --route orders={other} --route orders={other}"), "two brokers"),
        (format!("dlq show mysql://{secret}/shop"), "<ID>"),
        (format!("dlq replay --database {sqlite}"), "ID"),
        (format!("dlq discard {} --all --database {sqlite}", uuid::Uuid::max()), "--all"),
    ] {
        let ended = stormbox(&line.split_whitespace().collect::<Vec<_>>()).await;
        ended.assert_failed(2, cause);
        assert!(!format!("{ended:?}").contains("hunter2"), "{ended:?}");
    }
}

#[tokio::test]
async fn unreachable_database_fails_the_work_and_says_so_in_json() {
    // It takes connections, and never answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut runs = Vec::new();
    for server in [broken_server(), silent.local_addr().unwrap()] {
        for (name, scheme) in [("status", "postgres"), ("migrate", "mysql")] {
            let url = format!("{scheme}://app:hunter2@{server}/shop");
            runs.push(Running::start(command(&[name, "--json", "--database", &url])));
        }
    }
    for run in runs {
        let ended = run.end().await;
        ended.assert_failed(1, "database");
        let object: serde_json::Value = serde_json::from_str(&ended.stdout).unwrap();
        assert!(ended.stderr.contains(object["error"].as_str().unwrap()), "{ended:?}");
        assert!(!format!("{ended:?}").contains("hunter2"), "{ended:?}");
    }
}

#[tokio::test]
async fn url_may_come_from_the_environment_which_help_does_not_show() {
    let database = Sqlite::migrated().await;
    let run = async |option| {
        let mut status = command(&["status", option]);
        status.env("STORMBOX_DATABASE", &database.url);
        Running::start(status).end().await
    };
    assert_eq!(run("--json").await.json(), counts(0, 0, 0));
    let help = run("--help").await;
    assert_eq!(help.status, Some(0));
    assert!(help.stdout.contains("STORMBOX_DATABASE") && !help.stdout.contains("shop.db"));
}
