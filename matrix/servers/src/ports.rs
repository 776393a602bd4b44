//! Loopback ports that stay ours while the server on them is down.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the range from which the kernel numbers outgoing connections, one of which could otherwise take the port of
/// a killed server.
const RANGE: Range<u16> = 20_000..32_000;
const TRIES_MAX: usize = 1_000;

/// Holds the UDP twin of each TCP port that it gave out, as a lock that other test processes see too.
#[derive(Default)]
pub(crate) struct Ports(Vec<UdpSocket>);

impl Ports {
    pub fn reserve(&mut self) -> Result<u16> {
        let lock_if_free = |port| {
            let lock = UdpSocket::bind(loopback(port)).ok()?;
            TcpListener::bind(loopback(port)).ok()?;
            Some((port, lock))
        };
        let (port, lock) = (0..TRIES_MAX)
            .find_map(|_| lock_if_free(fastrand::u16(RANGE)))
            .with_context(|| format!("no free loopback port in {RANGE:?}"))?;
        self.0.push(lock);
        Ok(port)
    }
}

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}
