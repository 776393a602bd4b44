use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use stormbox::sql::sqlx::{self, AssertSqlSafe, Connection, SqliteConnection};
use stormbox_servers::Process;
use tempfile::{NamedTempFile, TempDir};

/// Only so that a broken test ends.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);

pub fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stormbox"));
    for setting in ["DATABASE", "BROKER", "SCHEMA", "TABLE_PREFIX", "LOG"] {
        command.env_remove(format!("STORMBOX_{setting}"));
    }
    command.args(arguments).stdin(Stdio::null());
    command
}

/// How a command ended.
#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    /// The object on the last line of a command that succeeded.
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.status, Some(0), "{self:?}");
        serde_json::from_str(self.stdout.lines().last().unwrap_or_default()).expect("an object")
    }

    #[track_caller]
    pub fn assert_failed(&self, status: i32, cause: &str) {
        assert!(self.status == Some(status) && self.stderr.contains(cause), "{self:?}");
    }
}

/// A command that is still running. Dropping it kills it.
pub struct Running {
    pub process: Process,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { process: Process::spawn(command).unwrap(), stdout, stderr }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    /// Waits until it has logged `text` this many times, without exiting.
    pub async fn logs(&mut self, text: &str, times: usize) {
        let has_logged = async || {
            assert_eq!(self.process.try_wait().unwrap(), None, "{}", self.log());
            self.log().matches(text).count() >= times
        };
        assert!(eventually(has_logged).await, "it never logged {text:?}:\n{}", self.log());
    }

    pub async fn end(mut self) -> Ended {
        let status = tokio::time::timeout(GIVE_UP_AFTER, self.process.wait()).await;
        let status = status.unwrap_or_else(|_| panic!("it never ended:\n{}", self.log()));
        let stdout = fs::read_to_string(&self.stdout).unwrap();
        Ended { status: status.unwrap().code(), stdout, stderr: self.log() }
    }

    pub async fn terminate(self) -> Ended {
        self.process.terminate().unwrap();
        self.end().await
    }
}

pub async fn stormbox(arguments: &[&str]) -> Ended {
    Running::start(command(arguments)).end().await
}

#[must_use]
pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) -> bool {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(GIVE_UP_AFTER, wait).await.is_ok()
}

pub async fn status(database: &str) -> Value {
    stormbox(&["status", "--json", "--database", database]).await.json()
}

pub fn counts(pending: u64, parked: u64, dead: u64) -> Value {
    json!({ "pending": pending, "parked": parked, "dead": dead, "scheduled": 0 })
}

/// The address of a server that hangs up on everyone.
pub fn broken_server() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    address
}

/// A SQLite file in a folder of its own.
pub struct Sqlite {
    pub url: String,
    pub folder: TempDir,
}

impl Sqlite {
    /// The file does not exist yet.
    pub fn absent() -> Self {
        let folder = TempDir::new().unwrap();
        Self { url: format!("sqlite://{}/shop.db", folder.path().display()), folder }
    }

    pub async fn migrated() -> Self {
        let database = Self::absent();
        database.run(&["migrate", "--json"]).await.json();
        database
    }

    pub async fn run(&self, arguments: &[&str]) -> Ended {
        stormbox(&[arguments, &["--database", &self.url]].concat()).await
    }

    pub async fn execute(&self, script: &str) {
        sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut self.connect().await).await.unwrap();
    }

    pub async fn number(&self, query: &'static str) -> i64 {
        sqlx::query_scalar(query).fetch_one(&mut self.connect().await).await.unwrap()
    }

    pub async fn connect(&self) -> SqliteConnection {
        SqliteConnection::connect(&format!("{}?mode=rwc", self.url)).await.unwrap()
    }
}
