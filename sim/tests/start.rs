//! What a relay or an inbox does with what can never work.

use std::future::ready;
use std::time::Duration;

use stormbox::store::{DeadLetters, Transactional};
use stormbox::{Bytes, Envelope, Handler, Inbox, Received, Relay, Settings};
use stormbox_scenarios::BrokerKind;
use stormbox_sim::{DatabaseClient, Models, RuntimeKind, with_models};

fn idle<C: Send + 'static>() -> Handler<C> {
    Handler::new(async |_: &mut C, _: Received<Bytes>| Ok(())).on_topic("t")
}

#[test]
fn wrong_settings_and_handlers_are_named_at_once() {
    with_models(
        (RuntimeKind::FASTEST, 0),
        (BrokerKind::Kafka, Vec::new()),
        |Models { store, broker, clock }| {
            Box::pin(async move {
                let mut wrong = Settings::default();
                wrong.batch_rows = 0;
                let inbox = || {
                    Inbox::<DatabaseClient>::new(store.clone())
                        .with_broker(broker.clone())
                        .with_clock(clock.clone())
                };
                let relay = Relay::new(store.clone(), broker.clone()).with_clock(clock.clone());
                for (result, cause) in [
                    (relay.with_settings(wrong.clone()).run(ready(())).await, "`batch_rows`"),
                    (inbox().with_settings(wrong).run(ready(())).await, "`batch_rows`"),
                    (inbox().handle("", idle()).run(ready(())).await, "the consumer is empty"),
                    (
                        inbox().handle("c", idle()).handle("c", idle()).run(ready(())).await,
                        "it has two",
                    ),
                ] {
                    assert!(
                        result.is_err_and(|error| error.to_string().contains(cause)),
                        "{cause}"
                    );
                }
                assert!(inbox().handle("c", idle()).run(ready(())).await.is_ok());
            })
        },
    );
}

#[test]
fn a_message_for_a_topic_that_no_broker_could_have_is_dead() {
    with_models(
        (RuntimeKind::FASTEST, 0),
        (BrokerKind::Kafka, Vec::new()),
        |Models { store, broker, clock }| {
            Box::pin(async move {
                let second = Duration::from_secs(1);
                let mut transaction = store.begin(second).await.unwrap();
                store
                    .enqueue(transaction.connection(), &[Envelope::new("t".repeat(300), "")])
                    .await
                    .unwrap();
                transaction.commit().await.unwrap();
                Relay::new(store.clone(), broker)
                    .with_clock(clock.clone())
                    .run(clock.sleep(second))
                    .await
                    .unwrap();
                assert_eq!(store.counts().await.unwrap().dead, 1);
            })
        },
    );
}
