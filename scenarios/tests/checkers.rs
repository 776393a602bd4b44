//! Each checker passes a history that keeps its promise, and fails one that differs only by
//! breaking it.

use stormbox_scenarios::history::Event;
use stormbox_scenarios::{Judge, Promise, Promise::*};

const PREAMBLE: &str = r#"
    0 limits "deliver_within":10000000,"drain_within":20000000,"attempts":2,"retry_spacing":2000000,"rows":5,"bytes":50,"failed_calls_per_second":7
    0 subscribed "consumer":"sms","topic":"read"
"#;

/// Each line is a time in seconds, an event's name and its fields, or one of a few shorthands.
fn events(text: &str) -> Vec<Event> {
    let lines = PREAMBLE
        .lines()
        .chain(text.split(['\n', ';']))
        .map(str::trim)
        .filter(|line| !line.is_empty());
    let mut events = Vec::new();
    for line in lines {
        let (seconds, rest) = line.split_once(' ').unwrap();
        for event in expand(rest) {
            let time = seconds.parse::<u64>().unwrap() * 1_000_000;
            events.push(
                serde_json::from_str(&format!(r#"{{"time":{time},"event":{event}}}"#))
                    .expect(&event),
            );
        }
    }
    events
}

fn expand(line: &str) -> Vec<String> {
    let event = |name: &str, fields: String| vec![format!(r#"{{"{name}":{{{fields}}}}}"#)];
    let lease = |epoch| format!(r#""lease":{{"topic":"t","lane":0,"epoch":{epoch}}}"#);
    match line.split(' ').collect::<Vec<_>>()[..] {
        ["healed"] => vec![r#""healed""#.into()],
        ["enqueue", tx, id, topic, key] => event(
            "enqueue",
            format!(r#""tx":{tx},"id":"{id}","topic":"{topic}","key":"{key}","digest":1"#),
        ),
        ["store", tx, id, topic, key] => [
            expand(&format!("enqueue {tx} {id} {topic} {key}")),
            expand(&format!("committed {tx}")),
        ]
        .concat(),
        ["handling", tx, id] => {
            event("handling", format!(r#""tx":{tx},"id":"{id}","consumer":"sms""#))
        }
        ["effect", tx, id] => {
            [expand(&format!("handling {tx} {id}")), expand(&format!("committed {tx}"))].concat()
        }
        [name @ ("committing" | "committed" | "rolled-back"), tx] => {
            event(name, format!(r#""tx":{tx}"#))
        }
        [name @ ("arrived" | "remaining" | "discard" | "replay" | "defective"), id]
            if !id.contains(':') =>
        {
            event(name, format!(r#""id":"{id}""#))
        }
        ["failed", id, how] => event("failed", format!(r#""id":"{id}","how":"{how}""#)),
        ["parked", id, state, attempts] => event(
            "parked",
            format!(r#""id":"{id}","state":"{state}","attempts":{attempts},"crashes":0"#),
        ),
        ["claimed", epoch] => event("claimed", format!(r#"{},"taken_over":false"#, lease(epoch))),
        ["wrote", epoch, began] => {
            event("wrote", format!(r#"{},"began":{began}000000"#, lease(epoch)))
        }
        ["storm"] => event("fault", r#""number":1,"kind":"storm""#.into()),
        ["storm", topic] => {
            event("fault", format!(r#""number":1,"kind":"storm","topic":"{topic}""#))
        }
        ["calm"] => event("recovered", r#""number":1"#.into()),
        // Square brackets mark a choice, so a list has angled ones.
        [name, fields] => event(name, fields.replace('<', "[").replace('>', "]")),
        _ => panic!("no shorthand: {line}"),
    }
}

fn broken(history: &str) -> Vec<Promise> {
    Judge::judge(&events(history))
        .unwrap()
        .breaches
        .into_iter()
        .map(|(promise, _)| promise)
        .collect()
}

/// `history` has one `[kept|broken]` in it.
#[track_caller]
fn assert_tells_apart(promise: Promise, history: &str) {
    let (before, rest) = history.split_once('[').unwrap();
    let (choices, after) = rest.split_once(']').unwrap();
    let (kept, breaking) = choices.split_once('|').unwrap();
    assert_eq!(broken(&format!("{before}{kept}{after}")), [], "{history}");
    assert_eq!(broken(&format!("{before}{breaking}{after}")), [promise], "{history}");
}

#[test]
fn no_loss() {
    assert_tells_apart(NoLoss, "1 store 1 a t k; [2 arrived a|]");
    assert_tells_apart(NoLoss, "1 store 1 a t k; [2 remaining a|]");
    assert_tells_apart(NoLoss, "1 store 1 a t k; [2 discard a|]");
    let by = |consumer| format!(r#"3 discard "id":"a","consumer":"{consumer}""#);
    let both = format!(
        r#"0 subscribed "consumer":"mail","topic":"read"; 1 store 1 a read k; 2 arrived a; {}"#,
        by("mail")
    );
    assert_tells_apart(NoLoss, &format!("{both}; [{}|]", by("sms")));
    assert_tells_apart(NoLoss, "1 enqueue 1 a t k; 1 committing 1; [|3 committed 1]");
    assert_tells_apart(
        NoLoss,
        "1 store 1 a read k; 2 arrived a; 3 handling 2 a; [3 committed 2|3 rolled-back 2]",
    );
}

#[test]
fn no_phantom() {
    assert_tells_apart(
        NoPhantom,
        "1 enqueue 1 a t k; [1 committing 1|]; 2 arrived a; 3 committed 1",
    );
    assert_tells_apart(
        NoPhantom,
        "1 enqueue 1 a t k; 1 committing 1; 2 arrived a; [3 committed 1|]",
    );
    assert_tells_apart(NoPhantom, "1 enqueue 1 a t k; 1 rolled-back 1; [|2 arrived a]");
    assert_tells_apart(NoPhantom, "[1 store 1 a t k|]; 2 arrived a");
}

#[test]
fn intact() {
    assert_tells_apart(Intact, r#"1 store 1 a t k; 2 arrived "id":"a","digest":[1|2]"#);
    let handled = r#"3 handling "tx":2,"id":"a","consumer":"sms","digest":[1|2]"#;
    assert_tells_apart(
        Intact,
        &format!("1 store 1 a read k; 2 arrived a; {handled}; 3 committed 2"),
    );
}

#[test]
fn one_effect() {
    assert_tells_apart(
        OneEffect,
        "1 store 1 a read k; 2 arrived a; 3 handling 2 a; 4 effect 3 a; [|5 committed 2]",
    );
}

#[test]
fn key_order() {
    assert_tells_apart(
        KeyOrder,
        "1 store 1 a t k; 2 store 2 b t [other|k]; 3 arrived b; 4 arrived a",
    );
    assert_tells_apart(
        KeyOrder,
        "1 store 1 a t k; 2 store 2 b [other|t] k; 3 arrived b; 4 arrived a",
    );
    let overlapping = "1 enqueue 1 a t k; 1 enqueue [2|1] b t k; 2 committed 1; 2 committed 2";
    assert_tells_apart(KeyOrder, &format!("{overlapping}; 3 arrived b; 4 arrived a"));
    assert_tells_apart(
        KeyOrder,
        "1 store 1 a t k; 2 store 2 b t k; 3 arrived b; 4 [discard|remaining] a",
    );
    let three = "1 store 1 a t k; 1 store 2 b t k; 1 store 3 c t k; 2 discard b";
    assert_tells_apart(
        KeyOrder,
        &format!("{three}; [3 arrived a; 3 arrived c|3 arrived c; 3 arrived a]"),
    );
    let arrived = "1 store 1 a read k; 1 store 2 b read k; 2 arrived a; 2 arrived b";
    assert_tells_apart(
        KeyOrder,
        &format!("{arrived}; [3 effect 3 a; 4 effect 4 b|3 effect 4 b; 4 effect 3 a]"),
    );
    assert_tells_apart(
        KeyOrder,
        &format!("{arrived}; [3 handling 3 a; 3 effect 3 b|3 handling 3 b; 3 effect 3 a]"),
    );
    // A commit that is learnt of late may have happened as soon as it was sent.
    let unknown = "3 handling 3 a; [3 committing 3; 4 effect 4 b|4 effect 4 b; 5 committing 3]; 6 committed 3";
    assert_tells_apart(KeyOrder, &format!("{arrived}; {unknown}"));
}

#[test]
fn fenced() {
    assert_tells_apart(Fenced, "1 claimed 1; 3 claimed 2; 5 wrote 1 [2|4]");
    assert_tells_apart(Fenced, "1 claimed 1; 3 claimed [2|1]");
}

#[test]
fn fair_attempts() {
    for excuse in ["unavailable", "unknown", "blocked"] {
        let history = format!(
            "1 store 1 a t k; 2 failed a [refused|{excuse}]; 2 parked a retry 1; 5 arrived a"
        );
        assert_tells_apart(FairAttempts, &history);
    }
    let dead = "6 parked a dead 1; 7 discard a";
    assert_tells_apart(
        FairAttempts,
        &format!("1 store 1 a t k; 2 failed a [rejected|refused]; {dead}"),
    );
    assert_tells_apart(
        FairAttempts,
        &format!("1 store 1 a t k; 2 failed a refused; [5 failed a refused|]; {dead}"),
    );
    assert_tells_apart(
        FairAttempts,
        "1 store 1 a t k; [2 failed a crashed|]; 6 parked a dead 0; 7 discard a",
    );
    assert_tells_apart(
        FairAttempts,
        "1 store 1 a t k; [2 defective a|]; 6 parked a dead 0; 7 discard a",
    );
}

#[test]
fn isolation() {
    let behind =
        "1 store 1 a t k; 1 store 2 b t [k|other]; 2 failed a refused; 20 arrived a; 20 arrived b";
    assert_tells_apart(Isolation, behind);
    assert_tells_apart(Isolation, "1 storm [t|other]; 1 store 1 a t k; 20 calm; 21 arrived a");
}

#[test]
fn drains() {
    assert_tells_apart(Drains, "1 storm; 1 store 1 a t k; 30 calm; [40|41] arrived a");
    assert_tells_apart(
        Drains,
        "1 healed; 30 store 1 a t k; 31 failed a refused; [50|51] arrived a",
    );
    assert_tells_apart(Drains, "1 store 1 a read k; 2 arrived a; [12|13] effect 2 a");
    assert_tells_apart(Drains, "1 store 1 a t k; 2 failed a refused; 5 healed; [25|26] arrived a");
    assert_tells_apart(Drains, "1 store 1 a t k; 2 failed a refused; [|5 healed]; 6 remaining a");
}

#[test]
fn bounded() {
    assert_tells_apart(Bounded, r#"1 peak "rows":[5|6],"bytes":0,"failed_calls":0"#);
    assert_tells_apart(Bounded, r#"1 peak "rows":0,"bytes":[50|51],"failed_calls":0"#);
    assert_tells_apart(Bounded, r#"1 peak "rows":0,"bytes":0,"failed_calls":[7|8]"#);
    assert_tells_apart(Bounded, r#"1 leftover "rows":[0|1]"#);
    assert_tells_apart(Bounded, "1 store 1 a t k; 2 arrived a; [2 storm|]; 3 arrived a");
    assert_tells_apart(
        Bounded,
        "1 store 1 a t k; 1 storm; 2 arrived a; 2 calm; 30 arrived a; [|31 arrived a]",
    );
    assert_tells_apart(
        Bounded,
        "1 store 1 a t k; 2 failed a refused; [4|3] failed a refused; 7 arrived a",
    );
}

#[test]
fn a_scheduled_message_is_neither_early_nor_late_nor_in_order() {
    let timer =
        r#"1 enqueue 1 a t k; 1 scheduled "id":"a","due":31000000,"delay":30000000; 1 committed 1"#;
    assert_tells_apart(NoPhantom, &format!("{timer}; [31|30] arrived a"));
    assert_tells_apart(Drains, &format!("{timer}; 2 healed; [41|42] arrived a"));
    assert_tells_apart(NoLoss, &format!("{timer}; 2 store 2 b t k; 3 arrived b; [31 arrived a|]"));
    let cancel = format!(r#"{timer}; 2 cancel "tx":2,"id":"a","found":"#);
    assert_tells_apart(
        NoPhantom,
        &format!("{cancel}true; 2 [rolled-back|committed] 2; 31 arrived a"),
    );
    assert_tells_apart(NoLoss, &format!("{cancel}true; 2 [committed|rolled-back] 2"));
    assert_tells_apart(NoLoss, &format!("{cancel}[true|false]; 2 committed 2"));
}

#[test]
fn a_listener_gets_each_message_without_the_broker() {
    let listens = |local| {
        format!(r#"0 rules "topic":"read","listeners":<"sms">,"local":{local}; 1 store 1 a read k"#)
    };
    let (alone, beside) = (listens(true), listens(false));
    assert_tells_apart(NoLoss, &format!("{alone}; [2 effect 2 a|]"));
    assert_tells_apart(NoPhantom, &format!("{alone}; 2 effect 2 a; [|3 arrived a]"));
    assert_tells_apart(NoLoss, &format!("{beside}; [2 effect 2 a|]; 3 remaining a"));
    assert_tells_apart(NoLoss, &format!("{beside}; [2 effect 2 a|]; 3 discard a"));
    assert_tells_apart(Drains, &format!("{beside}; 2 discard a; [11|12] effect 2 a"));
}

#[test]
fn only_a_dead_message_frees_its_key_and_only_where_the_topic_says_so() {
    let two = |frees| {
        format!(r#"0 rules "topic":"t","dead_frees_key":{frees}; 1 store 1 a t k; 1 store 2 b t k"#)
    };
    let (swapped, frees) = ("3 arrived b; 4 arrived a", two("true"));
    assert_tells_apart(
        KeyOrder,
        &format!("{}; 2 failed a rejected; {swapped}", two("[true|false]")),
    );
    assert_tells_apart(KeyOrder, &format!("{frees}; 2 failed a [rejected|refused]; {swapped}"));
    let dies = "3 failed a rejected";
    assert_tells_apart(
        KeyOrder,
        &format!("{frees}; [{dies}; 3 arrived b|3 arrived b; {dies}]; 4 arrived a"),
    );
    assert_tells_apart(
        Isolation,
        &format!("{frees}; {dies}; 3 parked a dead 1; [13|14] arrived b; 20 arrived a"),
    );
}

#[test]
fn a_topic_is_held_to_its_own_policy() {
    let fails =
        |rule| format!(r#"0 rules "topic":"t",{rule}; 1 store 1 a t k; 2 failed a refused"#);
    assert_tells_apart(
        FairAttempts,
        &(fails(r#""attempts":[1|2]"#) + "; 2 parked a dead 1; 3 discard a"),
    );
    assert_tells_apart(
        Bounded,
        &(fails(r#""attempts":[2|1]"#) + "; 2 parked a retry 1; 5 arrived a"),
    );
    assert_tells_apart(
        Bounded,
        &(fails(r#""retry_spacing":4000000"#) + "; [6|5] failed a refused; 7 arrived a"),
    );
    assert_tells_apart(
        Bounded,
        r#"0 rules "topic":"t","handlers":2; 1 running "topic":"t","handlers":[2|3]"#,
    );
    assert_tells_apart(
        FairAttempts,
        "1 store 1 a t k; 2 failed a [refused|in-batch]; 2 parked a retry 1; 5 arrived a",
    );
}

#[test]
fn the_archive_has_each_message_as_it_was_sent_for_its_time() {
    let sent = r#"0 rules "topic":"t","archive_min":9000000,"archive_max":20; 1 store 1 a t k; 2 arrived "id":"a","position":<0,7>"#;
    let archived = |fields| format!(r#"{sent}; 3 archived "id":"a",{fields}"#);
    assert_tells_apart(NoLoss, &format!("{sent}; [10|9] healed"));
    assert_tells_apart(Intact, &archived(r#""age":0,"position":<0,[7|8]>"#));
    assert_tells_apart(Intact, &archived(r#""age":0[,"position":<0,7>|]"#));
    assert_tells_apart(Intact, &archived(r#""age":0,"position":<0,7>,"digest":[1|2]"#));
    assert_tells_apart(Bounded, &archived(r#""position":<0,7>,"age":[20|21]"#));
    assert_tells_apart(Bounded, r#"1 store 1 a t k; 2 arrived a; [|3 archived "id":"a","age":0]"#);
}

#[test]
fn a_handler_passes_its_trace_on() {
    let handling = r#"1 store 1 a read k; 1 traced "id":"a","trace":"x"; 2 arrived a; 3 handling 2 a; 3 enqueue 2 b t k"#;
    for other in ["", r#"3 traced "id":"b","trace":"y""#] {
        let trace = format!(r#"[3 traced "id":"b","trace":"x"|{other}]"#);
        assert_tells_apart(
            Intact,
            &format!("{handling}; {trace}; 3 committing 2; 3 committed 2; 4 arrived b"),
        );
    }
}

#[test]
fn an_event_that_cannot_follow_is_refused() {
    for (history, cause) in [
        ("2 healed; 1 healed", "time goes back"),
        ("1 enqueue 1 a t k; 1 enqueue 2 a t k", "enqueued before"),
        ("1 store 1 a t k; 2 handling 2 a", "has not subscribed"),
        (r#"1 store 1 a t k; 2 subscribed "consumer":"late","topic":"t""#, "subscribes after"),
    ] {
        let error = Judge::judge(&events(history)).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
