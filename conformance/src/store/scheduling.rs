//! What `schedule`, `cancel` and `promote_due` promise.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{join, join_all};
use stormbox::store::{Counts, Due, Limit, Promotion, Scheduled, StoreErrorKind, Transaction};
use stormbox::{Envelope, Timestamp, Uuid};

use super::reading::awkward_messages;
use super::support::{GIVE_UP, LONG, NONE, ROOMY, ROUNDS, TICK, billing, dead, labels, orders};
use super::support::{shipping, unstamped};
use super::{Fixture, Subject};

const PAST: Due = Due::At(Timestamp(1));

fn for_broker(message: Envelope, due: impl Into<Due>) -> Scheduled {
    Scheduled { message, due: due.into(), to_broker: true, listeners: Vec::new() }
}

fn for_all(message: Envelope) -> Scheduled {
    Scheduled { listeners: vec!["billing".into(), "shipping".into()], ..for_broker(message, PAST) }
}

impl<S: Subject> Fixture<S> {
    /// A transaction that has scheduled `all`, and is still open.
    async fn scheduling(&self, all: &[Scheduled]) -> Box<dyn Transaction<S::Connection>> {
        let mut transaction = self.store.begin(GIVE_UP).await.expect("begin");
        for scheduled in all {
            self.store.schedule(transaction.connection(), scheduled).await.expect("schedule");
        }
        transaction
    }

    async fn schedule(&self, all: &[Scheduled]) {
        self.scheduling(all).await.commit().await.expect("commit");
    }

    /// A transaction that has cancelled `id`, and is still open.
    async fn cancelling(&self, id: Uuid) -> Box<dyn Transaction<S::Connection>> {
        let mut transaction = self.store.begin(GIVE_UP).await.expect("begin");
        assert!(self.store.cancel(transaction.connection(), id).await.expect("cancel"));
        transaction
    }

    async fn cancel(&self, id: Uuid) -> bool {
        let attempt = || async {
            let mut transaction = self.store.begin(GIVE_UP).await?;
            let was_there = self.store.cancel(transaction.connection(), id).await?;
            transaction.commit().await.map(|()| was_there)
        };
        self.despite_conflicts(attempt).await
    }

    async fn promote(&self, limit: Limit) -> Promotion {
        self.despite_conflicts(|| self.store.promote_due(limit)).await
    }

    async fn promoted(&self) -> Vec<String> {
        self.promote(ROOMY).await;
        labels(&self.pending(&orders()).await)
    }
}

pub async fn scheduled_message_is_never_early(fixture: Fixture<impl Subject>) {
    assert_eq!(fixture.promote(ROOMY).await, Promotion::default());
    let delay = Duration::from_millis(400);
    for is_absolute in [false, true] {
        let start = fixture.clock.now();
        let earliest = Timestamp(fixture.database_time().await.0 + delay.as_micros() as i64);
        let due = if is_absolute { Due::At(earliest) } else { Due::After(delay) };
        fixture.schedule(&[for_broker(fixture.message(""), due)]).await;
        loop {
            let Promotion { messages, first_due_in } = fixture.promote(ROOMY).await;
            assert!(first_due_in.is_some_and(|wait| wait <= delay), "{first_due_in:?}");
            if messages == 1 {
                assert_eq!(first_due_in, Some(Duration::ZERO));
                break;
            }
            fixture.pause_before(start + GIVE_UP, "its time").await;
        }
        assert!(fixture.clock.now() - start >= delay - TICK, "it came early");
        // An inbox compares this with its purges, so it must not be the time of scheduling.
        let stamp = fixture.pending(&orders()).await.pop().and_then(|row| row.message.enqueued_at);
        assert!(stamp >= Some(earliest), "{stamp:?} is before {earliest:?}");
        assert_eq!(fixture.promote(ROOMY).await, Promotion::default());
    }
}

pub async fn any_time_can_be_scheduled(fixture: Fixture<impl Subject>) {
    let at = |micros| Due::At(Timestamp(micros));
    let schedule = async |label, times: &[Due]| {
        let all = times.iter().map(|&due| for_broker(fixture.message(label), due));
        fixture.schedule(&all.collect::<Vec<_>>()).await;
        fixture.promote(ROOMY).await
    };
    let Promotion { messages, first_due_in } =
        schedule("far", &[at(i64::MAX), Due::After(Duration::MAX)]).await;
    assert!(messages == 0 && first_due_in > Some(LONG * 24 * 365 * 1000), "{first_due_in:?}");

    let Promotion { messages, first_due_in } = schedule("later", &[Due::After(LONG)]).await;
    let is_about_long = first_due_in.is_some_and(|wait| (LONG - GIVE_UP..=LONG).contains(&wait));
    assert!(messages == 0 && is_about_long, "{first_due_in:?}");

    let promotion = schedule("past", &[at(i64::MIN), at(-1), at(0), Duration::ZERO.into()]).await;
    assert_eq!(promotion, Promotion { messages: 4, first_due_in: Some(Duration::ZERO) });
    assert_eq!(fixture.promoted().await, ["past"; 4]);
}

