use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::books::TRANSFERS_EACH_RUN;
use crate::run;
use crate::sqlx::{self, SqlitePool};

/// Makes the test's own process a bank on this file, for another to kill.
const VICTIM: &str = "BANK_TO_KILL";
const GIVE_UP_AFTER: Duration = Duration::from_secs(120);

#[tokio::test]
async fn finishes_its_work_after_kill_9() {
    let run = async |file: &Path| tokio::time::timeout(GIVE_UP_AFTER, run(file)).await;
    if let Some(file) = std::env::var_os(VICTIM) {
        return run(file.as_ref()).await.unwrap().unwrap();
    }
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("bank.db");
    for transfers in [30, 1, 20] {
        kill_after(transfers, &file);
    }
    let pool = SqlitePool::connect(&format!("sqlite://{}", file.display())).await.unwrap();
    let ledger = async || -> (i64, i64, i64) {
        let query =
            "SELECT count(*), count(DISTINCT transfer * sign(cents)), sum(cents) FROM ledger";
        sqlx::query_as(query).fetch_one(&pool).await.unwrap()
    };
    let (entries, ..) = ledger().await;
    assert!((51..2 * TRANSFERS_EACH_RUN).contains(&entries), "it was not killed at work");

    run(&file).await.unwrap().unwrap();
    assert_eq!(ledger().await, (2 * TRANSFERS_EACH_RUN, 2 * TRANSFERS_EACH_RUN, 0));
}

fn kill_after(transfers: usize, file: &Path) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "tests::finishes_its_work_after_kill_9", "--nocapture"]);
    let mut bank = command.env(VICTIM, file).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(bank.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
    let seen = lines.filter(|line| line.starts_with("transfer ")).take(transfers).count();
    bank.kill().unwrap();
    bank.wait().unwrap();
    assert_eq!(seen, transfers, "it ended by itself");
}
