//! The options that say where the tables are.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use stormbox::sql::{self, AnyStore, Options};
use stormbox::store::StoreError;

use crate::BadInput;

/// The store's calls have no deadline, and a server behind a firewall may never answer.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Database {
    /// postgres://..., mysql://... or sqlite://PATH (required)
    #[arg(long, global = true, value_name = "URL")]
    #[arg(env = "STORMBOX_DATABASE", hide_env_values = true)]
    database: Option<String>,
    /// The schema (on MySQL, the database) that holds the tables, if not the connection's own
    #[arg(long, global = true, value_name = "NAME", env = "STORMBOX_SCHEMA")]
    schema: Option<String>,
    /// What each table's name starts with
    #[arg(long, global = true, value_name = "PREFIX", env = "STORMBOX_TABLE_PREFIX")]
    #[arg(default_value_t = Options::default().table_prefix)]
    table_prefix: String,
}

impl Database {
    /// The store, which has not connected yet.
    pub fn open(self) -> Result<Arc<dyn AnyStore>, BadInput> {
        let Self { database, schema, table_prefix } = self;
        // clap cannot require an option that may come on either side of a subcommand.
        let url = database.ok_or(BadInput::new("give --database URL, or set STORMBOX_DATABASE"))?;
        sql::open(&url, &Options { schema, table_prefix, ..Options::default() })
            .map_err(BadInput::new)
    }

    /// Does `work` on tables that are known to be right.
    pub async fn with_tables(
        self,
        work: impl AsyncFnOnce(&dyn AnyStore) -> Result<()>,
    ) -> Result<()> {
        let store = self.open()?;
        let result = async {
            first_answer(&*store).await??;
            work(&*store).await
        }
        .await;
        close(&*store).await;
        result
    }
}

/// What the database says about the tables, or an error if it says nothing.
pub async fn first_answer(store: &dyn AnyStore) -> Result<Result<(), StoreError>> {
    let answer = tokio::time::timeout(FIRST_ANSWER_TIMEOUT, store.verify()).await.ok();
    answer.with_context(|| format!("the database did not answer in {FIRST_ANSWER_TIMEOUT:?}"))
}

/// Says goodbye, so that the server logs nothing, but does not wait for one that is gone.
pub async fn close(store: &dyn AnyStore) {
    let _ = tokio::time::timeout(Duration::from_secs(1), store.close()).await;
}
