//! The store itself, and which operation answers which call.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use sqlx::{ConnectOptions as _, Connection};
use uuid::Uuid;

use super::dialect::{ConnectOptions, Purpose};
use super::floors::Floors;
use super::link::Link;
use super::packed::SmallTopics;
use super::pool::Pool;
use super::statement::{Names, Statement};
use super::turnstile::Turnstile;
use super::{ConfigError, Dialect, Options, Result};
use super::{archive, ids, inbox, insert, leases, migrate, read, scheduled, settle, survey};
use crate::Envelope;
use crate::store::{
    Admission, Arrival, Change, Claimed, Confirmed, Fence, Lease, Limit, Member, Promotion,
    RelayId, Row, RowId, Scheduled, Sighting, Store, Topic, Transaction, Transactional,
};

/// The outbox and inbox tables in one database. Clones share their connections.
///
/// It opens connections of its own as it needs them, so making one needs no server. Handlers,
/// heartbeats and the rest of the relay each have their own, and cannot starve one another.
pub struct SqlStore<DB: Dialect> {
    pub(super) shared: Arc<Shared<DB>>,
}

pub(super) struct Shared<DB: Dialect> {
    pub connect: ConnectOptions<DB>,
    pub schema: Option<String>,
    pub names: Names,
    pub relaying: Arc<Pool<Link<DB>>>,
    pub heartbeats: Arc<Pool<Link<DB>>>,
    pub handlers: Arc<Pool<Link<DB>>>,
    pub turnstile: Turnstile,
    pub floors: Floors,
    pub small_topics: SmallTopics,
    /// How many rows the last insert of several had.
    pub inserted_rows: AtomicUsize,
    idle_seconds_max: AtomicU64,
}

impl<DB: Dialect> SqlStore<DB> {
    /// A store in the database at `url`, which takes all of sqlx's parameters.
    pub fn open(url: &str, options: &Options) -> Result<Self, ConfigError> {
        let scheme = url.split_once(':').map(|(scheme, _)| scheme).unwrap_or_default();
        if !DB::URL_SCHEMES.contains(&scheme) {
            let expected = DB::URL_SCHEMES.first().copied().unwrap_or_default();
            return Err(ConfigError::Url(format!("it must start with {expected}://")));
        }
        Self::new(url.parse().map_err(unreadable_url)?, options)
    }

    /// A store that connects as `connect` says, such as a copy of a pool's `connect_options()`.
    pub fn new(
        connect: <DB::Connection as Connection>::Options,
        options: &Options,
    ) -> Result<Self, ConfigError> {
        options.check()?;
        let handlers_max = if DB::HAS_ONE_WRITER { 1 } else { options.handler_connections_max };
        let shared = Shared {
            connect: DB::adapt(connect, options)?.disable_statement_logging(),
            schema: options.schema.clone(),
            names: Names::new::<DB>(options),
            relaying: Pool::new(options.relay_connections_max),
            heartbeats: Pool::new(1),
            handlers: Pool::new(handlers_max),
            turnstile: Turnstile::default(),
            floors: Floors::default(),
            small_topics: SmallTopics::default(),
            inserted_rows: AtomicUsize::new(0),
            idle_seconds_max: AtomicU64::new(5),
        };
        Ok(Self { shared: Arc::new(shared) })
    }

    /// Closes the idle connections politely, so that the server logs nothing. The store can still
    /// be used.
    pub async fn close(&self) {
        let Shared { relaying, heartbeats, handlers, .. } = &*self.shared;
        for pool in [relaying, heartbeats, handlers] {
            for link in pool.take_all_idle() {
                // One that cannot say goodbye is closed all the same.
                let _ = link.connection.close().await;
            }
        }
    }

    /// How long the server lets one of the store's transactions sit idle. It is half the lease, so
    /// that a frozen relay's locks are gone by the time its lanes may be taken.
    pub(super) fn idle_max(&self) -> Duration {
        Duration::from_secs(self.shared.idle_seconds_max.load(Ordering::Relaxed))
    }

    pub(super) fn text(&self, script: Statement) -> String {
        script.render::<DB>(&self.shared.names).0
    }
}

/// Only the URL parser's own errors are repeated. The others quote a value, which may be the tail
/// of a password.
fn unreadable_url(error: sqlx::Error) -> ConfigError {
    let syntax = match &error {
        sqlx::Error::Configuration(cause) => cause.downcast_ref::<url::ParseError>(),
        _ => None,
    };
    ConfigError::Url(match syntax {
        Some(error) => format!("{error}; percent-encode any of / ? # @ in a password"),
        None => "a parameter in its query is unknown, or has a value that cannot be used".into(),
    })
}

impl<DB: Dialect> Clone for SqlStore<DB> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone() }
    }
}

// By hand, since sqlx's options print their password.
impl<DB: Dialect> fmt::Debug for SqlStore<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlStore").field("database", &DB::NAME).finish_non_exhaustive()
    }
}

