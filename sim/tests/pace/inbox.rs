//! Intake, handlers, crashes and purges.

use stormbox_scenarios::history::{Admitted, Event, Parking, What};

use crate::{Run, assert_all_in};

#[test]
fn a_local_enqueue_or_admission_does_not_wait_for_the_poll() {
    let scenario = "duration = '9s'\ntransfers = [{ at = '8300ms' }]\nsettings.poll_max = '5s'\n\
                    processes = { relay = 0, embedded_relay = true }";
    assert_all_in(&when!(Run::new(scenario, "", &[]), What::Handling { .. }), 8300..=8700);
}

#[test]
fn a_message_is_dead_after_exactly_its_crashes_and_a_slow_neighbour_is_not() {
    let scenario = "duration = '25s'\noperator = 'discard'\ntransfers = [{}, { from = 2, to = 3 }]\n\
                    settings = { lease = '2s', store_timeout = '1s' }";
    let slow_crash = "{ kind = 'stall', before = 'handle', for = '500ms', times = 99 },\
                      { kind = 'handler-crash', transfer = 1, for = '100ms' }";
    let run = Run::new(scenario, slow_crash, &[]);
    assert_eq!(run.calls("handler-crash").len(), 5);
    assert_eq!(when!(run, What::Parked { state: Parking::Dead, .. }).len(), 1);
}

#[test]
fn a_run_that_its_process_outlives_takes_its_crash_back() {
    let scenario =
        "duration = '8s'\ntransfers = [{}]\nsettings = { lease = '2s', store_timeout = '1s' }";
    for cut_short in [
        "kind = 'fail-call', before = 'handle', skip = 1",
        "kind = 'fail-call', before = 'complete'",
    ] {
        let faults =
            format!("{{ kind = 'crash', before = 'handle', for = '100ms' }}, {{ {cut_short} }}");
        let count = |event: &Event| match event.what {
            What::Parked { crashes, .. } => Some(crashes),
            _ => None,
        };
        let counts: Vec<_> = Run::new(scenario, &faults, &[]).0.iter().filter_map(count).collect();
        assert_eq!(counts, [1, 2, 1, 2], "{cut_short}");
    }
}

#[test]
fn a_lost_commit_costs_the_epoch_and_a_deadlocked_one_only_parks() {
    let outcome = |kind| {
        let run = Run::new(
            "duration = '2s'\ntransfers = [{}]",
            &format!("{{ kind = '{kind}', before = 'complete' }}"),
            &[],
        );
        let claims = run.times(|event| {
            event.by == "statements-0" && matches!(event.what, What::Claimed { .. })
        });
        assert_eq!(when!(run, What::Releasing { .. }), [0; 0], "one commit is no outage");
        (claims.len(), when!(run, What::Parked { attempts: 0, .. }).len())
    };
    assert_eq!((outcome("fail-call"), outcome("deadlock")), ((2, 0), (1, 1)));
}

#[test]
fn a_round_of_slow_handlers_ends_after_a_second() {
    let reads = |faults| {
        let run = Run::new("duration = '20s'\ntransfers = [{ parts = 10 }]", faults, &["read"]);
        run.calls("statements-0 by 0s before read").len()
    };
    assert_all_in(&[reads("")], 1..=2);
    assert_all_in(
        &[reads("{ kind = 'stall', before = 'handle', for = '600ms', times = 10 }")],
        5..=6,
    );
}

#[test]
fn slow_handlers_of_one_topic_leave_a_slot_for_another() {
    let scenario = "duration = '10s'\ntopics = ['slow', 'quick']\nsettings.extra_handlers_max = 1\ntransfers = [\
                    { from = 0 }, { from = 2, to = 3 }, { from = 4, to = 5 }, { at = '2s', topic = 'quick', from = 6, to = 7 }]";
    let run =
        Run::new(scenario, "{ kind = 'stall', before = 'handle', for = '5s', times = 2 }", &[]);
    let seconds: Vec<_> =
        when!(run, What::Handling { .. }).iter().map(|time| time / 1000).collect();
    assert_eq!(seconds, [0, 0, 2, 5]);
}

