//! Polls, heartbeats, batches and backoff.

use stormbox_scenarios::history::{Id, Parking, What};

use crate::{ONE_RELAY, Run, after, assert_all_in, gaps};

#[test]
fn an_idle_relay_polls_four_times_a_second_and_beats_five_times_a_lease() {
    let run = Run::new(
        &format!("duration = '12s'\ntransfers = [{{}}]\n{ONE_RELAY}"),
        "",
        &["poll", "heartbeat", "verify"],
    );
    assert_all_in(&gaps(&after(2000, run.calls("before poll"))), 250..=290);
    assert_all_in(&gaps(&after(2000, run.calls("before heartbeat"))), 2000..=2050);
    assert_eq!(run.calls("before verify").len(), 1);
}

#[test]
fn progress_quickens_the_poll_which_then_slows_by_doubling() {
    let scenario = format!(
        "duration = '4s'\ntransfers = [{{}}]\nsettings.poll_min = '100ms'\nsettings.poll_max = '1s'\n{ONE_RELAY}"
    );
    let run = Run::new(&scenario, "", &["poll"]);
    let polls = gaps(&after(when!(run, What::Deleted { .. })[0], run.calls("before poll")));
    assert_eq!(polls.iter().map(|gap| gap / 100).take(5).collect::<Vec<_>>(), [1, 2, 4, 8, 10]);
}

#[test]
fn a_backlog_is_read_batch_after_batch_with_no_poll_between() {
    for limit in ["batch_rows = 10", "batch_bytes = 10000"] {
        let scenario = format!(
            "duration = '1s'\ntransfers = [{{ parts = 95, padding = 1000 }}]\n{ONE_RELAY}\n\
             settings = {{ {limit}, poll_min = '5s', poll_max = '5s' }}"
        );
        let arrivals = when!(Run::new(&scenario, "", &[]), What::Arrived { .. });
        assert_all_in(&[arrivals[94] - arrivals[0]], 100..=1000);
        assert_eq!(gaps(&arrivals).iter().filter(|&&gap| gap > 0).count(), 9, "{limit}");
    }
}

#[test]
fn lanes_with_little_to_send_share_their_reads_and_deletes() {
    let scenario = format!(
        "duration = '4s'\ndraw = {{ transfers = 60, accounts = 60, within = '1s' }}\n{ONE_RELAY}"
    );
    let run = Run::new(
        &scenario,
        "{ kind = 'crash', target = 'relay', for = '2s' }",
        &["read", "delete", "claim"],
    );
    assert_eq!(run.calls("before claim").len(), 1);
    assert_all_in(&[run.calls("before read").len(), run.calls("before delete").len()], 1..=4);
}

#[test]
fn lanes_that_share_a_read_share_its_rows() {
    let scenario = format!(
        "duration = '4s'\ndraw = {{ transfers = 100, accounts = 4, within = '1s' }}\nsettings.batch_rows = 12\n{ONE_RELAY}"
    );
    let run = Run::new(&scenario, "{ kind = 'crash', target = 'relay', for = '2s' }", &[]);
    let sends = when!(run, What::Sending { .. });
    assert_eq!(sends.iter().filter(|&&time| time == sends[0]).count(), 12);
}

#[test]
fn a_topic_that_stays_idle_for_six_leases_is_let_go_and_taken_up_again() {
    let scenario = format!(
        "duration = '15s'\ntransfers = [{{}}, {{ at = '14s' }}]\nsettings = {{ lease = '2s', store_timeout = '1s' }}\n{ONE_RELAY}"
    );
    let run = Run::new(&scenario, "", &[]);
    assert_all_in(&when!(run, What::Releasing { .. }), 12_000..=12_600);
    assert_all_in(&when!(run, What::Arrived { .. })[1..], 14_000..=14_400);
}

#[test]
fn an_outage_backs_off_by_doubling_and_a_delivery_starts_that_afresh() {
    let scenario = format!("duration = '40s'\ntransfers = [{{}}, {{ at = '30s' }}]\n{ONE_RELAY}");
    let outages = "{ kind = 'missing-topic', topic = 'transfers', for = '22s' },\
                   { kind = 'missing-topic', topic = 'transfers', at = '29s', for = '2s' }";
    let run = Run::new(&scenario, outages, &["probe"]);
    let (first, second): (Vec<_>, Vec<_>) =
        run.calls("before probe").iter().partition(|&&time| time < 29_000);
    for (doublings, gap) in gaps(&first).into_iter().enumerate() {
        let delay = (50 << doublings).min(5000);
        assert_all_in(&[gap], delay / 2..=delay + 30);
    }
    assert_all_in(&gaps(&second)[..1], 50..=130);
}

