//! One trace, from an enqueue through its handler to the next message's.
//!
//! These have a process of their own, and take turns in it: a thread with no subscriber that reaches
//! a span first makes `tracing` turn that span off for every thread.

#![allow(clippy::disallowed_methods, reason = "an application has no need to be deterministic")]

#[allow(dead_code, reason = "the API's tests use the rest")]
#[path = "api/support.rs"]
mod support;

use std::time::{Duration, Instant};

use opentelemetry::trace::{FutureExt, TraceContextExt, Tracer, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use stormbox::sql::sqlx::SqliteConnection;
use stormbox::testing::drain;
use stormbox::{Handler, Message, Received};
use tokio::sync::{Mutex, MutexGuard};
use tracing::subscriber::DefaultGuard;
use tracing::{Instrument, info_span};
use tracing_subscriber::prelude::*;

use crate::support::{GIVE_UP_AFTER, Placed, Sent, Shop, take_note};

static TURN: Mutex<()> = Mutex::const_new(());

struct Traces {
    provider: SdkTracerProvider,
    exporter: InMemorySpanExporter,
    _turn: MutexGuard<'static, ()>,
}

impl Traces {
    async fn new() -> Self {
        let exporter = InMemorySpanExporter::default();
        let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
        Self { provider, exporter, _turn: TURN.lock().await }
    }

    /// On this thread alone, which runs all of a test's tasks.
    fn record_tracing(&self) -> DefaultGuard {
        let layer = tracing_opentelemetry::layer().with_tracer(self.provider.tracer("test"));
        tracing::subscriber::set_default(tracing_subscriber::registry().with(layer))
    }

    /// It waits, since SQLite's threads hold on to a statement's span for a moment.
    async fn named<const N: usize>(&self, name: &str) -> [SpanData; N] {
        let deadline = Instant::now() + GIVE_UP_AFTER;
        loop {
            let mut spans = self.exporter.get_finished_spans().unwrap();
            spans.retain(|span| span.name == name);
            if spans.len() >= N || Instant::now() > deadline {
                return spans.try_into().unwrap();
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

#[track_caller]
fn assert_child(child: &SpanData, parent: &SpanData) {
    let parent = (parent.span_context.trace_id(), parent.span_context.span_id());
    assert_eq!((child.span_context.trace_id(), child.parent_span_id), parent);
}

#[tokio::test]
async fn a_handlers_span_and_what_it_enqueues_continue_the_enqueuers_trace() {
    let (shop, traces) = (Shop::open().await, Traces::new().await);
    let _recording = traces.record_tracing();
    let outbox = shop.outbox_to_clerk();
    shop.commit(&outbox, &[Placed(7)]).instrument(info_span!("request")).await;
    let inbox = outbox.inbox().handle("courier", Handler::new(take_note::<Sent>));
    let send = Handler::new(async move |tx: &mut SqliteConnection, placed: Received<Placed>| {
        Ok(outbox.schedule(tx, &Sent(placed.0), Duration::ZERO).await.map(drop)?)
    });
    let inbox = inbox.handle("clerk", send);
    let published = drain(&inbox).instrument(info_span!("elsewhere")).await.unwrap();

    let [mut first, mut second] = traces.named("handle").await;
    if second.start_time < first.start_time {
        (first, second) = (second, first);
    }
    let [request] = traces.named("request").await;
    assert_child(&first, &request);
    assert_child(&second, &first);
    let (trace, span) = (first.span_context.trace_id(), first.span_context.span_id());
    assert_eq!(published.0[0].headers["traceparent"], format!("00-{trace}-{span}-01"));
}

#[tokio::test]
async fn a_batchs_span_links_to_each_enqueuer() {
    let (shop, traces) = (Shop::open().await, Traces::new().await);
    let _recording = traces.record_tracing();
    let outbox = shop.outbox_to_clerk();
    for _ in 0..2 {
        shop.commit(&outbox, &[Placed(7)]).instrument(info_span!("request")).await;
    }
    let ignore = Handler::ignore_rest(Placed::TOPIC);
    drain(&outbox.inbox().handle("clerk", ignore)).await.unwrap();

    let [batch] = traces.named("handle").await;
    let mut links = Vec::from_iter(batch.links.iter().map(|link| link.span_context.span_id()));
    let mut requests = Vec::from_iter(
        traces.named::<2>("request").await.iter().map(|it| it.span_context.span_id()),
    );
    links.sort_by_key(|id| id.to_bytes());
    requests.sort_by_key(|id| id.to_bytes());
    assert_eq!(links, requests);
}

#[tokio::test]
async fn a_trace_continues_with_no_tracing_subscriber() {
    let (shop, traces) = (Shop::open().await, Traces::new().await);
    let (outbox, tracer) = (shop.outbox_to_clerk(), traces.provider.tracer("test"));
    let request = opentelemetry::Context::current_with_span(tracer.start("request"));
    shop.commit(&outbox, &[Placed(7)]).with_context(request).await;
    let work = Handler::without_transaction(async move |_: Received<Placed>| {
        tracer.in_span("work", |_| Ok(()))
    });
    drain(&outbox.inbox().handle("clerk", work)).await.unwrap();
    let ([work], [request]) = (traces.named("work").await, traces.named("request").await);
    assert_child(&work, &request);
}
