//! The servers, and the settings that they have for every subject.

use anyhow::Result;
use stormbox_servers::{Kind, Options, Provider, Server};

/// Commits stay durable: `fsync` is on, and MySQL syncs its redo log and its binlog.
fn settings(kind: Kind) -> &'static [(&'static str, &'static str)] {
    match kind {
        Kind::Postgres => &[
            ("shared_buffers", "2GB"),
            ("max_wal_size", "8GB"),
            // Debezium's slot keeps segments from being reused, and no other subject should pay
            // for filling new ones with zeros.
            ("min_wal_size", "8GB"),
            ("wal_init_zero", "off"),
            // It counts only in a database that asks for it, which `idle` does.
            ("shared_preload_libraries", "pg_stat_statements"),
            ("pg_stat_statements.track", "none"),
            ("compute_query_id", "off"),
        ],
        Kind::MySql => &[("innodb_buffer_pool_size", "2G"), ("innodb_redo_log_capacity", "2G")],
        // A deleted topic frees its disk now, and not in the middle of the next run.
        Kind::Kafka => &[
            ("log.segment.delete.delay.ms", "1000"),
            ("log.initial.task.delay.ms", "0"),
            // A stalled disk must not fence the only broker.
            ("broker.session.timeout.ms", "60000"),
        ],
        _ => &[],
    }
}

/// A server of the user's, or one that we started.
pub(super) struct Host {
    pub url: String,
    /// Its first process, if we started it.
    pub process: Option<u32>,
    _server: Option<Server>,
}

impl Host {
    pub fn given(url: &str) -> Self {
        Self { url: url.into(), process: None, _server: None }
    }

    /// From local programs, since a container would put a proxy in the way and hide its CPU time.
    pub async fn start(kind: Kind) -> Result<Self> {
        let settings = settings(kind).iter().map(|&(name, value)| (name.into(), value.into()));
        let options = Options {
            provider: Some(Provider::Local),
            links: 0,
            for_load: true,
            settings: settings.collect(),
            ..Options::default()
        };
        let server = Server::start(kind, &options).await?;
        Ok(Self { url: server.url(), process: server.process_id(0).await, _server: Some(server) })
    }
}
