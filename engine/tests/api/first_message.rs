//! The program with which the README and the guide begin.

const PROGRAM: &str = include_str!("../../../docs/guide/first.rs");

include!("../../../docs/guide/first.rs");

/// Makes the test's own process that program.
const IS_CHILD: &str = "FIRST_MESSAGE";

#[test]
fn it_has_15_lines_and_is_quoted_exactly() {
    assert!(PROGRAM.lines().filter(|line| !line.is_empty()).count() <= 15);
    assert!(include_str!("../../../README.md").contains(PROGRAM));
    assert!(include_str!("../../../docs/guide.md").contains(PROGRAM));
}

#[test]
fn it_handles_its_message_in_an_empty_folder() {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio, exit};

    if std::env::var_os(IS_CHILD).is_some() {
        std::thread::spawn(|| main().unwrap());
        std::thread::sleep(crate::support::GIVE_UP_AFTER);
        exit(1);
    }
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["first_message::it_handles_its_message", "--nocapture"]).env(IS_CHILD, "1");
    let mut child = command.current_dir(&folder).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let is_handled = lines.any(|line| line.ends_with("order 7"));
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(is_handled);
}
