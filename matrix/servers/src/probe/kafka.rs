//! Logs in to a Kafka node, and asks it for the cluster's brokers.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Stream, connect, plain_login, read_sized, sized};
use crate::Endpoint;

/// Each request's API key and version.
const METADATA: [u8; 4] = [0, 3, 0, 1];
const SASL_HANDSHAKE: [u8; 4] = [0, 17, 0, 1];
const SASL_AUTHENTICATE: [u8; 4] = [0, 36, 0, 0];

/// Succeeds if the node at `address` lists itself among the live brokers, at that same address.
pub(super) async fn check(endpoint: &Endpoint, address: SocketAddr) -> Result<()> {
    let stream = &mut *connect(endpoint, address).await?;
    if endpoint.password.is_some() {
        for (api, body) in
            [(SASL_HANDSHAKE, b"\0\x05PLAIN".to_vec()), (SASL_AUTHENTICATE, plain_login(endpoint))]
        {
            let error = call(stream, api, &body).await?.as_slice().read_i16().await?;
            ensure!(error == 0, "Kafka refused the login with error {error}");
        }
    }
    let no_topics = [0; 4];
    let reply = call(stream, METADATA, &no_topics).await?;
    let mut reply = reply.as_slice();
    let mut ports = Vec::new();
    for _ in 0..reply.read_u32().await? {
        let _id = reply.read_i32().await?;
        skip_string(&mut reply).await?; // The host.
        ports.push(reply.read_u32().await?);
        skip_string(&mut reply).await?; // The rack.
    }
    ensure!(ports.contains(&address.port().into()), "Kafka advertises only the ports {ports:?}");
    Ok(())
}

async fn call(stream: &mut dyn Stream, api: [u8; 4], body: &[u8]) -> Result<Vec<u8>> {
    let (correlation_id, empty_client_id) = ([0; 4], [0; 2]);
    stream.write_all(&sized(&[&api[..], &correlation_id, &empty_client_id, body].concat())).await?;
    stream.flush().await?;
    Ok(read_sized(stream)
        .await?
        .get(correlation_id.len()..)
        .context("the reply is cut short")?
        .to_vec())
}

async fn skip_string(reply: &mut &[u8]) -> Result<()> {
    // A null has the length -1.
    let length = usize::try_from(reply.read_i16().await?).unwrap_or(0);
    *reply = reply.get(length..).context("the reply is cut short")?;
    Ok(())
}