#[test]
fn retries_double_with_jitter_until_the_attempts_are_spent() {
    let scenario = format!(
        "duration = '30s'\ntransfers = [{{}}]\noperator = 'discard'\n{ONE_RELAY}\n\
         settings = {{ attempts_max = 8, retry_delay_max = '4s', poll_max = '20ms' }}"
    );
    let run = Run::new(&scenario, "{ kind = 'refuse', transfer = 1 }", &[]);
    let retries = gaps(&when!(run, What::Failed { .. }));
    assert_eq!(retries.len(), 7);
    assert_all_in(&retries[..1], 500..=1100);
    assert_all_in(&retries[1..2], 1000..=2100);
    assert_all_in(&retries[2..], 2000..=4100);
    assert!(
        retries[2..].iter().any(|gap| gap.abs_diff(retries[2]) > 200),
        "no jitter in {retries:?}"
    );
}

#[test]
fn a_replay_gets_all_its_attempts_again() {
    let scenario = format!(
        "duration = '3s'\ntransfers = [{{}}]\nsettings = {{ attempts_max = 2, retry_delay_min = '100ms' }}\n{ONE_RELAY}"
    );
    let run = Run::new(&scenario, "{ kind = 'refuse', transfer = 1, times = 3 }", &[]);
    assert_eq!(when!(run, What::Parked { state: Parking::Dead, .. }).len(), 1);
}

#[test]
fn a_blocked_message_gets_one_quick_retry_and_then_slow_ones() {
    let scenario = format!("duration = '15s'\ntransfers = [{{}}]\n{ONE_RELAY}");
    let retries = gaps(&when!(
        Run::new(&scenario, "{ kind = 'unroutable', transfer = 1 }", &[]),
        What::Failed { .. }
    ));
    assert_all_in(&retries[..1], 25..=200);
    assert_all_in(&retries[1..], 2500..=5400);
}

#[test]
fn a_send_with_no_answer_is_parked_only_if_the_broker_answers_a_probe() {
    let scenario = format!("duration = '14s'\ntransfers = [{{}}]\n{ONE_RELAY}");
    let parks = |fault| when!(Run::new(&scenario, fault, &[]), What::Parked { .. }).len();
    assert_eq!(
        parks("{ kind = 'partition', peer = 'broker', before = 'publish', for = '13s' }"),
        0
    );
    assert_eq!(parks("{ kind = 'hang-send', transfer = 1, times = 1 }"), 1);
}

#[test]
fn a_park_with_no_answer_costs_the_epoch_and_a_delete_or_a_deadlock_does_not() {
    let scenario = format!("duration = '4s'\ntransfers = [{{}}]\n{ONE_RELAY}");
    let claims = |fault: &str| {
        let faults = format!(
            "{{ kind = 'refuse', transfer = 1, times = 1 }}, {{ {fault}, before = 'park' }}"
        );
        when!(Run::new(&scenario, &faults, &[]), What::Claimed { .. }).len()
    };
    assert_eq!(claims("kind = 'fail-call'"), 2);
    assert_eq!(claims("kind = 'fail-call', skip = 1"), 1);
    assert_eq!(claims("kind = 'deadlock'"), 1);
}

#[test]
fn a_relay_leaves_a_topic_at_its_third_failed_read_in_a_row() {
    let scenario = format!("duration = '4s'\ntransfers = [{{}}, {{ at = '2s' }}]\n{ONE_RELAY}");
    let releases = |faults| when!(Run::new(&scenario, faults, &[]), What::Releasing { .. }).len();
    assert_eq!(releases("{ kind = 'fail-call', before = 'read', times = 3 }"), 1);
    let apart = "{ kind = 'fail-call', before = 'read', times = 2 }, { kind = 'fail-call', before = 'read', at = '2s' }";
    assert_eq!(releases(apart), 0);
}

