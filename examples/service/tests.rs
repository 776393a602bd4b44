//! Run it under `with-servers postgres kafka`.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use stormbox_conformance::broker::plain;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;

const GIVE_UP_AFTER: Duration = Duration::from_secs(90);

#[tokio::test(flavor = "multi_thread")]
async fn a_posted_order_is_invoiced_once_through_kafka() -> Result<()> {
    let url = |name| std::env::var(name).with_context(|| format!("{name} must name a test server"));
    let (database, broker) = (url("STORMBOX_POSTGRES_URL")?, url("STORMBOX_KAFKA_URL")?);
    let kafka = plain::connect(&broker).await?;
    kafka.create_topic("orders", &[]).await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (address, stop) = (listener.local_addr()?, CancellationToken::new());

    let customer = async {
        let _on_leaving = stop.clone().drop_guard();
        for (order, cents) in [(1, 250), (2, 75)] {
            let placed = request(address, "POST /orders", json!({ "cents": cents })).await?;
            assert_eq!(placed, json!({ "order": order, "cents": cents }));
            let get = format!("GET /invoices/{order}");
            while request(address, &get, Value::Null).await? == json!([]) {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            assert_eq!(request(address, &get, Value::Null).await?, json!([cents]));
        }
        anyhow::Ok(())
    };
    let service = crate::serve(listener, &database, &broker, stop.clone());
    tokio::time::timeout(GIVE_UP_AFTER, async { tokio::try_join!(service, customer) }).await??;

    let mut keys = Vec::from_iter(kafka.read_topic("orders").await?.into_iter().map(|it| it.key));
    keys.sort();
    keys.dedup();
    assert_eq!(keys, [Some("1".into()), Some("2".into())]);
    Ok(())
}

async fn request(address: SocketAddr, line: &str, body: Value) -> Result<Value> {
    let (mut stream, body) = (TcpStream::connect(address).await?, body.to_string());
    let headers = format!("content-type: application/json\r\ncontent-length: {}", body.len());
    stream.write_all(format!("{line} HTTP/1.0\r\n{headers}\r\n\r\n{body}").as_bytes()).await?;
    let mut response = String::new();
    stream.read_to_string(&mut response).await?;
    let (head, body) = response.split_once("\r\n\r\n").context("the response has no body")?;
    ensure!(head.starts_with("HTTP/1.0 200"), "{line}: {response}");
    Ok(serde_json::from_str(body)?)
}
