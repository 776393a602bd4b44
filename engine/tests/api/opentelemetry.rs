//! One trace, from an enqueue through its handler to the next message's.

use opentelemetry::trace::{FutureExt, TraceContextExt, Tracer, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider, SpanData};
use stormbox::sql::sqlx::SqliteConnection;
use stormbox::testing::drain;
use stormbox::{Handler, Message, Received};
use tracing::subscriber::DefaultGuard;
use tracing::{Instrument, info_span};
use tracing_subscriber::prelude::*;

use crate::support::{Placed, Sent, Shop, take_note};

struct Traces {
    provider: SdkTracerProvider,
    exporter: InMemorySpanExporter,
}

impl Traces {
    fn new() -> Self {
        let exporter = InMemorySpanExporter::default();
        let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
        Self { provider, exporter }
    }

    /// On this thread alone, which runs all of a test's tasks.
    fn record_tracing(&self) -> DefaultGuard {
        let layer = tracing_opentelemetry::layer().with_tracer(self.provider.tracer("test"));
        tracing::subscriber::set_default(tracing_subscriber::registry().with(layer))
    }

    /// In the order in which they ended.
    fn named(&self, name: &str) -> Vec<SpanData> {
        let spans = self.exporter.get_finished_spans().unwrap();
        spans.into_iter().filter(|span| span.name == name).collect()
    }
}

#[track_caller]
fn assert_child(child: &SpanData, parent: &SpanData) {
    let parent = (parent.span_context.trace_id(), parent.span_context.span_id());
    assert_eq!((child.span_context.trace_id(), child.parent_span_id), parent);
}

#[tokio::test]
async fn a_handlers_span_and_what_it_enqueues_continue_the_enqueuers_trace() {
    let (shop, traces) = (Shop::open().await, Traces::new());
    let _recording = traces.record_tracing();
    let outbox = shop.outbox_to_clerk();
    shop.commit(&outbox, &[Placed(7)]).instrument(info_span!("request")).await;
    let inbox = outbox.inbox().handle("courier", Handler::new(take_note::<Sent>));
    let send = Handler::new(async move |tx: &mut SqliteConnection, placed: Received<Placed>| {
        Ok(outbox.schedule(tx, &Sent(placed.0), std::time::Duration::ZERO).await.map(drop)?)
    });
    let inbox = inbox.handle("clerk", send);
    let published = drain(&inbox).instrument(info_span!("elsewhere")).await.unwrap();
    // SQLite's threads hold on to a statement's span for a moment.
    shop.close().await;

    let [first, second] = &traces.named("handle")[..] else { panic!("there were not two runs") };
    assert_child(first, &traces.named("request")[0]);
    assert_child(second, first);
    let (trace, span) = (first.span_context.trace_id(), first.span_context.span_id());
    assert_eq!(published.0[0].headers["traceparent"], format!("00-{trace}-{span}-01"));
}

#[tokio::test]
async fn a_batchs_span_links_to_each_enqueuer() {
    let (shop, traces) = (Shop::open().await, Traces::new());
    let _recording = traces.record_tracing();
    let outbox = shop.outbox_to_clerk();
    for _ in 0..2 {
        shop.commit(&outbox, &[Placed(7)]).instrument(info_span!("request")).await;
    }
    let ignore = Handler::ignore_rest(Placed::TOPIC);
    drain(&outbox.inbox().handle("clerk", ignore)).await.unwrap();
    shop.close().await;

    let [batch] = &traces.named("handle")[..] else { panic!("there was not one batch") };
    let mut links = Vec::from_iter(batch.links.iter().map(|link| link.span_context.span_id()));
    let mut requests =
        Vec::from_iter(traces.named("request").iter().map(|it| it.span_context.span_id()));
    links.sort_by_key(|id| id.to_bytes());
    requests.sort_by_key(|id| id.to_bytes());
    assert_eq!((links.len(), links), (2, requests));
}

#[tokio::test]
async fn a_trace_continues_with_no_tracing_subscriber() {
    let (shop, traces) = (Shop::open().await, Traces::new());
    let (outbox, tracer) = (shop.outbox_to_clerk(), traces.provider.tracer("test"));
    let request = opentelemetry::Context::current_with_span(tracer.start("request"));
    shop.commit(&outbox, &[Placed(7)]).with_context(request).await;
    let work = Handler::without_transaction(async move |_: Received<Placed>| {
        tracer.in_span("work", |_| Ok(()))
    });
    drain(&outbox.inbox().handle("clerk", work)).await.unwrap();
    assert_child(&traces.named("work")[0], &traces.named("request")[0]);
}
