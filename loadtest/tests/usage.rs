//! The command line, with no server.

use std::process::Command;

/// The exit status, and all that it printed.
fn loadtest(arguments: &str) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stormbox-loadtest"));
    let output = command.arg("--list").args(arguments.split_whitespace()).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

/// Each case that would run, with its subjects.
fn chosen(arguments: &str) -> Vec<String> {
    let (status, text) = loadtest(arguments);
    assert_eq!(status, 0, "{text}");
    let cases = text.lines().filter(|line| line.starts_with(' '));
    cases.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

#[test]
fn a_name_chooses_a_benchmark_or_a_case_and_not_those_that_start_with_it() {
    assert_eq!(chosen("drain/one-key"), ["drain/one-key stormbox, debezium-tuned"]);
    assert_eq!(chosen("drain --subject debezium-default"), ["drain/1000-keys debezium-default"]);
}

#[test]
fn cases_bring_along_the_one_reference_that_they_share() {
    assert_eq!(
        chosen("scale/four-relays drain-sqlite"),
        [
            "drain/1000-keys stormbox",
            "drain-sqlite/1000-keys stormbox",
            "scale/four-relays stormbox"
        ]
    );
}

#[test]
fn bad_input_is_named_and_exits_with_2() {
    for (arguments, complaint) in [
        ("drian", "no benchmark or case is called \"drian\""),
        ("drain/two-keys", "\"drain/two-keys\""),
        ("soak --subject debezium-tuned", "subject called \"debezium-tuned\""),
        ("--runs 0", "--runs"),
        ("--rows 5", "--rows"),
        ("--for 0s", "1s to 24h"),
        ("--stormbox no/such/file", "there is no file no/such/file"),
        ("--database postgres", "takes the URL of your own server"),
        ("--database amqp://me:secret@127.0.0.1", "is not a database"),
        ("--database mysql://me:secret@127.0.0.1/a --database mysql://127.0.0.1/b", "two mysql"),
    ] {
        let (status, text) = loadtest(arguments);
        assert_eq!(status, 2, "{arguments}: {text}");
        assert!(text.contains(complaint) && !text.contains("secret"), "{arguments}: {text}");
    }
}
