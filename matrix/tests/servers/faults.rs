//! A fault that is recorded and never enacted would let every scenario pass.

use std::collections::HashMap;
use std::time::Duration;

use stormbox_scenarios::history::{Event, What};

use crate::support::Desk;

/// What was under way when a fault began may still be reported for this long.
const ECHO: Duration = Duration::from_secs(1);

type SignOfLife<'a> = &'a dyn Fn(&Event) -> bool;

#[test]
fn each_fault_bites_on_postgres_and_kafka() {
    each_fault_bites("--database postgres --broker kafka");
}

#[test]
fn each_fault_bites_on_mysql_and_rabbitmq() {
    each_fault_bites("--database mysql --broker rabbitmq");
}

fn each_fault_bites(cell: &str) {
    let desk = Desk::new();
    desk.write("faults.toml", include_str!("every-fault.toml"));
    let cells = desk.run(&format!("{cell} --scenario faults.toml --keep")).cells(0);
    let kept = cells[0]["scenarios"][0]["kept"].as_str().unwrap();
    let lines = desk.read(&format!("{kept}/history.jsonl"));
    let history: Vec<Event> = lines.lines().map(|it| serde_json::from_str(it).unwrap()).collect();

    let topics: HashMap<_, _> = (history.iter())
        .filter_map(|event| match &event.what {
            What::Enqueue { id, topic, .. } => Some((id, topic)),
            _ => None,
        })
        .collect();
    let confirm = |event: &Event| matches!(event.what, What::Confirmed { .. });
    let commit =
        |event: &Event| event.by == "app-0" && matches!(event.what, What::Committed { .. });
    let payout = |event: &Event| confirm(event) && topics[event.what.id().unwrap()] == "payouts";
    let silenced: [(&str, SignOfLife); 12] = [
        ("handler-crash", &|event| event.by == "statements-0"),
        ("pause", &|event| event.by == "relay-0"),
        ("crash", &|event| event.by == "app-0"),
        ("stop", &confirm),
        ("partition", &confirm),
        ("delay", &commit),
        ("missing-topic", &payout),
        ("broker-block", &confirm),
        ("broker-outage", &confirm),
        ("broker-crash", &confirm),
        ("database-outage", &commit),
        ("database-crash", &commit),
    ];
    for (kind, is_sign_of_life) in silenced {
        let (during, after) = split_at_fault(&history, kind);
        assert_eq!(during.iter().find(|event| is_sign_of_life(event)), None, "during {kind}");
        assert!(after.iter().any(is_sign_of_life), "no sign of life after {kind}");
    }
    let count = |what| history.iter().filter(|event| event.what == what).count();
    assert_eq!((count(What::Started), count(What::Stopped)), (3 + 3, 1));
}

/// The events between the fault's echo and its planned end, and those after its real end.
fn split_at_fault<'a>(history: &'a [Event], kind: &str) -> (&'a [Event], &'a [Event]) {
    let of_kind = |event: &Event| match &event.what {
        What::Fault(fault) if fault.kind == kind => Some((event.time, fault.number)),
        _ => None,
    };
    let (began, number) = history.iter().find_map(of_kind).unwrap();
    let end = history.iter().position(|event| event.what == What::Recovered { number }).unwrap();
    // Each lasts for two seconds at least. A server may answer a client before it answers us.
    let [from, to] = [ECHO, Duration::from_secs(2)]
        .map(|offset| history[..end].partition_point(|it| it.time < began.plus(offset.into())));
    (&history[from..to], &history[end..])
}
