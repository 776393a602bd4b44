//! When and how often the engine calls, in simulated time. The promises leave that open.

use std::fmt::Debug;
use std::ops::RangeInclusive;

use stormbox_scenarios::Scenario;
use stormbox_scenarios::history::{Event, Parking, What};
use stormbox_sim::{RuntimeKind, run};

/// A run that kept every promise. Its times are in milliseconds.
struct Run(Vec<Event>);

impl Run {
    /// Each call in `watched` gets a harmless fault before it, which shows it in the history.
    fn new(scenario: &str, faults: &str, watched: &[&str]) -> Self {
        let marker = |call| {
            format!("{{ kind = 'clock-step', by = '0s', before = '{call}', times = 99999 }},")
        };
        let markers: String = watched.iter().map(marker).collect();
        let text =
            format!("about = ''\nbroker = 'kafka'\n{scenario}\nfaults = [{markers}{faults}]");
        let outcome =
            run(&Scenario::parse("test", &text).unwrap().plan(1), 1, RuntimeKind::FASTEST);
        assert_eq!(outcome.failure, None);
        Self(outcome.history)
    }

    fn times(&self, is_wanted: impl Fn(&Event) -> bool) -> Vec<u64> {
        self.0.iter().filter(|event| is_wanted(event)).map(|event| event.time.0 / 1000).collect()
    }

    /// When faults fired whose text holds `text`, such as "before poll".
    fn calls(&self, text: &str) -> Vec<u64> {
        self.times(|event| matches!(&event.what, What::Fault(fault) if fault.text.contains(text)))
    }
}

macro_rules! when {
    ($run:expr, $what:pat) => {
        $run.times(|event| matches!(event.what, $what))
    };
}

fn gaps(times: &[u64]) -> Vec<u64> {
    times.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

fn after(start: u64, times: Vec<u64>) -> Vec<u64> {
    times.into_iter().filter(|&time| time >= start).collect()
}

#[track_caller]
fn assert_all_in<T: PartialOrd + Debug>(values: &[T], range: RangeInclusive<T>) {
    assert!(
        !values.is_empty() && values.iter().all(|it| range.contains(it)),
        "{values:?} in {range:?}"
    );
}

const ONE_RELAY: &str = "processes = { relay = 1, statements = 0 }";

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
fn a_local_enqueue_or_admission_does_not_wait_for_the_poll() {
    let scenario = "duration = '9s'\ntransfers = [{ at = '8300ms' }]\nsettings.poll_max = '5s'\n\
                    processes = { relay = 0, embedded_relay = true }";
    assert_all_in(&when!(Run::new(scenario, "", &[]), What::Handling { .. }), 8300..=8700);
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
    let admitted =
        when!(run, What::Admitted { outcome: stormbox_scenarios::history::Admitted::New, .. });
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
fn nor_if_just_one_did() {
    let scenario = "duration = '6s'\ntransfers = [{}]\nsettings.handler_timeout = '3s'";
    let faults = "{ kind = 'fail-call', target = 'statements', at = '1s', before = 'heartbeat' },\
        { kind = 'handler-hang', transfer = 1, times = 1 }";
    assert_eq!(when!(Run::new(scenario, faults, &[]), What::Parked { .. }), [0; 0]);
}

#[test]
fn outages_that_each_probe_misses_back_off_too() {
    let scenario =
        format!("duration = '6s'\ntransfers = [{{}}]\nsettings.poll_max = '20ms'\n{ONE_RELAY}");
    let run = Run::new(&scenario, "{ kind = 'fail-call', before = 'publish', times = 6 }", &[]);
    assert_all_in(&gaps(&when!(run, What::Failed { .. }))[4..], 400..=1000);
}

#[test]
fn nor_does_one_that_began_after_the_first_heartbeat_failed() {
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
