//! Every server starts, answers, dies, comes back with its data, and leaves nothing behind.

use std::fs;

use anyhow::Result;
use stormbox_servers::{Endpoint, Kind, Options, Server};
use tokio::net::TcpStream;

use crate::support::{Footprint, containers, my_turn, soon};

macro_rules! lifecycle_tests {
    ($($name:ident: $kind:ident),*) => {$(
        mod $name {
            #[tokio::test]
            async fn plain() -> anyhow::Result<()> {
                super::lifecycle(super::Kind::$kind, false).await
            }

            #[tokio::test]
            async fn secure() -> anyhow::Result<()> {
                super::lifecycle(super::Kind::$kind, true).await
            }
        }
    )*};
}

lifecycle_tests!(
    postgres18: Postgres, postgres15: Postgres15, pgbouncer: PgBouncer, mysql: MySql, mariadb: MariaDb, kafka: Kafka,
    rabbitmq: RabbitMq
);

async fn lifecycle(kind: Kind, secure: bool) -> Result<()> {
    let _turn = my_turn().await;
    let earlier = containers();
    let server = Server::start(kind, &Options { secure, ..Options::default() }).await?;
    let footprint = || Footprint::of(server.log(0).parent().unwrap().into(), &earlier);
    footprint().assert_running_on(server.provider());
    if secure {
        refuses_intruders(&server).await?;
    }
    if matches!(kind.family(), Kind::Kafka | Kind::RabbitMq) {
        links_fail_separately(&server).await?;
    }
    write_mark(&server).await?;

    server.kill().await?;
    assert_eq!(footprint().processes(), [""; 0]);
    assert!(TcpStream::connect(server.endpoint().addresses[0]).await.is_err());

    server.restart().await?;
    assert!(read_marks(&server).await?.lines().any(|line| line == "survivor"));
    assert!(fs::metadata(server.log(0))?.len() > 0);

    let footprint = footprint();
    drop(server);
    assert_eq!(footprint.leftovers(), [""; 0]);
    Ok(())
}

async fn write_mark(server: &Server) -> Result<String> {
    match server.endpoint().kind.family() {
        Kind::Kafka => topics(server, 0, "--create --topic survivor").await,
        Kind::RabbitMq => server.shell(0, "rabbitmqctl add_vhost survivor").await,
        _ => {
            server
                .sql("CREATE TABLE marks (mark text); INSERT INTO marks VALUES ('survivor')")
                .await
        }
    }
}

async fn read_marks(server: &Server) -> Result<String> {
    match server.endpoint().kind.family() {
        Kind::Kafka => topics(server, 0, "--list").await,
        Kind::RabbitMq => server.shell(0, "rabbitmqctl list_vhosts").await,
        _ => server.sql("SELECT mark FROM marks").await,
    }
}

/// Runs Kafka's topic tool, which logs in with SCRAM if the server is secure.
async fn topics(server: &Server, node: usize, arguments: &str) -> Result<String> {
    let Endpoint { user, password, addresses, .. } = server.endpoint();
    let settings = password.as_ref().map_or(String::new(), |password| {
        format!(
            "security.protocol=SASL_SSL\nssl.truststore.type=PEM\nssl.truststore.location=ca.pem\n\
             sasl.mechanism=SCRAM-SHA-256\nsasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule \
             required username=\"{user}\" password=\"{password}\";"
        )
    });
    let tool = "java org.apache.kafka.tools.TopicCommand --command-config client";
    server
        .shell(
            node,
            &format!(
                "echo '{settings}' >client; {tool} --bootstrap-server {} {arguments}",
                addresses[node]
            ),
        )
        .await
}

async fn links_fail_separately(server: &Server) -> Result<()> {
    server.link(0).cut();
    assert!(soon(server.link(0).endpoint().check_broker()).await.is_err());
    soon(server.link(7).endpoint().check_broker()).await?;
    server.link(0).heal();
    soon(server.link(0).endpoint().check_broker()).await
}

