//! What `probe` and `publish` promise.

use std::time::Duration;

use futures_util::future::{join, join_all};
use stormbox::broker::{Incoming, RunOutcome, header};
use stormbox::{Envelope, FailureKind, Timestamp};

use super::Fixture;
use super::support::{PATIENCE, expected, first_arrivals, numbers, pad, summary};

pub async fn probe_finds_a_topic_and_publishes_nothing(fixture: Fixture) {
    let topic = &fixture.topics[0];
    assert_eq!(fixture.broker.probe(topic).await, Ok(()));
    fixture.deliver(topic, &[fixture.run(topic, "a", 0..1)]).await;
    assert_eq!(numbers(&fixture.read(topic, 1).await), expected([("a", 0..1)]));
}

pub async fn missing_topic_is_unavailable_and_is_not_created(fixture: Fixture) {
    let Fixture { broker, missing_topic: topic, .. } = &fixture;
    let probe = async || broker.probe(topic).await.map_err(|failure| failure.kind);
    assert_eq!(probe().await, Err(FailureKind::Unavailable));

    let runs = [fixture.run(topic, "a", 0..3), fixture.run(topic, "b", 0..1)];
    let outcomes = fixture.publish(topic, &runs, PATIENCE).await;
    assert_eq!(summary(&outcomes), [(0, Some(FailureKind::Unavailable)); 2], "{outcomes:?}");

    let subscribed = broker.subscribe(&fixture.consumers[0], topic).await;
    assert_eq!(subscribed.err().map(|failure| failure.kind), Some(FailureKind::Unavailable));
    assert_eq!(probe().await, Err(FailureKind::Unavailable));
}

pub async fn impossible_topic_name_is_rejected(fixture: Fixture) {
    let failure = fixture.broker.probe(&"t".repeat(Envelope::NAME_BYTES_MAX + 1)).await;
    assert_eq!(failure.map_err(|failure| failure.kind), Err(FailureKind::Reject));
}

pub async fn each_run_gets_one_outcome(fixture: Fixture) {
    let topic = &fixture.topics[0];
    assert_eq!(fixture.publish(topic, &[], PATIENCE).await, []);

    let mut keyless = fixture.run(topic, "none", 0..1);
    keyless[0].key = None;
    let runs = [fixture.run(topic, "a", 0..3), keyless, fixture.run(topic, "b", 0..2)];
    let outcomes = fixture.offer(topic, &runs).await;
    assert_eq!(summary(&outcomes), [(3, None), (1, None), (2, None)], "{outcomes:?}");
    let all = expected([("a", 0..3), ("none", 0..1), ("b", 0..2)]);
    assert_eq!(numbers(&fixture.read(topic, 6).await), all);
}

pub async fn message_arrives_intact(fixture: Fixture) {
    let topic = &fixture.topics[0];
    let bare = |payload: Vec<u8>| Envelope::new(&**topic, payload).with_id(fixture.clock.new_id());
    let mut full = bare((0..=255).collect())
        .with_key("Ключ ")
        .with_kind("order.placed")
        .with_header("trace", "é\n\"")
        .with_header("blank", "");
    full.enqueued_at = Some(Timestamp(1_700_000_000_123_456));
    let sent = [full, bare(Vec::new()), bare(b"x".into()).with_key("").with_kind("")];
    fixture.deliver(topic, &sent.clone().map(|message| vec![message])).await;

    let arrived = fixture.read(topic, sent.len()).await;
    assert_eq!(arrived.len(), sent.len());
    for message in sent {
        let Incoming { key, headers, .. } =
            arrived.iter().find(|one| one.payload == message.payload).expect("the same payload");
        assert_eq!(key.as_deref(), message.key.as_deref().map(str::as_bytes));

        let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).expect("text");
        let mut headers: Vec<_> = headers.iter().map(|(n, v)| (text(n), text(v))).collect();
        headers.sort();
        let mut wanted = message.headers;
        wanted.insert(header::ID.into(), message.id.hyphenated().to_string());
        wanted.extend(message.kind.map(|kind| (header::KIND.into(), kind)));
        wanted.extend(message.enqueued_at.map(|at| (header::ENQUEUED_AT.into(), at.0.to_string())));
        assert_eq!(headers, Vec::from_iter(wanted));
    }
}

pub async fn concurrent_calls_keep_each_keys_order(fixture: Fixture) {
    let topic = &fixture.topics[0];
    let keys = |call| (0..3).map(move |key| format!("{call}-{key}"));
    let fixture = &fixture;
    let call = async |call| {
        for numbers in [0..15, 15..30] {
            let runs = keys(call).map(|key| fixture.run(topic, &key, numbers.clone()));
            fixture.deliver(topic, &runs.collect::<Vec<_>>()).await;
        }
    };
    join_all((0..8).map(call)).await;
    let all = expected((0..8).flat_map(keys).map(|key| (key, 0..30)));
    assert_eq!(numbers(&fixture.read(topic, 8 * 3 * 30).await), all);
}

