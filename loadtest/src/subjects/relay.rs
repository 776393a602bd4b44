//! A relay from the library that is linked into this program. The binary takes no settings, and
//! takes a route only as an argument, where anyone could read a password in it.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stormbox::sql::{self, Options};
use stormbox::{Relay, Settings, broker};

use super::Running;
use super::job::Job;
use crate::site::{Database, Site, Topics};

#[derive(Serialize, Deserialize)]
pub struct LinkedRelay {
    database: String,
    broker: String,
    /// A topic, and the other broker that it goes to.
    route: Option<(String, String)>,
    archive_for: Duration,
}

impl LinkedRelay {
    /// With the default settings but for `archive_for`. The first of `routed` has its own broker.
    pub fn start(
        site: &Site,
        database: &Database,
        topics: &Topics,
        routed: Option<&Topics>,
        archive_for: Duration,
    ) -> Result<Running> {
        let route = routed.map(|it| (it.names[0].clone(), it.url.clone()));
        let relay =
            Self { database: database.url.clone(), broker: topics.url.clone(), route, archive_for };
        let running = Running::job(site, "relay", &Job::Relay(relay))?;
        Ok(Running { outbox: Some(database.clone()), ..running })
    }

    pub(super) async fn run(self, shutdown: impl Future) -> Result<()> {
        let mut to = broker::open(&self.broker)?;
        if let Some((topic, url)) = &self.route {
            to = broker::by_topic(to, [(&**topic, broker::open(url)?)])?;
        }
        let mut settings = Settings::default();
        settings.archive_for = self.archive_for;
        let store = sql::open(&self.database, &Options::default())?;
        Ok(Relay::new(store, to).with_settings(settings).run(shutdown).await?)
    }
}
