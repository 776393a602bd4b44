//! What `record_ids` and `enqueue_local` promise.

use std::pin::pin;

use futures_util::future::{join, join_all};
use stormbox::store::Admission::{New, Repeat};
use stormbox::store::Topic;
use stormbox::{Envelope, Uuid};

use super::reading::awkward_messages;
use super::support::{BRIEF, GIVE_UP, LONG, NONE, ROUNDS, billing, labels, orders, shipping};
use super::support::{sound, unstamped};
use super::{Fixture, Subject};

impl<S: Subject> Fixture<S> {
    /// Records `ids` in a transaction that commits.
    pub(super) async fn record(&self, consumer: &str, ids: &[Uuid]) -> Vec<bool> {
        let attempt = || async {
            let mut transaction = self.store.begin(GIVE_UP).await?;
            let are_new = self.store.record_ids(transaction.connection(), consumer, ids).await?;
            transaction.commit().await.map(|()| are_new)
        };
        self.despite_conflicts(attempt).await
    }

    async fn enqueue_local(&self, messages: &[(&str, &Envelope)]) {
        let attempt = || async {
            let mut transaction = self.store.begin(GIVE_UP).await?;
            self.store.enqueue_local(transaction.connection(), messages).await?;
            transaction.commit().await
        };
        self.despite_conflicts(attempt).await;
    }

    fn ids(&self, count: usize) -> Vec<Uuid> {
        (0..count).map(|_| self.clock.new_id()).collect()
    }
}

pub async fn id_is_new_once_for_each_consumer(fixture: Fixture<impl Subject>) {
    for id in [fixture.clock.new_id(), Uuid::nil(), Uuid::max()] {
        for consumer in ["billing", "Billing", "billing ", "é'\"\\"] {
            assert_eq!(fixture.record(consumer, &[id]).await, [true], "{consumer:?}");
            assert_eq!(fixture.record(consumer, &[id]).await, [false], "{consumer:?}");
        }
    }
    assert_eq!(fixture.record("billing", &[]).await, [false; 0]);
    assert_eq!(fixture.counts().await, (0, 0, 0), "an id is no message");
}

pub async fn batch_of_ids_is_answered_in_its_own_order(fixture: Fixture<impl Subject>) {
    let [a, b, c, d] = [1, 2, 3, 4].map(Uuid::from_u128);
    assert_eq!(fixture.record("billing", &[b]).await, [true]);
    let answers = fixture.record("billing", &[d, b, a, d, b, c, a]).await;
    assert_eq!(answers, [true, false, true, false, false, true, false]);

    // More than one statement can hold, of which a scattered few and a long stretch are known.
    let ids = fixture.ids(5000);
    let is_known = |place: usize| place % 97 == 50 || (3000..4200).contains(&place);
    let known = (0..ids.len()).filter(|&place| is_known(place)).map(|place| ids[place]);
    fixture.record("billing", &known.collect::<Vec<_>>()).await;
    fixture.record("shipping", &ids[..100]).await;
    let expected: Vec<_> = (0..ids.len()).map(|place| !is_known(place)).collect();
    assert_eq!(fixture.record("billing", &ids).await, expected);
    assert_eq!(fixture.record("billing", &ids).await, [false; 5000]);
}

pub async fn id_is_kept_only_if_its_transaction_commits(fixture: Fixture<impl Subject>) {
    let (store, ids) = (&fixture.store, fixture.ids(2));
    let mut transaction = store.begin(GIVE_UP).await.expect("begin");
    for (ids, expected) in [(&ids[..1], &[true][..]), (&ids, &[false, true])] {
        let answers = store.record_ids(transaction.connection(), "billing", ids).await;
        assert_eq!(answers.expect("record_ids"), expected, "a transaction sees its own ids");
    }
    transaction.rollback().await.expect("rollback");
    assert_eq!(fixture.record("billing", &ids).await, [true, true]);
}

pub async fn every_way_in_shares_a_consumers_ids(fixture: Fixture<impl Subject>) {
    let [recorded, admitted, local, new] =
        ["recorded", "admitted", "local", "new"].map(|label| fixture.message(label));
    let admit = async |messages: &[&Envelope]| {
        let arrivals: Vec<_> = messages.iter().copied().map(sound).collect();
        fixture.store.admit(&billing(), &arrivals).await.expect("admit")
    };
    fixture.record("billing", &[recorded.id]).await;
    assert_eq!(admit(&[&recorded, &admitted]).await, [Repeat, New]);
    fixture.enqueue_local(&[&recorded, &admitted, &local].map(|it| ("billing", it))).await;
    assert_eq!(admit(&[&local]).await, [Repeat]);
    let ids = [admitted.id, local.id, new.id];
    assert_eq!(fixture.record("billing", &ids).await, [false, false, true]);
    assert_eq!(labels(&fixture.pending(&billing()).await), ["admitted", "local"]);
}

