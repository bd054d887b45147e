//! Carries OpenTelemetry's context from a publisher to a handler, as a W3C `traceparent`.

use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The `traceparent` of the current span, for [`QueueOptions::current_traceparent`](crate::QueueOptions).
pub fn current_traceparent() -> Option<String> {
    let context = Span::current().context();
    let span = context.span();
    let it = span.span_context();
    it.is_valid().then(|| format!("00-{}-{}-{:02x}", it.trace_id(), it.span_id(), it.trace_flags()))
}

/// Makes `span` a child of the publisher's. A malformed `traceparent` leaves it a root.
pub(crate) fn link(span: &Span, traceparent: &str) {
    if let Some(parent) = parse(traceparent) {
        // This fails only when the span is filtered out or there is no OpenTelemetry layer.
        _ = span.set_parent(opentelemetry::Context::new().with_remote_span_context(parent));
    }
}

fn parse(traceparent: &str) -> Option<SpanContext> {
    let mut fields = traceparent.split('-').skip(1);
    let trace = TraceId::from_hex(fields.next()?).ok()?;
    let span = SpanId::from_hex(fields.next()?).ok()?;
    let flags = TraceFlags::new(u8::from_str_radix(fields.next()?, 16).ok()?);
    Some(SpanContext::new(trace, span, flags, true, TraceState::NONE)).filter(SpanContext::is_valid)
}
