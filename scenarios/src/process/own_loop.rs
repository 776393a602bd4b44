//! A service with no inbox: it reads the broker itself, and asks [`SeenIds`] about each id.

use std::convert::Infallible;

use futures_util::future::join_all;
use stormbox::broker::{Incoming, header};
use stormbox::store::{Limit, Store, Transactional};
use stormbox::{Envelope, Error, Failure, SeenIds};

use super::Service;
use super::consumer::Item;
use crate::history::{Admitted, What};
use crate::seams::RecordedStore;
use crate::{Consumption, bank};

const BATCH: Limit = Limit { rows: 8, bytes: 1 << 20 };

struct OwnLoop<'a, C> {
    service: &'a Service<C>,
    seen: SeenIds<RecordedStore<C>>,
}

pub(super) async fn run<C: Send + 'static>(
    service: &Service<C>,
    shutdown: impl Future,
) -> Result<(), Error> {
    let seen = SeenIds::new(service.store.clone(), service.process.role.into())?
        .with_settings(service.plan.settings.clone())?
        .with_clock(service.seams.clock.clone());
    let own = OwnLoop { service, seen };
    let loops = service.plan.topics.iter().map(|topic| own.consume_forever(topic));
    tokio::select! {
        biased;
        _ = shutdown => {}
        _ = join_all(loops) => {}
    }
    Ok(())
}

impl<C: Send + 'static> OwnLoop<'_, C> {
    /// After any failure it leaves, and the broker repeats what was not acknowledged.
    async fn consume_forever(&self, topic: &str) {
        loop {
            drop(self.consume(topic).await);
            self.service.seams.clock.sleep(self.service.plan.settings.outage_delay_max / 2).await;
        }
    }

    async fn consume(&self, topic: &str) -> Result<Infallible, Failure> {
        let Service { plan, process, store, broker, .. } = self.service;
        // With no database it must not take a share of the topic.
        self.in_time(async { Ok(store.verify().await?) }).await?;
        let mut subscription = self.in_time(broker.subscribe(process.role.into(), topic)).await?;
        let is_batched = plan.features.consumption(process.role) == Consumption::OwnBatchLoop;
        loop {
            let batch = subscription.receive(BATCH).await?;
            let messages = Vec::from_iter(batch.into_iter().filter_map(|it| envelope(topic, it)));
            let items = messages.iter().filter_map(|it| Some((it, bank::movement(it)?)));
            let items = Vec::from_iter(items);
            for some in items.chunks(if is_batched { BATCH.rows } else { 1 }) {
                self.in_time(self.apply(some)).await?;
            }
            self.in_time(subscription.acknowledge()).await?;
        }
    }

    async fn apply(&self, items: &[Item<'_>]) -> Result<(), Failure> {
        let service @ Service { plan, process, store, seams, .. } = self.service;
        let mut transaction = store.begin(plan.settings.store_timeout).await?;
        let session = transaction.connection();
        let are_new = match items {
            [(only, _)] => vec![self.seen.first_time(session, only.id.to_string()).await?],
            _ => {
                let ids = Vec::from_iter(items.iter().map(|(message, _)| message.id));
                self.seen.first_times(session, ids).await?
            }
        };
        let mut new = Vec::new();
        for (&item, is_new) in items.iter().zip(are_new) {
            let outcome = if is_new { Admitted::New } else { Admitted::Repeat };
            let (id, consumer) = (item.0.id.into(), process.role.name());
            seams.record(What::Admitted { id, consumer, outcome });
            new.extend(is_new.then_some(item));
        }
        service.record_handling(session, &new);
        service.book(session, &new, true).await?;
        Ok(transaction.commit().await?)
    }

    async fn in_time<T>(
        &self,
        call: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let Service { plan, seams, .. } = self.service;
        let answer = seams.clock.timeout(plan.settings.lease, call).await;
        answer.unwrap_or_else(|| Err(Failure::unknown("no answer came")))
    }
}

/// `None` if it is not the bank's.
fn envelope(topic: &str, Incoming { key, headers, payload }: Incoming) -> Option<Envelope> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut message = Envelope::new(topic, payload);
    message.headers = headers.iter().map(|(name, value)| (text(name), text(value))).collect();
    message.headers.remove(header::ENQUEUED_AT);
    message.id = message.headers.remove(header::ID)?.parse().ok()?;
    (message.key, message.kind) = (key.as_deref().map(text), message.headers.remove(header::KIND));
    Some(message)
}