pub async fn recorded_id_is_stamped_now(fixture: Fixture<impl Subject>) {
    let (id, message) = (fixture.clock.new_id(), fixture.message(""));
    fixture.record("billing", &[id]).await;
    fixture.enqueue_local(&[("billing", &message)]).await;
    fixture.outlast_brief().await;
    for (retention, purged) in [(LONG, 0), (BRIEF, 2)] {
        assert_eq!(fixture.store.purge_ids("billing", retention, 10).await.expect("purge"), purged);
        assert_eq!(fixture.record("billing", &[id, message.id]).await, [purged > 0; 2]);
    }
}

pub async fn overlapping_transactions_find_each_id_new_once(fixture: Fixture<impl Subject>) {
    for round in 0..ROUNDS {
        let ids = fixture.ids(12);
        let batches = [ids[..8].to_vec(), ids[4..].to_vec(), ids.iter().rev().copied().collect()];
        let answers = join_all(batches.iter().map(|ids| fixture.record("billing", ids))).await;
        let answered = batches.concat().into_iter().zip(answers.concat());
        let mut new: Vec<_> = answered.filter_map(|(id, is_new)| is_new.then_some(id)).collect();
        new.sort_by_key(|id| ids.iter().position(|other| other == id));
        assert_eq!(new, ids, "in round {round}");
    }
}

pub async fn second_to_record_an_id_waits_for_the_first(fixture: Fixture<impl Subject>) {
    for commits in [true, false] {
        let message = fixture.message(commits);
        let ids = [fixture.clock.new_id(), message.id];
        let mut first = fixture.store.begin(GIVE_UP).await.expect("begin");
        let answer = fixture.store.record_ids(first.connection(), "billing", &ids[1..]).await;
        assert_eq!(answer.expect("record_ids"), [true]);
        assert_eq!(fixture.record("shipping", &ids).await, [true; 2], "another does not wait");

        let mut second = pin!(fixture.record("billing", &ids));
        fixture.assert_waits(&mut second).await;
        if commits { first.commit().await } else { first.rollback().await }.expect("the end");
        assert_eq!(second.await, [true, !commits]);
    }
}

pub async fn open_transaction_delays_no_other_id(fixture: Fixture<impl Subject>) {
    // Its ids lie before, between and after the others, in a table small enough to scan.
    let (own, others) = ([1, 4, 9].map(Uuid::from_u128), [2, 3, 5, 6, 7, 8].map(Uuid::from_u128));
    fixture.record("billing", &others[..5]).await;
    let mut open = fixture.store.begin(GIVE_UP).await.expect("begin");
    fixture.store.record_ids(open.connection(), "billing", &own).await.expect("record_ids");
    assert_eq!(fixture.record("billing", &others).await, others.map(|id| id == others[5]));
    fixture.outlast_brief().await;
    assert_eq!(fixture.store.purge_ids("billing", BRIEF, 10).await.expect("purge"), others.len());
    open.commit().await.expect("commit");
}

pub async fn local_message_is_read_as_it_was_enqueued(fixture: Fixture<impl Subject>) {
    let messages = awkward_messages(&fixture);
    let copies = messages.iter().flat_map(|message| [("shipping", message), ("billing", message)]);
    fixture.enqueue_local(&copies.collect::<Vec<_>>()).await;
    for topic in [billing(), shipping()] {
        assert_eq!(unstamped(fixture.pending(&topic).await), messages);
    }
    assert_eq!(fixture.work().await, [], "a local row is never the broker's");
}

pub async fn local_messages_keep_their_order_without_repeats(fixture: Fixture<impl Subject>) {
    // Their ids run against their order.
    let mut messages: Vec<_> = (0..2500).map(|it| fixture.message(it).with_key("a")).collect();
    messages.reverse();
    let refund = Envelope { topic: "refunds".into(), ..fixture.message("refund") };
    let (first, again) =
        (&messages[0], Envelope { id: messages[0].id, ..fixture.message("again") });
    fixture.enqueue_local(&[]).await;
    fixture.enqueue_local(&[("billing", first), ("billing", &refund), ("billing", &again)]).await;
    let all = messages.iter().map(|message| ("billing", message));
    fixture.enqueue_local(&all.chain([("shipping", first)]).collect::<Vec<_>>()).await;

    assert_eq!(unstamped(fixture.pending(&billing()).await), messages);
    assert_eq!(labels(&fixture.pending(&shipping()).await), ["2499"]);
    assert_eq!(labels(&fixture.pending(&Topic::local("billing", "refunds")).await), ["refund"]);
}

pub async fn local_message_goes_with_its_transaction(fixture: Fixture<impl Subject>) {
    let message = fixture.message("a");
    let copy = [("billing", &message)];
    let mut transaction = fixture.open(std::slice::from_ref(&message)).await;
    fixture.store.enqueue_local(transaction.connection(), &copy).await.expect("enqueue_local");
    assert_eq!(fixture.counts().await, (0, 0, 0));
    transaction.rollback().await.expect("rollback");

    join(fixture.enqueue_local(&copy), fixture.enqueue_local(&copy)).await;
    assert_eq!(labels(&fixture.pending(&billing()).await), ["a"]);
    assert_eq!(labels(&fixture.pending(&orders()).await), NONE);
}
