//! Trace context to and from OpenTelemetry's spans, whether or not they come through `tracing`.

use opentelemetry::Context;
use opentelemetry::trace::{FutureExt, SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId};
use tracing::{Instrument, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{TraceContext, fields};
use crate::store::Row;

pub(super) fn current() -> Option<TraceContext> {
    let valid = |context: Context| {
        Some(context.span().span_context().clone()).filter(SpanContext::is_valid)
    };
    let span = valid(Span::current().context()).or_else(|| valid(Context::current()))?;
    let flags = span.trace_flags() & TraceFlags::SAMPLED;
    Some(TraceContext {
        parent: format!("00-{}-{}-{flags:02x}", span.trace_id(), span.span_id()),
        state: Some(span.trace_state().header()).filter(|state| !state.is_empty()),
    })
}

pub(super) fn continuing<F: Future>(
    span: &Span,
    rows: &[&Row],
    handler: F,
) -> impl Future<Output = F::Output> + use<F> {
    let mut context = Context::new();
    for sender in rows.iter().filter_map(|row| sender(&TraceContext::of(&row.message)?)) {
        match rows.len() {
            1 => context = context.with_remote_span_context(sender),
            _ => span.add_link(sender),
        }
    }
    // It fails if nothing records the span. The context is then the parent of the handler's own.
    let _ = span.set_parent(context.clone());
    handler.instrument(span.clone()).with_context(context)
}

fn sender(context: &TraceContext) -> Option<SpanContext> {
    let [_, trace, span, flags] = fields(&context.parent)?;
    let (trace, span) = (TraceId::from_hex(trace).ok()?, SpanId::from_hex(span).ok()?);
    let flags = TraceFlags::new(u8::from_str_radix(flags, 16).ok()?);
    let state = context.state.as_deref().and_then(|state| state.parse().ok());
    Some(SpanContext::new(trace, span, flags, true, state.unwrap_or_default()))
}