#[async_trait]
impl<DB: Dialect> Store for SqlStore<DB> {
    async fn verify(&self) -> Result<()> {
        migrate::verify(self).await
    }

    async fn heartbeat(&self, member: &Member, lease: Duration) -> Result<Vec<Member>> {
        self.shared.idle_seconds_max.store((lease.as_secs() / 2).clamp(1, 60), Ordering::Relaxed);
        leases::heartbeat(self, member, lease).await
    }

    async fn leave(&self, relay: RelayId) -> Result<()> {
        leases::leave(self, relay).await
    }

    async fn survey(
        &self,
        relay: RelayId,
        consumers: &[Option<Arc<str>>],
    ) -> Result<Vec<Sighting>> {
        survey::survey(self, relay, consumers).await
    }

    async fn claim(&self, relay: RelayId, topic: &Topic, seen: &[Lease]) -> Result<Vec<Claimed>> {
        leases::claim(self, relay, topic, seen).await
    }

    async fn release(&self, topic: &Topic, leases: &[Lease]) -> Result<()> {
        leases::release(self, topic, leases).await
    }

    async fn read_pending(
        &self,
        topic: &Topic,
        lanes: &[u8],
        leaving: &[RowId],
        limit: Limit,
    ) -> Result<Vec<Row>> {
        read::pending(self, topic, lanes, leaving, limit).await
    }

    async fn read_due(&self, topic: &Topic, lane: u8, limit: Limit) -> Result<Vec<Row>> {
        read::due(self, topic, lane, limit).await
    }

    async fn remove_if_leased(&self, topic: &Topic, confirmed: &[Confirmed]) -> Result<Vec<Fence>> {
        settle::remove_if_leased(self, topic, confirmed).await
    }

    async fn revise_if_leased(
        &self,
        topic: &Topic,
        lease: Lease,
        changes: &[Change],
    ) -> Result<Fence> {
        settle::revise_if_leased(self, topic, lease, changes).await
    }

    async fn admit(&self, topic: &Topic, arrivals: &[Arrival]) -> Result<Vec<Admission>> {
        inbox::admit(self, topic, arrivals).await
    }

    async fn backlog(&self, topic: &Topic, at_most: usize) -> Result<usize> {
        inbox::backlog(self, topic, at_most).await
    }

    async fn purge_ids(
        &self,
        consumer: &str,
        retention: Duration,
        at_most: usize,
    ) -> Result<usize> {
        inbox::purge_ids(self, consumer, retention, at_most).await
    }

    async fn promote_due(&self, limit: Limit) -> Result<Promotion> {
        scheduled::promote_due(self, limit).await
    }

    async fn purge_archive(&self, at_most: usize) -> Result<usize> {
        archive::purge(self, at_most).await
    }
}

/// A sqlx transaction dereferences to the connection, so pass `&mut transaction`. Handlers run at
/// READ COMMITTED.
#[async_trait]
impl<DB: Dialect> Transactional for SqlStore<DB> {
    type Connection = DB::Connection;

    async fn enqueue(&self, connection: &mut DB::Connection, messages: &[Envelope]) -> Result<()> {
        let rows = messages
            .iter()
            .map(|message| insert::message(&message.topic, message, &message.payload));
        Ok(insert::rows(self, connection, insert::MESSAGE_COLUMNS, rows.collect()).await?)
    }

    async fn enqueue_local(
        &self,
        connection: &mut DB::Connection,
        messages: &[(&str, &Envelope)],
    ) -> Result<()> {
        ids::require_transaction::<DB>(connection, "a listener's message").await?;
        let rows = messages
            .iter()
            .map(|&(consumer, message)| insert::Addressed::new(consumer, message))
            .collect();
        let rows = ids::without_repeats(self, connection, rows).await?;
        Ok(insert::addressed(self, connection, "", rows).await?)
    }

    async fn record_ids(
        &self,
        connection: &mut DB::Connection,
        consumer: &str,
        ids: &[Uuid],
    ) -> Result<Vec<bool>> {
        ids::require_transaction::<DB>(connection, "an id").await?;
        let ids: Vec<_> =
            ids.iter().map(|&id| ids::Sighted { consumer, id, stamp: None }).collect();
        ids::record(self, connection, &ids).await
    }

    async fn schedule(&self, connection: &mut DB::Connection, message: &Scheduled) -> Result<()> {
        scheduled::schedule(self, connection, message).await
    }

    async fn cancel(&self, connection: &mut DB::Connection, id: Uuid) -> Result<bool> {
        scheduled::cancel(self, connection, id).await
    }

    async fn begin(&self, idle_max: Duration) -> Result<Box<dyn Transaction<DB::Connection>>> {
        Ok(Box::new(self.session_within(Purpose::Handler, idle_max).await?))
    }
}
