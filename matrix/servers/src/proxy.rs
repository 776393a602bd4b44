//! A TCP proxy on loopback that breaks on request.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::ports::loopback;

const CHUNK_BYTES_MAX: usize = 64 * 1024;
/// With this many chunks held in one direction, the proxy stops reading, and TCP holds the sender back.
const CHUNKS_HELD_MAX: usize = 64;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// Which bytes a stall holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Requests: the server hears nothing.
    ToServer,
    /// Replies: the server acts, and the client does not learn of it.
    ToClient,
    /// Both, as in a partition.
    Both,
}

#[derive(Clone, Copy, Default)]
struct Faults {
    cut: bool,
    /// Counted, so that a cut which heals before a connection's task has run still resets that connection.
    cuts: u64,
    stalled: Option<Direction>,
    delay: Duration,
}

/// Forwards TCP connections, on the tokio runtime that started it, until it is dropped. A fault applies to open
/// connections and to new ones, and lasts until [`Proxy::heal`].
pub struct Proxy {
    addresses: Vec<SocketAddr>,
    faults: watch::Sender<Faults>,
    _listeners: JoinSet<()>,
}

impl Proxy {
    /// Forwards a free loopback port to `server`.
    pub async fn start(server: SocketAddr) -> io::Result<Self> {
        Self::with_routes([(0, server)]).await
    }

    /// Forwards each loopback port to its server. The routes fail together.
    pub(crate) async fn with_routes(
        routes: impl IntoIterator<Item = (u16, SocketAddr)>,
    ) -> io::Result<Self> {
        let faults = watch::Sender::new(Faults::default());
        let (mut addresses, mut listeners) = (Vec::new(), JoinSet::new());
        for (port, server) in routes {
            let listener = TcpListener::bind(loopback(port)).await?;
            addresses.push(listener.local_addr()?);
            listeners.spawn(accept(listener, server, faults.subscribe()));
        }
        Ok(Proxy { addresses, faults, _listeners: listeners })
    }

    /// Where clients connect: one address for each server behind the proxy.
    pub fn addresses(&self) -> &[SocketAddr] {
        &self.addresses
    }

    /// Resets every connection at both ends, losing any held bytes. New ones are reset before they reach the server.
    pub fn cut(&self) {
        self.faults.send_modify(|faults| (faults.cut, faults.cuts) = (true, faults.cuts + 1));
    }

    /// Holds bytes without losing them, in place of any earlier stall. A close is held too, so one end does not learn
    /// that the other has died.
    pub fn stall(&self, direction: Direction) {
        self.faults.send_modify(|faults| faults.stalled = Some(direction));
    }

    /// Makes bytes take this much longer in each direction.
    pub fn delay(&self, delay: Duration) {
        self.faults.send_modify(|faults| faults.delay = delay);
    }

    /// Ends every fault, and delivers what was held.
    pub fn heal(&self) {
        self.faults
            .send_modify(|faults| *faults = Faults { cuts: faults.cuts, ..Faults::default() });
    }
}

async fn accept(listener: TcpListener, server: SocketAddr, faults: watch::Receiver<Faults>) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((client, _)) => {
                let cuts = faults.borrow().cuts;
                connections.spawn(serve(client, server, faults.clone(), cuts));
            }
            // Out of file descriptors, most likely.
            Err(_) => sleep(ACCEPT_RETRY).await,
        }
        while connections.try_join_next().is_some() {}
    }
}

async fn serve(
    mut client: TcpStream,
    address: SocketAddr,
    faults: watch::Receiver<Faults>,
    cuts: u64,
) {
    // With no linger, dropping a socket resets it. That is how every ending but an orderly close should look, even a
    // cut that comes while we are still connecting.
    let _ = client.set_zero_linger();
    let mut watcher = faults.clone();
    let forward = async {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_zero_linger()?;
        let mut server = socket.connect(address).await?;
        server.set_nodelay(true)?;
        client.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::try_join!(
            carry(from_client, to_server, Direction::ToServer, faults.clone()),
            carry(from_server, to_client, Direction::ToClient, faults.clone()),
        )?;
        #[allow(deprecated, reason = "it can block only when given a duration")]
        client.set_linger(None).and(server.set_linger(None))
    };
    tokio::select! {
        biased;
        _ = watcher.wait_for(|faults| faults.cut || faults.cuts != cuts) => {}
        _ = forward => {}
    }
}

/// Carries one direction of a connection. An error means that the sender's reset has come through.
async fn carry(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    direction: Direction,
    mut faults: watch::Receiver<Faults>,
) -> io::Result<()> {
    // Reading runs ahead of writing, so that a delay adds latency instead of a pause for each chunk.
    let (held, mut due) = mpsc::channel(CHUNKS_HELD_MAX);
    let read = async {
        let mut buffer = vec![0; CHUNK_BYTES_MAX];
        loop {
            let chunk = from.read(&mut buffer).await.map(|length| buffer[..length].to_vec());
            let last = !chunk.as_ref().is_ok_and(|bytes| !bytes.is_empty());
            if held.send((Instant::now(), chunk)).await.is_err() || last {
                return std::future::pending().await;
            }
        }
    };
    let write = async {
        while let Some((read_at, chunk)) = due.recv().await {
            await_turn(&mut faults, direction, read_at).await?;
            let bytes = chunk?;
            // If the receiver is gone, the other direction says so, subject to its own faults.
            if bytes.is_empty() || to.write_all(&bytes).await.is_err() {
                break;
            }
        }
        let _ = to.shutdown().await;
        Ok(())
    };
    tokio::select! {
        outcome = write => outcome,
        never = read => never,
    }
}

async fn await_turn(
    faults: &mut watch::Receiver<Faults>,
    direction: Direction,
    read_at: Instant,
) -> io::Result<()> {
    loop {
        let Faults { stalled, delay, .. } = *faults.borrow_and_update();
        let flows =
            stalled.is_none_or(|stalled| stalled != direction && stalled != Direction::Both);
        if flows && read_at.elapsed() >= delay {
            return Ok(());
        }
        tokio::select! {
            changed = faults.changed() => changed.map_err(io::Error::other)?,
            () = sleep_until(read_at + delay), if flows => {}
        }
    }
}