#[test]
fn relays_share_a_topic_and_one_that_stops_hands_over_at_once() {
    let scenario = "duration = '8s'\ndraw = { transfers = 120, accounts = 60, within = '6s' }\nprocesses.statements = 0";
    let run = Run::new(
        scenario,
        "{ kind = 'stop', target = 'relay-1', at = '4100ms', forever = true }",
        &[],
    );
    let sends_of =
        |relay| run.times(|event| event.by == relay && matches!(event.what, What::Sending { .. }));
    assert_all_in(&[sends_of("relay-1").len()], 8..=60);
    assert_all_in(&when!(run, What::Stopped), 4100..=4250);
    let (commits, arrivals) =
        (when!(run, What::Committed { .. }), when!(run, What::Arrived { .. }));
    let waits: Vec<_> = arrivals
        .iter()
        .zip(commits)
        .map(|(arrival, commit)| arrival.saturating_sub(commit))
        .collect();
    assert_all_in(&waits, 0..=700);
}

#[test]
fn a_relay_that_may_have_been_replaced_or_is_stopping_sends_nothing() {
    let scenario = format!("duration = '14s'\ntransfers = [{{}}]\n{ONE_RELAY}");
    for (fault, claims) in
        [("kind = 'pause', for = '11s'", 2), ("kind = 'stop'", 2), ("kind = 'pause'", 1)]
    {
        let run = Run::new(&scenario, &format!("{{ {fault}, after = 'read' }}"), &[]);
        let claimed = when!(run, What::Claimed { .. });
        assert_eq!(claimed.len(), claims, "{fault}");
        assert!(when!(run, What::Sending { .. })[0] >= claimed[claims - 1], "{fault}");
    }
}

#[test]
fn a_relay_beats_early_only_when_a_lane_of_another_has_no_owner() {
    let burst = |at: &str| format!("{{ at = '{at}', parts = 16, keyless = true }},");
    for stop in [7100, 8100] {
        let bursts =
            ["0s", "3s", "4s", "5s", "6s", &format!("{}ms", stop + 200)].map(burst).concat();
        let scenario = format!("duration = '9s'\nprocesses.statements = 0\ntransfers = [{bursts}]");
        let fault =
            format!("{{ kind = 'stop', target = 'relay-1', at = '{stop}ms', forever = true }}");
        let run = Run::new(&scenario, &fault, &["heartbeat"]);
        let beats = after(4000, run.calls("relay-0 by 0s before heartbeat"));
        assert_all_in(&[beats.iter().filter(|&&time| time < stop).count()], 1..=2);
        assert_all_in(&after(stop, when!(run, What::Arrived { .. })), stop..=stop + 1000);
    }
}

#[test]
fn a_refusal_counts_even_if_the_rest_of_its_batch_meets_an_outage() {
    let scenario = format!(
        "duration = '12s'\ndraw = {{ transfers = 40, accounts = 9999, within = '1s' }}\n{ONE_RELAY}"
    );
    let kind = |number| if number % 2 == 0 { "refuse" } else { "hang-send" };
    let each = (1..=40)
        .map(|number| format!("{{ kind = '{}', transfer = {number}, times = 1 }},", kind(number)));
    let faults = each.collect::<String>()
        + "{ kind = 'crash', target = 'relay', for = '2s' }, { kind = 'broker-outage', at = '4s', for = '7s' }";
    assert_eq!(
        when!(Run::new(&scenario, &faults, &[]), What::Parked { attempts: 1, .. }).len(),
        20
    );
}

#[test]
fn a_backlog_that_needs_no_poll_lets_the_poll_slow_down() {
    let scenario = format!(
        "duration = '3s'\ntransfers = [{{ parts = 100 }}]\nsettings.batch_rows = 2\n{ONE_RELAY}"
    );
    let run = Run::new(&scenario, "", &["poll"]);
    let arrivals = when!(run, What::Arrived { .. });
    let polls = run.calls("before poll");
    assert_all_in(
        &[polls.iter().filter(|time| (arrivals[0]..arrivals[99]).contains(time)).count()],
        1..=15,
    );
}