async fn refuses_intruders(server: &Server) -> Result<()> {
    let endpoint = server.endpoint();
    let psql = format!(
        "psql -w -h 127.0.0.1 -p {} -U stormbox -c 'SELECT 1'",
        endpoint.addresses[0].port()
    );
    let mysql = format!("{} --defaults-file=client.cnf -e 'SELECT 1'", endpoint.kind);
    let (wrong_password, no_tls) = match endpoint.kind {
        Kind::Kafka | Kind::RabbitMq => {
            let wrong_password = Endpoint { password: Some("wrong".into()), ..endpoint.clone() };
            assert!(
                soon(wrong_password.check_broker())
                    .await
                    .unwrap_err()
                    .to_string()
                    .contains("refused the login")
            );
            assert!(
                soon(Endpoint { ca_file: None, ..endpoint.clone() }.check_broker()).await.is_err()
            );
            return Ok(());
        }
        Kind::MySql => (
            format!("{mysql} --password=wrong"),
            format!("{mysql} --ssl-mode=DISABLED --get-server-public-key"),
        ),
        Kind::MariaDb => (
            format!("{mysql} --password=wrong"),
            format!("{mysql} --skip-ssl-verify-server-cert --skip-ssl"),
        ),
        _ => (format!("PGPASSWORD=wrong {psql}"), format!("PGSSLMODE=disable {psql}")),
    };
    let refusals = [
        (wrong_password, &["authentication failed", "Access denied"][..]),
        (no_tls, &["no encryption", "SSL required", "insecure transport", "Access denied"]),
    ];
    for (script, reasons) in refusals {
        let error = server.shell(0, &script).await.expect_err(&script).to_string();
        assert!(reasons.iter().any(|reason| error.contains(reason)), "{script}: {error}");
    }
    Ok(())
}

#[tokio::test]
async fn kafka_cluster_outlasts_a_node_and_takes_it_back() -> Result<()> {
    let _turn = my_turn().await;
    let earlier = containers();
    let server = Server::start(Kind::Kafka3, &Options::default()).await?;
    links_fail_separately(&server).await?;
    write_mark(&server).await?;
    let described = topics(&server, 0, "--describe --topic survivor").await?;
    assert!(
        described.contains("ReplicationFactor: 3") && described.contains("min.insync.replicas=2"),
        "{described}"
    );

    server.kill_node(0).await?;
    assert!(soon(server.endpoint().check_broker()).await.is_err());
    assert_eq!(topics(&server, 1, "--list").await?, "survivor");
    server.restart_node(0).await?;
    links_fail_separately(&server).await?;

    server.kill().await?;
    server.restart().await?;
    assert_eq!(read_marks(&server).await?, "survivor");

    let footprint = Footprint::of(server.log(0).parent().unwrap().into(), &earlier);
    drop(server);
    assert_eq!(footprint.leftovers(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn kill_ends_a_busy_postgres_backend() -> Result<()> {
    let _turn = my_turn().await;
    let server = Server::start(Kind::Postgres, &Options::default()).await?;
    let spin = server.sql("DO $$ BEGIN LOOP END LOOP; END $$");
    let kill = async {
        while server.sql("SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'DO%'").await?
            == "0"
        {}
        server.kill().await
    };
    let (spun, killed) = soon(async { tokio::join!(spin, kill) }).await;
    assert!(spun.is_err());
    killed
}

#[tokio::test]
async fn settings_reach_the_server_and_a_bad_one_is_named() -> Result<()> {
    let _turn = my_turn().await;
    let with = |name: &str| Options {
        settings: vec![(name.into(), "'7MB'".into())],
        ..Options::default()
    };
    let server = Server::start(Kind::Postgres, &with("work_mem")).await?;
    assert_eq!(server.sql("SHOW work_mem; SHOW wal_level; SHOW fsync").await?, "7MB\nlogical\non");

    let error =
        Server::start(Kind::Postgres, &with("no_such_setting")).await.err().expect("it started");
    assert!(format!("{error:#}").contains("no_such_setting"), "{error:#}");
    Ok(())
}