pub async fn due_messages_go_by_time_and_then_by_id(fixture: Fixture<impl Subject>) {
    // Neither the order of scheduling, nor that of the ids alone.
    let all = [("d", 30, 1), ("c", 20, 0xb << 124), ("a", 10, u128::MAX), ("b", 20, 0xa)];
    let all = all.map(|(label, time, id)| {
        let message = fixture.message(label).with_key("k").with_id(Uuid::from_u128(id));
        Scheduled { due: Due::At(Timestamp(time)), ..for_all(message) }
    });
    fixture.schedule(&all).await;
    fixture.enqueue(&fixture.keyed("k", &["live"])).await;
    assert_eq!(fixture.promoted().await, ["live", "a", "b", "c", "d"]);
    assert_eq!(labels(&fixture.pending(&billing()).await), ["a", "b", "c", "d"]);
}

pub async fn promotion_keeps_to_its_limits(fixture: Fixture<impl Subject>) {
    let message = |place| fixture.message(format!("{place:0100}"));
    let all = (0..1200).map(|place| for_broker(message(place), Due::At(Timestamp(place))));
    let all: Vec<_> = all.collect();
    fixture.schedule(&all).await;
    for (limit, expected) in [
        (Limit { rows: 1, ..ROOMY }, 1),
        (Limit { bytes: 1, ..ROOMY }, 1),
        (Limit { bytes: 200, ..ROOMY }, 2),
        (Limit { bytes: 201, ..ROOMY }, 3),
        (Limit { rows: 1100, ..ROOMY }, 1100),
        (ROOMY, 93),
    ] {
        assert_eq!(fixture.promote(limit).await.messages, expected, "{limit:?}");
    }
    let messages: Vec<_> = all.into_iter().map(|scheduled| scheduled.message).collect();
    assert_eq!(unstamped(fixture.pending(&orders()).await), messages);
}

pub async fn scheduled_message_reaches_each_destination_intact(fixture: Fixture<impl Subject>) {
    let mut messages = awkward_messages(&fixture);
    messages.sort_by_key(|message| message.id);
    fixture.schedule(&messages.iter().cloned().map(for_all).collect::<Vec<_>>()).await;
    assert_eq!(fixture.promote(ROOMY).await.messages, messages.len());
    for topic in [orders(), billing(), shipping()] {
        assert_eq!(unstamped(fixture.pending(&topic).await), messages, "{topic}");
    }
}

pub async fn promotion_shares_a_listeners_ids(fixture: Fixture<impl Subject>) {
    let scheduled = Scheduled { to_broker: false, ..for_all(fixture.message("a")) };
    let id = [scheduled.message.id];
    fixture.record("billing", &id).await;
    fixture.schedule(&[scheduled]).await;
    assert_eq!(fixture.promoted().await, NONE);
    assert_eq!(labels(&fixture.pending(&billing()).await), NONE);
    assert_eq!(labels(&fixture.pending(&shipping()).await), ["a"]);
    assert_eq!(fixture.record("shipping", &id).await, [false]);
}

pub async fn scheduled_message_is_counted_and_holds_no_key(fixture: Fixture<impl Subject>) {
    let keyed = |label| fixture.message(label).with_key("a");
    fixture.schedule(&[for_broker(keyed("later"), LONG), for_all(keyed("due"))]).await;
    assert_eq!(fixture.work().await, []);
    let (lease, [first, _]) = fixture.line(["first", "second"]).await;
    assert!(!first.held);
    fixture.revise(lease, &[dead(&first)]).await;
    let counts = async || fixture.store.counts().await.expect("counts");
    assert_eq!(counts().await, Counts { pending: 1, parked: 2, dead: 1, scheduled: 2 });

    assert_eq!(fixture.promoted().await, ["second", "due"]);
    assert_eq!(counts().await, Counts { pending: 4, parked: 1, dead: 1, scheduled: 1 });
    assert!(fixture.pending(&orders()).await[1].held, "it is now a message like any other");
}

pub async fn schedule_and_cancel_go_with_their_transactions(fixture: Fixture<impl Subject>) {
    let all = ["undone", "brief", "cancelled", "kept"].map(|label| for_all(fixture.message(label)));
    let [undone, brief, cancelled, kept] = all.each_ref().map(|scheduled| scheduled.message.id);
    fixture.scheduling(&all[..1]).await.rollback().await.expect("rollback");
    let mut transaction = fixture.scheduling(&all[1..]).await;
    for was_there in [true, false] {
        let answer = fixture.store.cancel(transaction.connection(), brief).await;
        assert_eq!(answer.expect("cancel"), was_there);
    }
    transaction.commit().await.expect("commit");
    fixture.cancelling(kept).await.rollback().await.expect("rollback");
    assert!(fixture.cancel(cancelled).await);

    assert_eq!(fixture.promoted().await, ["kept"]);
    for id in [undone, brief, cancelled, kept] {
        assert!(!fixture.cancel(id).await);
    }
    assert_eq!(fixture.counts().await, (3, 0, 0), "one copy for each destination");
}

