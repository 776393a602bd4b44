//! Each reason to fail a run does fail it.

use serde_json::json;

use crate::support::Desk;

const DUAL_WRITE: &str = "design = 'dual-write'\nprocesses = { relay = 0 }\n\
    faults = [{ kind = 'crash', target = 'app', before = 'publish' }]";

#[test]
fn a_run_fails_for_each_reason_and_leaves_its_history() {
    let desk = Desk::new();
    let cases = [
        ("lossy", DUAL_WRITE, "no-loss: message"),
        ("sound", "expect = { broken = 'no-loss' }", "no-loss was meant to be the first broken"),
        ("unfired", "faults = [{ kind = 'stall', before = 'park' }]", "1 (stall) never fired"),
        ("forbidden", "expect = { never = ['rollback'] }", "rollback happened"),
        ("idle", "faults = [{ kind = 'fail-call', before = 'commit', times = 9 }]", "no transfer"),
    ];
    for (name, rest, _) in cases {
        let transfers = "transfers = [{}, { end = 'rollback' }, { at = '1500ms' }]";
        desk.write(name, &format!("about = ''\nduration = '4s'\n{transfers}\n{rest}"));
    }
    let names = cases.map(|(name, ..)| name).join(",");
    let cell = "--database sqlite --broker rabbitmq";
    let cells =
        desk.run(&format!("{cell} --scenario {names},late-commit --junit out.xml")).cells(1);

    assert_eq!(json!([cells[0]["passed"], cells[0]["failed"]]), json!([1, 5]), "{cells}");
    for (index, (_, _, problem)) in cases.into_iter().enumerate() {
        let outcome = &cells[0]["scenarios"][index];
        assert!(outcome["problems"][0].as_str().unwrap().contains(problem), "{outcome}");
        let kept = outcome["kept"].as_str().unwrap();
        for (file, sign) in [
            ("history.jsonl", "\"enqueue\""),
            ("history.txt", "enqueue #1"),
            ("plan.toml", "[[transfers]]"),
            ("statements-0.log", "started"),
            ("rabbitmq-0.log", "RabbitMQ"),
        ] {
            assert!(desk.read(&format!("{kept}/{file}")).contains(sign), "{kept}/{file}");
        }
    }
    assert!(cells[0]["scenarios"][5]["kept"].is_null());
    assert_eq!(desk.read("out.xml").matches("<failure ").count(), 5);
}
