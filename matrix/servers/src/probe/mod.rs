//! Just enough of each broker's protocol to see that it serves clients. Their own tools take seconds to start.

mod kafka;
mod rabbitmq;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto::ring};

use crate::{Endpoint, Kind};

const REPLY_BYTES_MAX: u32 = 1 << 20;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(crate) async fn check(endpoint: &Endpoint, node: usize) -> Result<()> {
    match endpoint.kind.family() {
        Kind::Kafka => kafka::check(endpoint, endpoint.addresses[node]).await,
        Kind::RabbitMq => rabbitmq::check(endpoint, endpoint.addresses[node]).await,
        _ => bail!("{} is not a broker", endpoint.kind),
    }
}

async fn connect(endpoint: &Endpoint, address: SocketAddr) -> Result<Box<dyn Stream>> {
    let stream = TcpStream::connect(address).await?;
    let Some(ca_file) = &endpoint.ca_file else { return Ok(Box::new(stream)) };
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca_file)?)?;
    #[allow(
        deprecated,
        reason = "ring lacks only post-quantum ciphers, and spares the build of a second TLS library"
    )]
    let config = ClientConfig::builder_with_provider(Arc::new(ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(address.ip().into(), stream).await?))
}

/// The response of SASL's PLAIN mechanism, after its length in four bytes.
fn plain_login(endpoint: &Endpoint) -> Vec<u8> {
    sized(
        format!("\0{}\0{}", endpoint.user, endpoint.password.as_deref().unwrap_or_default())
            .as_bytes(),
    )
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

async fn read_sized(stream: &mut dyn Stream) -> Result<Vec<u8>> {
    let length = stream.read_u32().await?;
    ensure!(length <= REPLY_BYTES_MAX, "the reply is in another protocol");
    let mut bytes = vec![0; length as usize];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}
