//! The command line, as users meet it.

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

struct Answer {
    status: i32,
    out: String,
    err: String,
}

impl Answer {
    fn json(&self) -> Value {
        serde_json::from_str(self.out.lines().last().unwrap_or_default()).expect(&self.err)
    }

    fn line(&self, prefix: &str) -> &str {
        self.out.lines().find_map(|line| line.strip_prefix(prefix)).expect(&self.out).trim()
    }
}

fn sim(folder: &Path, arguments: &str) -> Answer {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stormbox-sim"));
    let output = command.current_dir(folder).args(arguments.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Answer {
        status: output.status.code().unwrap(),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}

fn folder_with(name: &str, content: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join(name), content).unwrap();
    folder
}

#[test]
fn the_bank_ends_with_what_was_tried_and_what_held() {
    let answer = sim(TempDir::new().unwrap().path(), "run bank-transfer --seeds 2 --json");
    assert_eq!(answer.status, 0, "{}", answer.out);
    assert!(answer.line("tried").starts_with("2 seeds"));
    assert!(answer.line("held").starts_with("no-loss, no-phantom"));
    let json = answer.json();
    assert!(
        json["messages"].as_f64().unwrap() >= 2.0 * json["simulated_seconds"].as_f64().unwrap()
    );
    assert!(!json["faults"].as_object().unwrap().is_empty());
}

#[test]
fn a_failure_replays_from_its_command_and_from_its_file() {
    let folder = TempDir::new().unwrap();
    let found = sim(folder.path(), "run dual-write --seed 7 --seeds 1 --json");
    assert_eq!(found.status, 1);
    assert_eq!(
        found.json()["failures"],
        serde_json::json!([{ "scenario": "dual-write", "seed": 7, "promise": "no-loss" }])
    );
    assert!(found.line("scenario").ends_with("shrunk to 1 transfer and 1 fault"), "{}", found.out);

    let replayed =
        sim(folder.path(), &format!("{} --json --trace", found.line("replay:  cargo sim")));
    assert_eq!(replayed.status, 1);
    assert_eq!(replayed.json()["trace_hash"], found.json()["trace_hash"]);
    assert_eq!(replayed.line("FAILED"), found.line("FAILED"));
    assert!(replayed.out.contains("crash app-0 before publish"));

    let kept = std::fs::read_to_string(folder.path().join(found.line("keep:"))).unwrap();
    let from_file =
        sim(folder.path(), kept.lines().next().unwrap().trim_start_matches("# cargo sim "));
    assert!(from_file.line("FAILED").starts_with("no-loss"));
}

#[test]
fn the_trace_hash_depends_on_the_seeds_alone() {
    let folder = TempDir::new().unwrap();
    let hash = |options| {
        sim(folder.path(), &format!("run swarm --seeds 6 --json {options}")).json()["trace_hash"]
            .clone()
    };
    let alone = hash("--jobs 1");
    assert_eq!(hash("--jobs 3"), alone);
    assert_ne!(hash("--seed 1"), alone);
}

#[test]
fn a_fault_that_never_fires_fails_the_sweep() {
    let scenario = "about = ''\nduration = '1s'\ntransfers = [{}]\nfaults = [{ kind = 'crash', before = 'park' }]";
    let answer = sim(folder_with("idle.toml", scenario).path(), "run idle.toml --seeds 2");
    assert_eq!(answer.status, 1);
    assert!(answer.line("FAILED expectation:").starts_with("fault 1 (`crash`) never fired"));
}

#[test]
fn bad_input_exits_with_2_and_names_the_place() {
    let folder = folder_with("bad.toml", "about = ''\n\nduraton = '1s'\n");
    for (arguments, error) in [
        ("run bad.toml", "bad.toml:3: unknown field `duraton`"),
        ("run nothing", "nothing: no scenario has this name"),
        ("run --seeds 0", "--seeds"),
        ("check bad.toml", "bad.toml:1: expected value"),
    ] {
        let answer = sim(folder.path(), arguments);
        assert!(answer.status == 2 && answer.err.contains(error), "{arguments}: {}", answer.err);
    }
}

#[test]
fn a_written_history_is_judged_as_its_run_was() {
    let folder = TempDir::new().unwrap();
    for (scenario, status) in [("redelivery", 0), ("publish-first", 1)] {
        sim(folder.path(), &format!("replay {scenario} --seed 1 --history run.jsonl"));
        let answer = sim(folder.path(), "check run.jsonl");
        assert_eq!(answer.status, status, "{}", answer.err);
        assert_eq!(answer.out.contains("FAILED no-phantom"), status == 1);
    }
}

#[test]
fn the_manuals_examples_work() {
    let block = |manual: &'static str, language| {
        manual
            .split(&format!("```{language}\n"))
            .nth(1)
            .and_then(|rest| rest.split("```").next())
            .unwrap()
    };
    let scenario = block(include_str!("../../docs/scenarios.md"), "toml");
    let answer = sim(folder_with("mine.toml", scenario).path(), "run mine.toml --seeds 3");
    assert_eq!(answer.status, 0, "{}{}", answer.out, answer.err);

    let history = block(include_str!("../../docs/history.md"), "json");
    let as_windows_saves_it = format!("\u{feff}{}\r\n", history.replace('\n', "\r\n"));
    for history in [history, &as_windows_saves_it] {
        let answer = sim(folder_with("mine.jsonl", history).path(), "check mine.jsonl");
        assert!(answer.line("FAILED no-loss:").contains("order-2"), "{}", answer.out);
    }
}

#[test]
fn exploring_finds_what_no_scripted_fault_does() {
    let scenario = "about = ''\nduration = '1s'\ndesign = 'dual-write'\n\
                    processes = { relay = 0, statements = 0 }\ntransfers = [{}]";
    let folder = folder_with("tiny.toml", scenario);
    assert_eq!(sim(folder.path(), "run tiny.toml --seeds 2").status, 0);
    let answer = sim(folder.path(), "explore tiny.toml --singles --json");
    assert_eq!((answer.status, &answer.json()["visits"]), (1, &9.into()), "{}", answer.out);
    assert_eq!(sim(folder.path(), answer.line("replay:  cargo sim")).status, 1);
}

#[test]
fn a_known_bad_design_is_caught_by_the_promise_that_it_breaks() {
    let answer = sim(TempDir::new().unwrap().path(), "known-bad payload-as-text --json");
    let design = &answer.json()["designs"][0];
    assert_eq!(
        (answer.status, &design["caught"], &design["promise"]),
        (0, &true.into(), &"intact".into())
    );
}

#[test]
fn each_mistake_in_the_saga_is_caught_by_its_audit() {
    let command = "known-bad no-late-refund forgets-cancellation timeout-always-wins --json";
    let answer = sim(TempDir::new().unwrap().path(), command);
    for place in 0..3 {
        assert_eq!(answer.json()["designs"][place]["promise"], "audit");
    }
}
