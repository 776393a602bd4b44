//! Where the runs take place: the servers, and the scratch databases and topics on them.
//!
//! A server starts when a run first needs it, unless the user gave one of its kind. Everything that
//! a run makes has a random name that starts with `stormbox_load_`, and nothing else is touched.

mod backlog;
mod binary;
mod database;
mod servers;
mod topics;
mod warm_up;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use stormbox_matrix::backend::Backend;
use stormbox_servers::Kind;
use tokio::sync::{Mutex, OnceCell};

pub use self::backlog::{OUTBOX, insert_statement};
pub use self::binary::command as stormbox_command;
pub use self::database::{Database, Engine};
use self::servers::Host;
pub use self::topics::{Broker, Topics};

/// What the user chose.
#[derive(Default)]
pub struct Settings {
    /// The user's own servers.
    pub given: Vec<Backend>,
    /// The binary under test, unless it is to be built.
    pub stormbox: Option<PathBuf>,
    /// The folder for the subjects' logs.
    pub logs: PathBuf,
    /// How long a Kafka that we start is kept busy before its first run.
    pub warm_up: Duration,
}

/// Use it and drop it inside a tokio runtime. Dropping it ends the servers that it started.
pub struct Site {
    settings: Settings,
    stormbox: OnceCell<PathBuf>,
    hosts: Mutex<Vec<(Kind, Rc<Host>)>>,
    removals: RefCell<Vec<(Lifetime, LocalBoxFuture<'static, Result<()>>)>>,
    run_label: RefCell<String>,
    is_last_run: Cell<bool>,
    warm_up_left: Cell<Duration>,
    pub(crate) versions: RefCell<BTreeMap<String, String>>,
}

/// Until the end of what something is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    Run,
    Case,
}

impl Site {
    pub fn new(settings: Settings) -> Self {
        Self {
            warm_up_left: Cell::new(settings.warm_up),
            settings,
            stormbox: OnceCell::new(),
            hosts: Mutex::default(),
            removals: RefCell::default(),
            run_label: RefCell::default(),
            is_last_run: Cell::new(true),
            versions: RefCell::default(),
        }
    }

    /// The `stormbox` binary under test.
    pub async fn stormbox(&self) -> Result<&Path> {
        match &self.settings.stormbox {
            Some(path) => Ok(path),
            None => Ok(self.stormbox.get_or_try_init(binary::build).await?),
        }
    }

    /// A new database for this run, with the tables that `stormbox migrate` makes.
    pub async fn database(&self, engine: Engine) -> Result<Database> {
        let database = self.empty_database(engine, Lifetime::Run).await?;
        self.migrate(&database).await?;
        Ok(database)
    }

    /// Runs `stormbox migrate`.
    pub async fn migrate(&self, database: &Database) -> Result<()> {
        binary::migrate(self.stormbox().await?, &database.url).await
    }

    /// Has `removal` run at the end of the run or the case, before those that were asked for earlier.
    pub fn defer(&self, until: Lifetime, removal: impl Future<Output = Result<()>> + 'static) {
        self.removals.borrow_mut().push((until, removal.boxed_local()));
    }

    /// Removes all that was to be kept until now. What cannot be removed is named on standard error.
    pub async fn remove(&self, ended: Lifetime) {
        let due =
            Vec::from_iter(self.removals.borrow_mut().extract_if(.., |(until, _)| *until == ended));
        for (_, removal) in due.into_iter().rev() {
            if let Err(error) = removal.await {
                eprintln!("warning: {error:#}");
            }
        }
    }

    /// Whether the subject will not run this case again.
    pub fn is_last_run(&self) -> bool {
        self.is_last_run.get()
    }

    /// A new file for the output of one of this run's processes, and its path.
    pub fn log(&self, process: &str) -> Result<(File, PathBuf)> {
        let name = format!("{} {process}.log", self.run_label.borrow()).replace(['/', ' '], "_");
        let path = self.settings.logs.join(name);
        let file = fs::create_dir_all(&self.settings.logs).and_then(|()| File::create(&path));
        Ok((file.with_context(|| format!("creating {}", path.display()))?, path))
    }

    pub(crate) fn begin_run(&self, label: &str, is_last: bool) {
        self.run_label.replace(label.into());
        self.is_last_run.set(is_last);
    }

    /// Frees what MySQL and RabbitMQ hold. PostgreSQL and Kafka, which most runs use, stay warm.
    pub(crate) async fn stop_occasional_servers(&self) {
        self.hosts.lock().await.retain(|(kind, _)| matches!(kind, Kind::Postgres | Kind::Kafka));
    }

    async fn host(&self, kind: Kind) -> Result<Rc<Host>> {
        let mut hosts = self.hosts.lock().await;
        if let Some((_, host)) = hosts.iter().find(|(other, _)| *other == kind) {
            return Ok(host.clone());
        }
        let host = Rc::new(match self.settings.given.iter().find(|it| it.family() == Some(kind)) {
            Some(Backend::Given(_, url)) => Host::given(url),
            _ => Host::start(kind).await?,
        });
        let version = crate::report::server_version(kind, &host.url, host.process.is_some()).await;
        self.versions.borrow_mut().insert(kind.to_string(), version);
        hosts.push((kind, host.clone()));
        Ok(host)
    }
}

/// A name that nothing has yet, fit for a database, a slot or a topic.
pub fn scratch_name() -> String {
    format!("stormbox_load_{:012x}", fastrand::u64(..1 << 48))
}
