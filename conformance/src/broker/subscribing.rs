//! What `subscribe` and a `Subscription` promise.

use std::sync::Mutex;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{join, join4};
use stormbox::broker::Incoming;
use stormbox::store::Limit;

use super::Fixture;
use super::support::{GIVE_UP, QUIET, ROOMY, expected, numbers, pad};

pub async fn each_consumer_gets_every_message_of_its_topic(fixture: Fixture) {
    for (topic, key) in fixture.topics.iter().zip(["first", "second"]) {
        fixture.deliver(topic, &[fixture.run(topic, key, 0..5)]).await;
    }
    for consumer in &fixture.consumers {
        for (topic, key) in fixture.topics.iter().zip(["first", "second"]) {
            let mut reader = fixture.broker.subscribe(consumer, topic).await.expect("subscribe");
            assert_eq!(numbers(&fixture.drain(&mut *reader, 5).await), expected([(key, 0..5)]));
            reader.close().await;
        }
    }
}

pub async fn receive_waits_for_a_message(fixture: Fixture) {
    let topic = &fixture.topics[0];
    let mut reader = fixture.subscribe(topic).await;
    reader.acknowledge().await.expect("acknowledging nothing");
    let publish_later = async {
        fixture.clock.sleep(QUIET).await;
        fixture.deliver(topic, &[fixture.run(topic, "a", 0..1)]).await;
    };
    let (batch, ()) = join(fixture.in_time("receive", reader.receive(ROOMY)), publish_later).await;
    assert_eq!(numbers(&batch.expect("receive")), expected([("a", 0..1)]));
    reader.close().await;
}

pub async fn receive_keeps_to_its_limit(fixture: Fixture) {
    let topic = &fixture.topics[0];
    let mut run = fixture.run(topic, "a", 0..30);
    run.iter_mut().for_each(|message| pad(message, 1000));
    fixture.deliver(topic, &[run]).await;

    let mut reader = fixture.subscribe(topic).await;
    let mut messages = fixture.take(&mut *reader, 1).await;
    // The rest come to hand.
    fixture.clock.sleep(QUIET).await;
    let limits = [
        (Limit { rows: 3, ..ROOMY }, 3),
        (Limit { bytes: 1, ..ROOMY }, 1),
        (Limit { bytes: 1500, ..ROOMY }, 2),
    ];
    for (limit, at_most) in limits {
        let batch = fixture.in_time("receive", reader.receive(limit)).await.expect("receive");
        assert!((1..=at_most).contains(&batch.len()), "{limit:?} gave {}", batch.len());
        messages.extend(batch);
    }
    messages.extend(fixture.drain(&mut *reader, 30 - messages.len()).await);
    assert_eq!(numbers(&messages), expected([("a", 0..30)]));
    reader.close().await;
}

pub async fn dropped_receive_loses_nothing(fixture: Fixture) {
    let topic = &fixture.topics[0];
    let mut reader = fixture.subscribe(topic).await;
    let mut messages = Vec::new();
    for number in 0..20 {
        fixture.deliver(topic, &[fixture.run(topic, "a", number..number + 1)]).await;
        let call = reader.receive(ROOMY);
        let batch = match number % 2 {
            0 => call.now_or_never(),
            _ => fixture.clock.timeout(Duration::from_millis(number as u64), call).await,
        };
        messages.extend(batch.into_iter().flat_map(|batch| batch.expect("receive")));
        reader.acknowledge().await.expect("acknowledge");
    }
    messages.extend(fixture.drain(&mut *reader, 20 - messages.len()).await);
    assert_eq!(numbers(&messages), expected([("a", 0..20)]));
    reader.close().await;
}

pub async fn acknowledged_messages_do_not_return_after_close(fixture: Fixture) {
    // Less than a broker takes to notice an instance that has vanished.
    const AT_ONCE: Duration = Duration::from_secs(8);
    let topic = &fixture.topics[0];
    fixture.deliver(topic, &[fixture.run(topic, "a", 0..10)]).await;
    let mut first = fixture.subscribe(topic).await;
    // One acknowledgement covers several calls of `receive`, and nothing that they left.
    fixture.take(&mut *first, 2).await;
    fixture.take(&mut *first, 4).await;
    first.acknowledge().await.expect("acknowledge");
    fixture.in_time("close", first.close()).await;

    let rest = fixture.clock.timeout(AT_ONCE, fixture.read(topic, 4)).await;
    assert_eq!(numbers(&rest.expect("nobody could take over")), expected([("a", 6..10)]));
}

pub async fn unacknowledged_messages_return_ahead_of_later_ones(fixture: Fixture) {
    for (topic, is_closed) in fixture.topics.iter().zip([true, false]) {
        fixture.deliver(topic, &[fixture.run(topic, "a", 0..10)]).await;
        let mut first = fixture.subscribe(topic).await;
        let unacknowledged = fixture.take(&mut *first, 4).await;
        fixture.deliver(topic, &[fixture.run(topic, "a", 10..15)]).await;
        if is_closed {
            first.close().await;
        } else {
            drop(first);
        }
        let again = fixture.read(topic, 15).await;
        assert_eq!(numbers(&again), expected([("a", 0..15)]));
        assert!(again.starts_with(&unacknowledged), "a message changed when it came again");
    }
}

pub async fn instances_come_and_go_without_repeat_or_reordering(fixture: Fixture) {
    const KEYS: usize = 8;
    const EACH: usize = 40;
    const WAVE: usize = 5;
    let (fixture, topic) = (&fixture, &fixture.topics[0]);
    let handled = Mutex::new(Vec::<Incoming>::new());
    let count = || handled.lock().expect("not poisoned").len();
    let deadline = fixture.clock.now() + GIVE_UP;
    let until_handled = async |messages: usize| {
        while count() < messages {
            fixture.clock.sleep(Duration::from_millis(10)).await;
        }
    };
    // Only a little ahead of the instances, or the first one would be handed everything at once.
    let producer = async {
        for first in (0..EACH).step_by(WAVE) {
            until_handled(first.saturating_sub(WAVE) * KEYS).await;
            let run = |key: usize| fixture.run(topic, &key.to_string(), first..first + WAVE);
            fixture.deliver(topic, &(0..KEYS).map(run).collect::<Vec<_>>()).await;
        }
    };
    // It runs from when the instances have handled `from` messages until they have handled `until`.
    let instance = async |from: usize, until: usize| {
        until_handled(from).await;
        let mut reader = fixture.subscribe(topic).await;
        while count() < until {
            assert!(fixture.clock.now() < deadline, "only {} messages arrived", count());
            let receive = reader.receive(Limit { rows: 4, ..ROOMY });
            let Some(batch) = fixture.clock.timeout(QUIET, receive).await else { continue };
            // As long as a database might take, so that the instances overlap.
            fixture.clock.sleep(Duration::from_millis(10 + fixture.clock.random() % 60)).await;
            handled.lock().expect("not poisoned").extend(batch.expect("receive"));
            reader.acknowledge().await.expect("acknowledge");
        }
        reader.close().await;
    };
    let all = KEYS * EACH;
    join4(producer, instance(0, all / 2), instance(1, all), instance(all / 3, all)).await;

    let handled = handled.into_inner().expect("not poisoned");
    assert_eq!(numbers(&handled), expected((0..KEYS).map(|key| (key, 0..EACH))));
}
