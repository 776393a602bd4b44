use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use stormbox_servers::Provider;
use tokio::sync::{Mutex, MutexGuard};

/// Only so that a broken test ends.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);

/// Servers run one at a time, to spare the CPU.
pub async fn my_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::const_new(());
    TURN.lock().await
}

pub async fn soon<T>(event: impl Future<Output = T>) -> T {
    tokio::time::timeout(GIVE_UP_AFTER, event).await.expect("the event never came")
}

pub async fn until(mut holds: impl FnMut() -> bool) {
    soon(async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

/// What a running server has on this machine.
pub struct Footprint {
    folder: PathBuf,
    containers: Vec<String>,
    memory_segment: Option<String>,
}

impl Footprint {
    /// Finds it from the server's folder and the containers that were there before it started.
    pub fn of(folder: PathBuf, earlier_containers: &[String]) -> Self {
        let lock_file =
            fs::read_to_string(folder.join("postgres-0/data/postmaster.pid")).unwrap_or_default();
        let memory_segment = lock_file
            .lines()
            .nth(6)
            .and_then(|line| line.split_whitespace().nth(1))
            .map(String::from);
        let containers =
            containers().into_iter().filter(|id| !earlier_containers.contains(id)).collect();
        Footprint { folder, containers, memory_segment }
    }

    pub fn assert_running_on(&self, provider: Provider) {
        match provider {
            Provider::Containers => assert!(!self.containers.is_empty()),
            Provider::Local => assert!(!self.processes().is_empty()),
        }
    }

    /// Every process of a local server works in the server's folder.
    pub fn processes(&self) -> Vec<String> {
        let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        processes
            .filter(|process| {
                fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.starts_with(&self.folder))
            })
            .map(|process| fs::read_to_string(process.join("comm")).unwrap_or_default())
            .collect()
    }

    pub fn leftovers(&self) -> Vec<String> {
        let segments = fs::read_to_string("/proc/sysvipc/shm").unwrap();
        let exists =
            |id: &String| segments.lines().any(|line| line.split_whitespace().nth(1) == Some(id));
        let mut leftovers = self.processes();
        leftovers.extend(self.memory_segment.clone().filter(exists));
        leftovers.extend(self.folder.exists().then(|| self.folder.display().to_string()));
        leftovers.extend(containers().into_iter().filter(|id| self.containers.contains(id)));
        leftovers
    }
}

/// Empty where there is no engine.
pub fn containers() -> Vec<String> {
    let listing = Command::new("docker")
        .args(["ps", "--all", "--quiet", "--filter", "name=stormbox-"])
        .output();
    String::from_utf8(listing.map(|output| output.stdout).unwrap_or_default())
        .unwrap()
        .lines()
        .map(String::from)
        .collect()
}
