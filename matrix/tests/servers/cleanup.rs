//! Nothing of a run outlives it, and nothing that was there before is touched.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;
use stormbox_conformance::broker::plain;
use stormbox_servers::{Kind, Options, Server};

use crate::support::{Desk, Ran};

/// Only so that a broken test ends.
const GIVE_UP_AFTER: Duration = Duration::from_secs(180);
const FROZEN_RELAY: &str = "about = ''\nduration = '10m'\ntransfers = [{}]\n\
    faults = [{ kind = 'pause', target = 'relay', after = 'publish', for = '10m' }]";

#[test]
fn ctrl_c_leaves_no_process_and_no_file() {
    let desk = Desk::new();
    let ran = signal(start_and_freeze(&desk, "--database postgres --broker rabbitmq"), "INT");
    assert_eq!(ran.cells(1)[0]["not_run"], 1);
    until(|| processes(&desk).is_empty());
    assert_eq!(fs::read_dir(desk.folder.path().join("tmp")).unwrap().count(), 0);
}

#[test]
fn sigkill_leaves_no_process() {
    let desk = Desk::new();
    signal(start_and_freeze(&desk, "--database sqlite --broker kafka"), "KILL");
    until(|| processes(&desk).is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn given_servers_are_left_as_they_were_found() {
    let options = Options { links: 0, ..Options::default() };
    let start = |kind| Server::start(kind, &options);
    let (postgres, rabbit) =
        tokio::try_join!(start(Kind::Postgres), start(Kind::RabbitMq)).unwrap();
    postgres.sql("CREATE TABLE stormbox_outbox AS SELECT 'mine' AS owner").await.unwrap();
    let client = plain::connect(&rabbit.url()).await.unwrap();
    client.create_topic("transfers", &["statements"]).await.unwrap();
    let contents = async || {
        let tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'";
        let topics = "rabbitmqctl -s list_exchanges name | sort; \
                      rabbitmqctl -s list_queues name messages | sort";
        (postgres.sql(tables).await.unwrap(), rabbit.shell(0, topics).await.unwrap())
    };
    let before = contents().await;

    let (desk, cell) =
        (Desk::new(), format!("--database {} --broker {}", postgres.url(), rabbit.url()));
    let scenario = |kind| {
        let faults = format!("faults = [{{ kind = '{kind}', at = '1s' }}]");
        desk.write(kind, &format!("about = ''\nduration = '4s'\ndraw.transfers = 20\n{faults}"));
        kind
    };
    let names = ["broker-outage", "database-outage", "database-crash"].map(scenario).join(",");
    let ran = desk.run(&format!("{cell} --scenario {names}"));
    let report = &ran.cells(0)[0];
    let counts = json!([report["provider"], report["passed"], report["skipped"]]);
    assert_eq!(counts, json!(["given", 2, 1]));
    assert!(!ran.stdout.contains(rabbit.endpoint().password.as_deref().unwrap()));

    let matrix = start_and_freeze(&desk, &cell);
    assert_ne!(contents().await, before);
    signal(matrix, "INT").cells(1);
    assert_eq!(contents().await, before);
    assert_eq!(postgres.sql("SELECT * FROM stormbox_outbox").await.unwrap(), "mine");
}

/// Starts a run, and waits until one of its processes is frozen and so cannot end by itself.
fn start_and_freeze(desk: &Desk, cell: &str) -> Child {
    desk.write("frozen.toml", FROZEN_RELAY);
    let mut command = desk.command(&format!("{cell} --scenario frozen.toml"));
    let matrix = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let status = |process: &PathBuf| fs::read_to_string(process.join("status")).unwrap_or_default();
    until(|| processes(desk).iter().any(|process| status(process).contains("State:\tT")));
    matrix
}

fn signal(matrix: Child, name: &str) -> Ran {
    let kill = format!("kill -s {name} {}", matrix.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    matrix.wait_with_output().unwrap().into()
}

/// The runner, its children and its local servers all work in the desk's folder.
fn processes(desk: &Desk) -> Vec<PathBuf> {
    let all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let is_ours = |cwd: PathBuf| cwd.starts_with(&desk.folder);
    all.filter(|process| fs::read_link(process.join("cwd")).is_ok_and(is_ours)).collect()
}

fn until(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < GIVE_UP_AFTER, "the event never came");
        std::thread::sleep(Duration::from_millis(50));
    }
}