pub async fn refusal_ends_its_own_run_and_no_other(fixture: Fixture) {
    let topic = &fixture.topics[0];
    let mut refused = fixture.run(topic, "refused", 0..9);
    pad(&mut refused[4], fixture.refused_payload_bytes);
    let neighbours = |call| (0..6).map(move |key| format!("{call}-{key}"));
    let runs =
        |call| neighbours(call).map(|key| fixture.run(topic, &key, 0..9)).collect::<Vec<_>>();
    let mut same_call = runs("same");
    same_call.insert(3, refused);

    let other_call = runs("other");
    let (outcomes, ()) =
        join(fixture.offer(topic, &same_call), fixture.deliver(topic, &other_call)).await;
    let mut wanted = vec![(9, None); 6];
    wanted.insert(3, (4, Some(FailureKind::Reject)));
    assert_eq!(summary(&outcomes), wanted, "{outcomes:?}");

    let mut all = expected(neighbours("same").chain(neighbours("other")).map(|key| (key, 0..9)));
    all.extend(expected([("refused", 0..4)]));
    assert_eq!(first_arrivals(&fixture.read(topic, 12 * 9 + 4).await), all);
}

pub async fn refused_first_message_lets_none_of_its_run_land(fixture: Fixture) {
    let topic = &fixture.topics[0];
    // The topic has a past, but none with this key's partition, if it has partitions.
    fixture.deliver(topic, &[fixture.run(topic, "before", 0..1)]).await;
    for key in ["a", "b", "c"] {
        let mut run = fixture.run(topic, key, 0..200);
        pad(&mut run[0], fixture.refused_payload_bytes);
        let outcomes = fixture.offer(topic, &[run]).await;
        assert_eq!(summary(&outcomes), [(0, Some(FailureKind::Reject))], "{outcomes:?}");
    }
    assert_eq!(numbers(&fixture.read(topic, 1).await), expected([("before", 0..1)]));
}

pub async fn bad_topics_do_not_disturb_a_good_one(fixture: Fixture) {
    let ([good, refusing], missing) = (&fixture.topics, &fixture.missing_topic);
    let mut refused = fixture.run(refusing, "refused", 0..1);
    pad(&mut refused[0], fixture.refused_payload_bytes);
    let (refused, lost) = ([refused], [fixture.run(missing, "lost", 0..1)]);
    for round in 0..5 {
        let bad = join(fixture.offer(refusing, &refused), fixture.offer(missing, &lost));
        let runs = [fixture.run(good, "a", round * 20..(round + 1) * 20)];
        let ((refused, lost), ()) = join(bad, fixture.deliver(good, &runs)).await;
        assert_eq!(summary(&refused), [(0, Some(FailureKind::Reject))], "{refused:?}");
        assert_eq!(summary(&lost), [(0, Some(FailureKind::Unavailable))], "{lost:?}");
    }
    assert_eq!(first_arrivals(&fixture.read(good, 100).await), expected([("a", 0..100)]));
}

pub async fn nothing_is_sent_without_patience(fixture: Fixture) {
    let topic = &fixture.topics[0];
    fixture.deliver(topic, &[fixture.run(topic, "a", 0..1)]).await;
    let outcomes = fixture.publish(topic, &[fixture.run(topic, "a", 1..3)], Duration::ZERO).await;
    assert_eq!(outcomes, [RunOutcome::default()]);
    assert_eq!(numbers(&fixture.read(topic, 1).await), expected([("a", 0..1)]));
}

pub async fn call_ends_within_twice_its_patience(fixture: Fixture) {
    // What a loaded machine may add. A call that ignored its patience would go on for longer.
    const SLACK: Duration = Duration::from_secs(2);
    let topic = &fixture.topics[0];
    fixture.deliver(topic, &[fixture.run(topic, "a", 0..1)]).await;
    let (runs, patience) = ([fixture.run(topic, "a", 1..20_000)], Duration::from_millis(20));
    let call = fixture.clock.timeout(2 * patience + SLACK, fixture.publish(topic, &runs, patience));
    let outcomes = call.await.expect("the call outlasted its patience");

    let (confirmed, failure) = summary(&outcomes)[0];
    let is_blamed = matches!(failure, Some(FailureKind::Retry | FailureKind::Reject));
    assert!(!is_blamed, "{outcomes:?}");
    let landed = &first_arrivals(&fixture.read(topic, 1 + confirmed).await)["a"];
    assert!(landed.iter().copied().eq(0..landed.len()), "not a prefix: {landed:?}");
}

pub async fn dropped_publish_lands_only_a_prefix(fixture: Fixture) {
    let topic = &fixture.topics[0];
    let keys = [0, 1, 2, 5, 20];
    // The first pass drops calls that are still connecting.
    for pass in 0..2 {
        for milliseconds in keys {
            let runs = [fixture.run(topic, &format!("{pass}-{milliseconds}"), 0..40)];
            let call = fixture.publish(topic, &runs, PATIENCE);
            fixture.clock.timeout(Duration::from_millis(milliseconds), call).await;
            fixture.deliver(topic, &runs).await;
        }
    }
    let all = (0..2).flat_map(|pass| keys.map(|key| (format!("{pass}-{key}"), 0..40)));
    assert_eq!(first_arrivals(&fixture.read(topic, 400).await), expected(all));
}
