//! What the matrix does with no server.

mod support;

use serde_json::json;

use self::support::{Desk, Ran};

#[test]
fn bad_input_names_its_cause_and_no_password() {
    let desk = Desk::new();
    desk.write("typo.toml", "about = ''\nduration = '1s'\nfualts = []");
    for (arguments, cause) in [
        ("--database oracle", "\"oracle\" is not a database"),
        ("--database postgres,kafka", "\"kafka\" is not a database"),
        ("--broker postgres://app:hunter2@127.0.0.1/bank", "this URL is not a broker"),
        ("--database postgres://app:hunter2@127.0.0.1:x/bank", "the database's URL is invalid"),
        ("--broker kafka://127.0.0.1:1?acks=0&sasl.password=hunter2", "acks is refused"),
        ("--scenario nonesuch", "no scenario has this name"),
        ("--scenario typo.toml", "typo.toml:3: unknown field `fualts`"),
        ("--scenario redelivery,redelivery", "two scenarios are called \"redelivery\""),
        ("--all --scenario redelivery", "cannot be used with"),
        ("--jobs 0", "--jobs"),
    ] {
        let ran = desk.run(arguments);
        assert_eq!(ran.status, Some(2), "{arguments}");
        assert!(ran.stderr.contains(cause) && !ran.stderr.contains("hunter2"), "{}", ran.stderr);
    }
}

#[test]
fn a_cell_whose_servers_are_missing_is_not_run_and_fails() {
    let desk = Desk::new();
    let mut command = desk.command("--provider local --junit reports/matrix.xml");
    let ran = Ran::from(command.env("STORMBOX_SERVERS", desk.folder.path()).output().unwrap());

    let mut names = Vec::new();
    for cell in ran.cells(1).as_array().unwrap() {
        names.push(json!([cell["database"], cell["broker"]]));
        let counts = json!([cell["provider"], cell["passed"], cell["failed"], cell["not_run"]]);
        assert_eq!(counts, json!(["local", 0, 0, 10]));
    }
    let expected = ["postgres", "mysql", "sqlite"].map(|it| [[it, "kafka"], [it, "rabbitmq"]]);
    assert_eq!(json!(names), json!(expected.concat()));
    assert!(ran.stdout.contains("ci/install-servers"), "{}", ran.stdout);
    assert_eq!(desk.read("reports/matrix.xml").matches("<error ").count(), 60);
}

#[test]
fn a_scenario_that_only_a_model_can_run_says_why_and_alone_proves_nothing() {
    let desk = Desk::new();
    desk.write(
        "skew.toml",
        "about = ''\nduration = '2s'\ntransfers = [{}]\n\
         faults = [{ kind = 'clock-skew', target = 'relay', speed = 50 }]",
    );
    let ran = desk.run("--database postgres --broker kafka --scenario skew.toml");
    let cell = &ran.cells(1)[0];
    assert_eq!(json!([cell["skipped"], cell["not_run"]]), json!([1, 0]));
    assert!(ran.stdout.contains("clock-skew: real processes and servers share"), "{}", ran.stdout);
}
