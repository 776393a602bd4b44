use std::io::{ErrorKind, Result};
use std::time::{Duration, Instant};

use stormbox_servers::{Direction, Proxy};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::soon;

/// How long to listen for bytes that must not come. A slow machine can only make such a check pass.
const SILENCE: Duration = Duration::from_millis(100);

struct Rig {
    proxy: Proxy,
    listener: TcpListener,
}

impl Rig {
    async fn new() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        Ok(Rig { proxy: Proxy::start(listener.local_addr()?).await?, listener })
    }

    /// The client's end and the server's.
    async fn connect(&self) -> Result<(TcpStream, TcpStream)> {
        let client = TcpStream::connect(self.proxy.addresses()[0]).await?;
        Ok((client, soon(self.listener.accept()).await?.0))
    }

    async fn assert_refuses(&self) {
        let attempt =
            async { TcpStream::connect(self.proxy.addresses()[0]).await?.read_u8().await };
        assert_eq!(soon(attempt).await.unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_silent(self.listener.accept()).await;
    }
}

async fn assert_silent(event: impl Future) {
    assert!(tokio::time::timeout(SILENCE, event).await.is_err(), "something came through");
}

async fn assert_flows(from: &mut TcpStream, to: &mut TcpStream) -> Result<()> {
    from.write_u8(7).await?;
    assert_eq!(soon(to.read_u8()).await?, 7);
    Ok(())
}

async fn assert_reset(stream: &mut TcpStream) {
    assert_eq!(soon(stream.read_u8()).await.unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[tokio::test]
async fn carries_more_than_it_can_hold_and_then_a_half_close() -> Result<()> {
    let rig = Rig::new().await?;
    let (mut client, mut server) = rig.connect().await?;
    let sent = (0..5_000_000_u32).flat_map(u32::to_be_bytes).collect::<Vec<_>>();
    let mut received = Vec::new();
    rig.proxy.stall(Direction::Both);
    let send = async { client.write_all(&sent).await.and(client.shutdown().await) };
    let receive = async {
        assert_silent(server.read_u8()).await;
        rig.proxy.heal();
        server.read_to_end(&mut received).await
    };
    soon(async { tokio::try_join!(send, receive) }).await?;
    assert!(received == sent);
    assert_flows(&mut server, &mut client).await
}

#[tokio::test]
async fn cut_resets_both_ends_and_refuses_until_healed() -> Result<()> {
    let rig = Rig::new().await?;
    let (mut client, mut server) = rig.connect().await?;
    rig.proxy.cut();
    assert_reset(&mut client).await;
    assert_reset(&mut server).await;
    rig.assert_refuses().await;

    rig.proxy.heal();
    let (mut client, mut server) = rig.connect().await?;
    assert_flows(&mut client, &mut server).await
}

#[tokio::test]
async fn cut_that_heals_at_once_still_loses_held_bytes() -> Result<()> {
    let rig = Rig::new().await?;
    let (mut client, mut server) = rig.connect().await?;
    rig.proxy.stall(Direction::Both);
    client.write_u8(1).await?;
    assert_silent(server.read_u8()).await;
    rig.proxy.cut();
    rig.proxy.heal();
    assert_reset(&mut server).await;
    Ok(())
}

#[tokio::test]
async fn stall_holds_only_its_direction() -> Result<()> {
    for direction in [Direction::ToServer, Direction::ToClient] {
        let rig = Rig::new().await?;
        let (client, server) = rig.connect().await?;
        let (mut from, mut to) =
            if direction == Direction::ToServer { (client, server) } else { (server, client) };
        rig.proxy.stall(direction);
        from.write_u8(1).await?;
        assert_flows(&mut to, &mut from).await?;
        assert_silent(to.read_u8()).await;
        rig.proxy.heal();
        assert_eq!(soon(to.read_u8()).await?, 1);
    }
    Ok(())
}

#[tokio::test]
async fn stall_hides_a_dead_client() -> Result<()> {
    let rig = Rig::new().await?;
    let (client, mut server) = rig.connect().await?;
    rig.proxy.stall(Direction::Both);
    client.set_zero_linger()?;
    drop(client);
    assert_silent(server.read_u8()).await;
    rig.proxy.heal();
    assert_reset(&mut server).await;
    Ok(())
}

#[tokio::test]
async fn delay_holds_bytes_for_its_length_or_until_healed() -> Result<()> {
    let rig = Rig::new().await?;
    let (mut client, mut server) = rig.connect().await?;
    rig.proxy.delay(SILENCE);
    let start = Instant::now();
    assert_flows(&mut client, &mut server).await?;
    assert_flows(&mut server, &mut client).await?;
    // A lower bound, which no slow machine can break.
    assert!(start.elapsed() >= 2 * SILENCE);

    rig.proxy.delay(Duration::from_secs(3600));
    client.write_u8(1).await?;
    assert_silent(server.read_u8()).await;
    rig.proxy.heal();
    assert_eq!(soon(server.read_u8()).await?, 1);
    Ok(())
}