#[test]
fn a_full_inbox_leaves_its_backlog_in_the_broker() {
    let scenario = "duration = '8s'\ndraw = { transfers = 20, accounts = 1, within = '3s' }\n\
                    settings = { inbox_backlog_max = 5, batch_rows = 1 }";
    let faults = "{ kind = 'stall', before = 'handle', skip = 1, for = '6s' }, { kind = 'lose-reply', after = 'publish', times = 2 }";
    let run = Run::new(scenario, faults, &["count"]);
    let admitted = when!(run, What::Admitted { outcome: Admitted::New, .. });
    assert_eq!(admitted.iter().filter(|&&time| time < 6000).count(), 6);
    assert_eq!(run.calls("before count").iter().filter(|&&time| time < admitted[4]).count(), 1);
}

#[test]
fn a_purge_goes_on_while_its_batches_are_full() {
    let scenario = "duration = '9s'\ntransfers = [{ parts = 9 }]\nsettings = { id_retention = '3s', batch_rows = 2 }";
    let run = Run::new(scenario, "", &["purge"]);
    let purges = when!(run, What::Purged { .. });
    assert_all_in(&[purges[purges.len() - 1] - purges[0]], 1..=200);
    assert_all_in(&[run.calls("before purge").len()], 7..=12);
}

#[test]
fn a_round_starts_no_handler_once_one_has_met_an_outage() {
    let scenario = "duration = '3s'\ntransfers = [{ parts = 32, keyless = true }]";
    let faults = "{ kind = 'pause', target = 'statements', before = 'claim' },\
                  { kind = 'fail-call', before = 'handle', times = 32 }";
    let run = Run::new(scenario, faults, &[]);
    let released = when!(run, What::Releasing { .. })[15];
    assert_all_in(
        &[when!(run, What::Handling { .. }).iter().filter(|&&time| time <= released).count()],
        1..=16,
    );
}

#[test]
fn a_timeout_spends_no_attempt_if_heartbeats_failed_meanwhile() {
    let scenario = "duration = '8s'\ntransfers = [{}]\nsettings = { store_timeout = '1s', handler_timeout = '4s' }";
    let run = Run::new(
        scenario,
        "{ kind = 'partition', before = 'handle', peer = 'database', for = '3900ms' }",
        &[],
    );
    assert_eq!(when!(run, What::Failed { .. }).len(), 1);
    assert_eq!(when!(run, What::Parked { .. }), [0; 0]);
}

#[test]
fn a_timeout_spends_no_attempt_after_a_single_failed_heartbeat() {
    let scenario = "duration = '6s'\ntransfers = [{}]\nsettings.handler_timeout = '3s'";
    let faults = "{ kind = 'fail-call', target = 'statements', at = '1s', before = 'heartbeat' },\
        { kind = 'handler-hang', transfer = 1, times = 1 }";
    assert_eq!(when!(Run::new(scenario, faults, &[]), What::Parked { .. }), [0; 0]);
}

#[test]
fn a_timeout_spends_no_attempt_while_the_database_has_not_answered_since() {
    let scenario = "duration = '8s'\ntransfers = [{ at = '3s' }]\nsettings.handler_timeout = '2s'";
    let faults = "{ kind = 'fail-call', target = 'statements', at = '1s', before = 'heartbeat' },\
        { kind = 'fail-call', at = '1s', before = 'verify', times = 20 },\
        { kind = 'handler-hang', transfer = 1, times = 1 }";
    let run = Run::new(scenario, faults, &[]);
    assert_eq!(
        (when!(run, What::Failed { .. }).len(), when!(run, What::Parked { .. }).len()),
        (1, 0)
    );
}

#[test]
fn a_hung_handler_keeps_a_suspect_waiting_for_only_a_second() {
    let scenario = "duration = '14s'\ntransfers = [{}, { at = '3500ms', from = 2, to = 3 }]\n\
                    settings = { lease = '2s', store_timeout = '1s' }";
    let faults = "{ kind = 'crash', before = 'handle', times = 2, for = '100ms' }";

    let hang = "{ kind = 'stall', before = 'handle', at = '3400ms', for = '9s' }";
    let run = Run::new(scenario, &format!("{faults}, {hang}"), &[]);
    let commits = run
        .times(|event| event.by == "statements-0" && matches!(event.what, What::Committed { .. }));
    assert_all_in(&commits[..1], 4000..=7000);
}

#[test]
fn a_crash_makes_only_one_message_of_a_lane_a_suspect() {
    let scenario = "duration = '7s'\ntransfers = [{}, { at = '6s' }]\nsettings = { lease = '2s', store_timeout = '1s' }";
    let run = Run::new(scenario, "{ kind = 'crash', before = 'handle', for = '100ms' }", &[]);
    assert_all_in(&when!(run, What::Parked { .. }), 0..=5000);
}