#[test]
fn a_new_topic_is_probed_at_once() {
    let scenario =
        format!("duration = '1s'\ntransfers = [{{}}]\nsettings.poll_min = '200ms'\n{ONE_RELAY}");
    let run = Run::new(
        &scenario,
        "{ kind = 'clock-step', by = '0s', after = 'poll', times = 99 }",
        &["probe"],
    );
    let probed = run.calls("before probe")[0];
    assert!(run.calls("after poll").iter().any(|&polled| polled.abs_diff(probed) <= 5));
}

#[test]
fn a_fenced_delete_ends_the_tenure_with_no_poll() {
    let scenario = "duration = '8s'\ntransfers = [{ parts = 5 }]\nsettings.batch_rows = 1\nprocesses.statements = 0";
    let faults = "{ kind = 'crash', target = 'relay-1' }, { kind = 'stall', before = 'delete', for = '4s' },\
        { kind = 'stall', target = 'relay-0', at = '500ms', before = 'poll', for = '7s', times = 2 },\
        { kind = 'stall', target = 'relay-0', at = '500ms', before = 'heartbeat', for = '7s' },\
        { kind = 'database-clock-step', at = '900ms', by = '11s', for = '7s' }";
    let run = Run::new(scenario, faults, &["read"]);
    let fenced = when!(run, What::Fenced { .. })[0];
    assert_eq!(after(fenced, run.calls("relay-0 by 0s before read")), [0; 0]);
}

#[test]
fn outages_that_each_probe_misses_back_off_too() {
    let scenario =
        format!("duration = '6s'\ntransfers = [{{}}]\nsettings.poll_max = '20ms'\n{ONE_RELAY}");
    let run = Run::new(&scenario, "{ kind = 'fail-call', before = 'publish', times = 6 }", &[]);
    assert_all_in(&gaps(&when!(run, What::Failed { .. }))[4..], 400..=1000);
}

#[test]
fn a_lone_backlog_is_sent_one_batch_ahead_of_its_deletes() {
    let scenario = format!(
        "duration = '5s'\ntransfers = [{{ parts = 50 }}]\nsettings.batch_rows = 10\n{ONE_RELAY}"
    );
    let run = Run::new(&scenario, "{ kind = 'stall', before = 'delete', for = '2s' }", &[]);
    let early = |times: Vec<u64>| times.iter().filter(|&&time| time < 2000).count();
    assert_eq!(early(when!(run, What::Arrived { .. })), 20);
    assert_eq!(early(when!(run, What::Deleted { .. })), 0, "the deletes keep their order");
}

#[test]
fn backlogs_pass_through_the_table_together() {
    let accounts = (0..8).map(|account| {
        format!("{{ from = {account}, to = 9, parts = 40, at = '{}ms' }},", account * 100)
    });
    let scenario = format!(
        "duration = '9s'\ntransfers = [{}]\nsettings.batch_rows = 8\n{ONE_RELAY}",
        accounts.collect::<String>()
    );
    let run = Run::new(&scenario, "{ kind = 'crash', target = 'relay', for = '2s' }", &[]);
    let ids = |is_wanted: fn(&What) -> Option<Id>| {
        Vec::from_iter(run.0.iter().filter_map(|event| is_wanted(&event.what)))
    };
    let enqueued =
        ids(|what| if let What::Enqueue { id, .. } = what { Some(id.clone()) } else { None });
    let arrived =
        ids(|what| if let What::Arrived { id, .. } = what { Some(id.clone()) } else { None });
    let end_of = |account: usize| arrived.iter().position(|id| *id == enqueued[40 * account + 39]);
    // Taking turns, all would end in the last fifth.
    assert_all_in(&[end_of(0).unwrap()], 0..=200);
    assert_all_in(&[end_of(7).unwrap()], 250..=320);
}

#[test]
fn a_busy_topic_is_read_between_polls_until_it_goes_quiet() {
    let scenario = format!(
        "duration = '8s'\ndraw = {{ transfers = 200, within = '4s' }}\nsettings.poll_min = '10ms'\n{ONE_RELAY}"
    );
    let run = Run::new(&scenario, "", &["poll", "read"]);
    let count =
        |call, from, to| run.calls(call).iter().filter(|time| (from..to).contains(*time)).count();
    assert_all_in(&[count("before poll", 2000, 4000)], 5..=20);
    assert_all_in(&[count("before read", 2000, 4000)], 100..=220);
    assert_eq!(count("before read", 5000, 8000), 0);
}
