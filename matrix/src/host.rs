//! A backend that is ready for clients, and the routes by which they reach it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use stormbox_servers::{Kind, Options, Proxy, Server};
use tempfile::TempDir;
use url::Url;

use crate::cell::Conditions;
use stormbox_matrix::backend::Backend;

pub struct Host {
    pub backend: Backend,
    /// For a client that no link fault touches.
    pub url: String,
    pub server: Option<Server>,
    free_links: Mutex<Vec<usize>>,
    _sqlite_folder: Option<TempDir>,
}

/// One process's way to a host, which can be broken on its own.
pub enum Route {
    Proxied {
        url: String,
        proxy: Proxy,
    },
    /// Kafka must advertise each proxy, so its links are made when it starts, and lent.
    Lent {
        host: Arc<Host>,
        link: usize,
    },
}

impl Host {
    /// `routes` is the most that will be open at once.
    pub async fn start(
        backend: &Backend,
        routes: usize,
        conditions: &Conditions,
    ) -> Result<Arc<Self>> {
        let links = if backend.family() == Some(Kind::Kafka) { routes } else { 0 };
        let (url, server, folder) = match backend {
            Backend::Sqlite => {
                let folder = tempfile::Builder::new().prefix("stormbox-sqlite-").tempdir()?;
                (format!("sqlite://{}/bank.db", folder.path().display()), None, Some(folder))
            }
            Backend::Given(_, url) => (url.clone(), None, None),
            Backend::Started(kind) => {
                let (provider, secure) = (Some(conditions.provider), conditions.secure);
                let options = Options { provider, secure, links, ..Options::default() };
                let server = Server::start(*kind, &options).await?;
                (server.url(), Some(server), None)
            }
        };
        let (backend, free_links) = (backend.clone(), Mutex::new((0..links).collect()));
        Ok(Arc::new(Self { backend, url, server, free_links, _sqlite_folder: folder }))
    }

    pub fn server(&self) -> &Server {
        self.server.as_ref().expect("only a started server is killed or lends a link")
    }

    pub fn logs(&self) -> Vec<PathBuf> {
        let of =
            |server: &Server| Vec::from_iter((0..server.nodes()).map(|n| server.log(n).into()));
        self.server.as_ref().map(of).unwrap_or_default()
    }

    pub async fn route(self: &Arc<Self>) -> Result<Route> {
        let default_port = match self.backend.family() {
            Some(Kind::Kafka) => {
                let link = self.free_links.lock().unwrap().pop().context("no link is free")?;
                return Ok(Route::Lent { host: self.clone(), link });
            }
            Some(Kind::Postgres) => 5432,
            Some(Kind::MySql) => 3306,
            _ => 5672,
        };
        let mut url = Url::parse(&self.url)?;
        // A name may have addresses on which nothing listens.
        let addresses = url.socket_addrs(|| Some(default_port))?;
        let server = tokio::net::TcpStream::connect(&addresses[..]).await?.peer_addr()?;
        let proxy = Proxy::start(server).await?;
        let address = proxy.addresses()[0];
        (url.set_ip_host(address.ip()).and(url.set_port(Some(address.port()))))
            .map_err(|()| anyhow!("the URL has no host"))?;
        Ok(Route::Proxied { url: url.into(), proxy })
    }
}

impl Route {
    pub fn url(&self) -> String {
        match self {
            Self::Proxied { url, .. } => url.clone(),
            Self::Lent { host, link } => host.server().link(*link).url(),
        }
    }

    pub fn proxy(&self) -> &Proxy {
        match self {
            Self::Proxied { proxy, .. } => proxy,
            Self::Lent { host, link } => host.server().link(*link),
        }
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        self.proxy().cut();
        if let Self::Lent { host, link } = &*self {
            self.proxy().heal();
            host.free_links.lock().unwrap().push(*link);
        }
    }
}
