//! What the figures were measured on.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};
use std::{fmt, fs, thread};

use serde::{Deserialize, Serialize};
use stormbox_matrix::script::script;
use stormbox_servers::{Kind, installation};

use super::summary::Benchmark;

const UNKNOWN: &str = "unknown";
const ANSWER_WAIT_MAX: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub date: String,
    pub hardware: Hardware,
    /// Whether the load test itself, and the library in it, was a release build.
    pub release: bool,
    /// Of the servers and the peers that took part.
    pub versions: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    pub cpu: String,
    /// Those that this process may use.
    pub cores: usize,
    pub memory_gb: Option<u64>,
    pub system: String,
}

impl Setup {
    pub fn here(mut versions: BTreeMap<String, String>, benchmarks: &[Benchmark]) -> Self {
        let mut rows = benchmarks.iter().flat_map(Benchmark::rows);
        if rows.any(|(_, subject)| subject.name.starts_with("debezium")) {
            let jars = "debezium/plugins/postgres/debezium";
            let version = installed(jars, "debezium-connector-postgres-");
            versions.insert("debezium".into(), version.unwrap_or(UNKNOWN.into()));
        }
        let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let date = now.split('T').next().unwrap_or_default().into();
        Self { date, hardware: Hardware::here(), release: !cfg!(debug_assertions), versions }
    }

    /// Whether one line can describe both.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let agrees = |(name, version)| other.versions.get(name).is_none_or(|it| it == version);
        (&self.date, &self.hardware, self.release) == (&other.date, &other.hardware, other.release)
            && self.versions.iter().all(agrees)
    }
}

impl Hardware {
    fn here() -> Self {
        let field = |file, name| {
            let text = fs::read_to_string(file).ok()?;
            let line = text.lines().find(|line| line.starts_with(name))?;
            Some(line.split_once(':')?.1.trim().to_owned())
        };
        let memory = field("/proc/meminfo", "MemTotal");
        let kibibytes = memory.and_then(|text| text.trim_end_matches(" kB").parse::<u64>().ok());
        let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let kernel = kernel.trim().split('-').next().unwrap_or_default();
        Self {
            cpu: field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into()),
            cores: thread::available_parallelism().map_or(1, usize::from),
            memory_gb: kibibytes.map(|kibibytes| kibibytes * 1024 / 1_000_000_000),
            system: format!("{} {kernel}", std::env::consts::OS).trim().into(),
        }
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Hardware { cpu, cores, memory_gb, system } = &self.hardware;
        let memory = memory_gb.map(|size| format!(", {size} GB")).unwrap_or_default();
        write!(f, "Measured on {}: {cpu}, {cores} cores{memory}, {system}", self.date)?;
        self.versions.iter().try_for_each(|(name, version)| write!(f, ", {name} {version}"))?;
        f.write_str(if self.release { "." } else { ". Not a release build." })
    }
}

/// A database says its version. A broker's is known only if it is one that we installed.
pub async fn server_version(kind: Kind, url: &str, is_ours: bool) -> String {
    let ask = async |query: &str| {
        let rows = tokio::time::timeout(ANSWER_WAIT_MAX, script(url, query.into())).await;
        Some(rows.ok()?.ok()?.concat().concat())
    };
    let version = match kind.family() {
        Kind::Postgres => ask("SHOW server_version").await,
        Kind::MySql => ask("SELECT CAST(version() AS CHAR(64))").await,
        Kind::Kafka if is_ours => installed("kafka/libs", "kafka-server-"),
        Kind::RabbitMq if is_ours => installed("rabbitmq/conda-meta", "rabbitmq-server-"),
        _ => None,
    };
    let version = version.unwrap_or(UNKNOWN.into());
    if is_ours { version } else { format!("{version} (given by URL)") }
}

/// The version that follows `prefix` in the name of an installed file.
fn installed(folder: &str, prefix: &str) -> Option<String> {
    fs::read_dir(installation().ok()?.join(folder)).ok()?.flatten().find_map(|file| {
        let name = file.file_name();
        let rest = name.to_str()?.strip_prefix(prefix)?;
        let version = rest.split(|it: char| !it.is_ascii_digit() && it != '.').next()?;
        Some(version.trim_end_matches('.').to_owned()).filter(|version| !version.is_empty())
    })
}
