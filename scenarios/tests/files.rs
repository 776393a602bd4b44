//! Scenario files, and the plans that are drawn from them.

use stormbox_scenarios::bank::{Closing, Entry, Movement};
use stormbox_scenarios::{Role, Scenario, catalog};

const HEAD: &str = "about = ''\nduration = '10s'\ntransfers = [{}]\n";

#[test]
fn a_mistake_is_told_with_its_file_line_and_cause() {
    for (rest, line, cause) in [
        ("\nbroker = 'pigeon'", 5, "unknown variant `pigeon`"),
        ("[processes]\nrelays = 2", 5, "unknown field `relays`"),
        ("[processes]\napp = 1\nrelay = 0", 6, "`relay` must be at least 1"),
        (
            "[settings]\nbatch_rows = 1\nlease = '1s'",
            6,
            "`lease` must be longer than `store_timeout`",
        ),
        ("[draw]\ntransfers = 100001", 5, "at most 100,000"),
        ("linger = 10", 4, "with a unit"),
        ("[faults]\nkind = 'rebalance'", 4, "double brackets"),
        ("[features]\nlisteners = ['sms']", 5, "a consumer that runs"),
        ("[features]\nsecond_broker = 'other'", 5, "not among the `topics`"),
        ("[settings]\ntopics.other.attempts_max = 1", 5, "among the `topics`"),
        ("[[faults]]\nkind = 'broker-outage'\ntopic = 'transfers'", 6, "`second_broker`"),
        ("topics = ['a', 'a']", 4, "must differ"),
        ("[[faults]]\nkind = 'crash'", 4, "`target` is missing"),
        ("[[faults]]\nkind = 'crash'\ntarget = 'Relay'", 6, "unknown target"),
        ("[[faults]]\nkind = 'crash'\ntarget = 'relay-2'", 6, "names no process"),
        (
            "[[faults]]\nkind = 'crash'\ntarget = 'app'\nafter = 'publish'",
            6,
            "makes the call `publish`",
        ),
        (
            "[[faults]]\nkind = 'crash'\nafter = 'publish'\nat = '10s'",
            7,
            "before the `duration` ends",
        ),
        (
            "[[faults]]\nkind = 'rebalance'\n[[faults]]\nkind = 'lose-reply'\nbefore = 'read'",
            8,
            "no seam at which",
        ),
        ("[processes]\nstock = 1", 5, "`stock` needs a `saga`"),
        (
            "saga = { timeout = '1s', stock = 1, cents = 1 }\n[processes]\nstatements = 1",
            6,
            "`statements` must be 0, with a `saga`",
        ),
        ("[[faults]]\nkind = 'stall'", 5, "needs a seam"),
        ("[[faults]]\nkind = 'rebalance'\nby = '1s'", 6, "`by` means nothing"),
        (
            "faults = [\n{ kind = 'rebalance' },\n{ kind = 'refuse', transfer = 2 }]",
            6,
            "names no transfer",
        ),
    ] {
        let error = Scenario::parse("mine.toml", &format!("{HEAD}{rest}")).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("mine.toml:{line}: ")) && error.contains(cause),
            "{error}"
        );
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for (name, text) in catalog::texts() {
        let saved = format!("\u{feff}\r\n{}\r\n\r\n", text.replace('\n', "\r\n"));
        assert_eq!(Scenario::parse(name, &saved).unwrap(), Scenario::parse(name, text).unwrap());
    }
}

#[test]
fn every_plan_is_a_file_that_reads_back_as_itself() {
    for (name, scenario) in catalog::all().unwrap() {
        for seed in 0..if name == "swarm" { 300 } else { 2 } {
            let plan = scenario.plan(seed);
            assert_eq!(plan, scenario.plan(seed));
            let saved = Scenario::parse(name, &plan.to_toml())
                .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            assert_eq!(saved.plan(seed + 1), plan, "{name}, seed {seed}");
        }
    }
}

#[test]
fn the_audit_finds_lost_money_and_a_statement_that_differs() {
    let plan = Scenario::parse("", HEAD).unwrap().plan(0);
    let closing = |stated: &[u32], extra| {
        let mut closing = Closing::default();
        for (book, cents) in
            [(Role::App, 5)].into_iter().chain(stated.iter().map(|&it| (Role::Statements, it)))
        {
            let movement = Movement { from: 0, to: 1, cents };
            closing.entries.push(Entry { book, tx: 0, message: uuid::Uuid::max(), movement });
            *closing.balances.entry((book, 0)).or_default() -= i64::from(cents);
            *closing.balances.entry((book, 1)).or_default() += i64::from(cents) + extra;
        }
        closing.audit(&plan, &[])
    };
    assert_eq!(closing(&[5], 0), Ok(()));
    assert!(closing(&[5], 1).unwrap_err().contains("not conserved"));
    for stated in [&[][..], &[6], &[5, 5]] {
        assert!(closing(stated, 0).unwrap_err().contains("differs from the ledger"));
    }
}