pub async fn id_is_scheduled_once_at_a_time(fixture: Fixture<impl Subject>) {
    let id = fixture.clock.new_id();
    let version = |label, due| [for_broker(fixture.message(label).with_id(id), due)];
    fixture.schedule(&version("first", Due::After(LONG))).await;
    let mut transaction = fixture.scheduling(&[]).await;
    let twin = fixture.store.schedule(transaction.connection(), &version("twin", PAST)[0]).await;
    assert_eq!(twin.expect_err("the same id").kind(), StoreErrorKind::Refused);
    transaction.rollback().await.expect("rollback");
    assert_eq!(fixture.promoted().await, NONE);

    let mut transaction = fixture.cancelling(id).await;
    let moved = fixture.store.schedule(transaction.connection(), &version("moved", PAST)[0]).await;
    moved.and(transaction.commit().await).expect("a new time");
    assert_eq!(fixture.promoted().await, ["moved"]);
    fixture.schedule(&version("again", PAST)).await;
    assert_eq!(fixture.promoted().await, ["moved", "again"]);
}

pub async fn message_is_cancelled_or_promoted_and_never_both(fixture: Fixture<impl Subject>) {
    let mut promoted = 0;
    for round in 0..2 * ROUNDS as u32 {
        let scheduled = for_all(fixture.message(""));
        let id = scheduled.message.id;
        fixture.schedule(&[scheduled]).await;
        // So that the cancel meets each step of the promotion.
        let cancel = async {
            if round % 5 > 0 {
                fixture.clock.sleep(Duration::from_micros(100) * round).await;
            }
            fixture.cancel(id).await
        };
        let (was_cancelled, promotion) = join(cancel, fixture.promote(ROOMY)).await;
        assert_eq!(promotion.messages, usize::from(!was_cancelled), "in round {round}");
        promoted += promotion.messages as u64;
        assert_eq!(fixture.counts().await, (3 * promoted, 0, 0), "in round {round}");
    }
}

pub async fn overlapping_promotions_enqueue_each_message_once(fixture: Fixture<impl Subject>) {
    let all: Vec<_> = (0..300).map(|it| for_all(fixture.message(format!("{it:03}")))).collect();
    fixture.schedule(&all).await;
    let promoter = async |rows| {
        let (mut total, deadline) = (0, fixture.clock.now() + GIVE_UP);
        while let Promotion { messages, first_due_in: Some(_) } =
            fixture.promote(Limit { rows, ..ROOMY }).await
        {
            assert!(fixture.clock.now() < deadline, "the promotions never ended");
            total += messages;
        }
        total
    };
    assert_eq!(join_all([5, 7, 11].map(promoter)).await.iter().sum::<usize>(), all.len());
    for topic in [orders(), billing(), shipping()] {
        let mut labels = labels(&fixture.pending(&topic).await);
        labels.sort();
        assert_eq!(labels, Vec::from_iter((0..300).map(|it| format!("{it:03}"))), "{topic}");
    }
}

pub async fn open_transactions_delay_no_promotion(fixture: Fixture<impl Subject>) {
    // Their rows lie before, between and after the others, in a table small enough to scan.
    let numbered = |number: u8| {
        for_broker(fixture.message(number).with_id(Uuid::from_u128(number.into())), PAST)
    };
    fixture.schedule(&[2, 3, 5, 6, 8].map(numbered)).await;
    let scheduling = fixture.scheduling(&[1, 4, 7, 9].map(numbered)).await;
    let undone = fixture.cancelling(Uuid::from_u128(2)).await;
    let cancelling = fixture.cancelling(Uuid::from_u128(6)).await;
    assert_eq!(fixture.promoted().await, ["3", "5", "8"]);
    let locked = Promotion { messages: 0, first_due_in: Some(Duration::ZERO) };
    assert_eq!(fixture.promote(ROOMY).await, locked);

    scheduling.commit().await.expect("commit");
    cancelling.commit().await.expect("commit");
    undone.rollback().await.expect("rollback");
    assert_eq!(fixture.promoted().await[3..], ["1", "2", "4", "7", "9"]);
}

pub async fn second_cancel_waits_for_the_first(fixture: Fixture<impl Subject>) {
    for commits in [true, false] {
        let message = fixture.message("");
        fixture.schedule(&[for_broker(message.clone(), LONG)]).await;
        let first = fixture.cancelling(message.id).await;
        let mut second = pin!(fixture.cancel(message.id));
        fixture.assert_waits(&mut second).await;
        if commits { first.commit().await } else { first.rollback().await }.expect("the end");
        assert_eq!(second.await, !commits);
    }
}
