//! Logs in to RabbitMQ, opens its default virtual host, and leaves.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Stream, connect, plain_login, read_sized, sized};
use crate::Endpoint;

/// A method frame on channel 0.
const FRAME_START: [u8; 3] = [1, 0, 0];
const FRAME_END: [u8; 1] = [0xCE];

/// The methods of AMQP's connection class.
#[derive(Clone, Copy, Debug)]
enum Method {
    Start = 10,
    StartOk = 11,
    Tune = 30,
    TuneOk = 31,
    Open = 40,
    OpenOk = 41,
    Close = 50,
    CloseOk = 51,
}

impl Method {
    fn id(self) -> [u8; 4] {
        [0, 10, 0, self as u8]
    }
}

pub(super) async fn check(endpoint: &Endpoint, address: SocketAddr) -> Result<()> {
    let stream = &mut *connect(endpoint, address).await?;
    stream.write_all(b"AMQP\0\0\x09\x01").await?;
    expect(stream, Method::Start).await?;
    let no_properties = sized(&[]);
    send(
        stream,
        Method::StartOk,
        &[&no_properties[..], b"\x05PLAIN", &plain_login(endpoint), b"\x05en_US"].concat(),
    )
    .await?;
    let limits = expect(stream, Method::Tune).await.context("RabbitMQ refused the login")?;
    send(stream, Method::TuneOk, &limits).await?;
    send(stream, Method::Open, b"\x01/\0\0").await?;
    expect(stream, Method::OpenOk).await?;
    // Reply code 200, with no text and no method to blame.
    send(stream, Method::Close, &[0, 200, 0, 0, 0, 0, 0]).await?;
    expect(stream, Method::CloseOk).await.map(drop)
}

async fn send(stream: &mut dyn Stream, method: Method, arguments: &[u8]) -> Result<()> {
    let payload = sized(&[&method.id(), arguments].concat());
    Ok(stream.write_all(&[&FRAME_START[..], &payload, &FRAME_END].concat()).await?)
}

/// Returns the method's arguments.
async fn expect(stream: &mut dyn Stream, method: Method) -> Result<Vec<u8>> {
    stream.flush().await?;
    let mut start = [0; 3];
    stream.read_exact(&mut start).await?;
    ensure!(start == FRAME_START, "the reply is in another protocol");
    let payload = read_sized(stream).await?;
    let _end = stream.read_u8().await?;
    Ok(payload
        .strip_prefix(&method.id())
        .with_context(|| format!("RabbitMQ did not send {method:?}"))?
        .to_vec())
}
