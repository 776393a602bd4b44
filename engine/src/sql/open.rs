//! Choosing a store by its URL.

use std::sync::Arc;

use async_trait::async_trait;

use super::{ConfigError, Dialect, Migrated, Options, Result, SqlStore};
use crate::store::{DeadLetters, Store};

/// A [`SqlStore`] on whichever database a URL named. It coerces to `dyn Store` and
/// `dyn DeadLetters`.
#[async_trait]
pub trait AnyStore: Store + DeadLetters {
    /// See [`SqlStore::migrate`].
    async fn migrate(&self) -> Result<Migrated>;
    /// See [`SqlStore::migration_script`].
    fn migration_script(&self) -> String;
    /// See [`SqlStore::close`].
    async fn close(&self);
}

#[async_trait]
impl<DB: Dialect> AnyStore for SqlStore<DB> {
    async fn migrate(&self) -> Result<Migrated> {
        Self::migrate(self).await
    }

    fn migration_script(&self) -> String {
        Self::migration_script(self)
    }

    async fn close(&self) {
        Self::close(self).await;
    }
}

/// Opens `postgres://`, `mysql://` or `sqlite://PATH`, whichever are compiled in. It needs no
/// server yet.
pub fn open(url: &str, options: &Options) -> Result<Arc<dyn AnyStore>, ConfigError> {
    let feature = match url.split_once("://").map(|(scheme, _)| scheme) {
        Some("postgres" | "postgresql") => "postgres",
        Some("mysql" | "mariadb") => "mysql",
        Some("sqlite") => "sqlite",
        _ => {
            let rule = "it must start with postgres://, mysql:// or sqlite://";
            return Err(ConfigError::Url(rule.into()));
        }
    };
    match feature {
        #[cfg(feature = "postgres")]
        "postgres" => Ok(Arc::new(super::PostgresStore::open(url, options)?)),
        #[cfg(feature = "mysql")]
        "mysql" => Ok(Arc::new(super::MySqlStore::open(url, options)?)),
        #[cfg(feature = "sqlite")]
        "sqlite" => Ok(Arc::new(super::SqliteStore::open(url, options)?)),
        _ => Err(ConfigError::Url(format!("{feature}:// needs the feature `{feature}`"))),
    }
}
