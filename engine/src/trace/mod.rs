//! W3C trace context, from an enqueue to its handler and on to what that enqueues.

#[cfg(feature = "opentelemetry")]
mod opentelemetry;

use crate::Envelope;
use crate::store::{Row, Topic};

const PARENT: &str = "traceparent";
const STATE: &str = "tracestate";
/// What the standard asks every vendor to carry.
const STATE_BYTES_MAX: usize = 512;

tokio::task_local! {
    /// That of the message whose handler is running.
    static HANDLED: Option<TraceContext>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TraceContext {
    parent: String,
    state: Option<String>,
}

impl TraceContext {
    /// The trace in which this code runs.
    pub fn current() -> Option<Self> {
        #[cfg(feature = "opentelemetry")]
        if let Some(current) = opentelemetry::current() {
            return Some(current);
        }
        HANDLED.try_with(Clone::clone).ok().flatten()
    }

    /// A message that names a trace keeps it.
    pub fn add_to(&self, message: &mut Envelope) {
        if !message.headers.contains_key(PARENT) {
            message.headers.insert(PARENT.into(), self.parent.clone());
            message.headers.extend(self.state.clone().map(|state| (STATE.into(), state)));
        }
    }

    /// Any producer may have written the headers, so what is malformed is not passed on.
    fn of(message: &Envelope) -> Option<Self> {
        let [_, trace, span, flags] = fields(message.headers.get(PARENT)?)?;
        let state = message.headers.get(STATE).filter(|state| state.len() <= STATE_BYTES_MAX);
        Some(Self { parent: format!("00-{trace}-{span}-{flags}"), state: state.cloned() })
    }
}

/// The version, trace id, span id and flags.
fn fields(parent: &str) -> Option<[&str; 4]> {
    let mut parts = parent.split('-');
    let is_hex = |part: &str| part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let mut next = |digits| parts.next().filter(|part| part.len() == digits && is_hex(part));
    let fields @ [version, trace, span, _] = [next(2)?, next(32)?, next(16)?, next(2)?];
    let is_zero = |id: &str| id.bytes().all(|digit| digit == b'0');
    // A later version may add fields.
    let has_right_length = version != "00" || parts.next().is_none();
    (version != "ff" && has_right_length && !is_zero(trace) && !is_zero(span)).then_some(fields)
}

/// Runs a handler in a span of its own. One message's continues its trace, and a batch's has a
/// link to each.
pub(crate) fn handling<F: Future>(
    topic: &Topic,
    rows: &[&Row],
    handler: F,
) -> impl Future<Output = F::Output> + use<F> {
    let only = rows.first().map(|row| &row.message).filter(|_| rows.len() == 1);
    let parent = only.and_then(TraceContext::of);
    let span = tracing::info_span!(
        "handle",
        %topic,
        messages = rows.len(),
        id = only.map(|message| tracing::field::display(message.id)),
        traceparent = parent.as_ref().map(|parent| &*parent.parent),
    );
    #[cfg(feature = "opentelemetry")]
    let handler = opentelemetry::continuing(&span, rows, handler);
    #[cfg(not(feature = "opentelemetry"))]
    let handler = tracing::Instrument::instrument(handler, span);
    HANDLED.scope(parent, handler)
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: &str = "0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331";

    fn read(parent: &str, state: &str) -> Option<TraceContext> {
        TraceContext::of(
            &Envelope::new("t", "").with_header(PARENT, parent).with_header(STATE, state),
        )
    }

    #[test]
    fn only_a_sound_context_is_passed_on() {
        let sound = TraceContext { parent: format!("00-{IDS}-01"), state: Some("a=b".into()) };
        assert_eq!(read(&sound.parent, "a=b").as_ref(), Some(&sound));
        assert_eq!(read(&format!("01-{IDS}-01-later"), "a=b").as_ref(), Some(&sound));
        assert_eq!(read(&sound.parent, &"a".repeat(513)).unwrap().state, None);
        for unsound in [
            String::new(),
            format!("00-{IDS}"),
            format!("00-{IDS}-01-00"),
            format!("ff-{IDS}-01"),
            format!("00-{}-01", IDS.to_uppercase()),
            format!("00-{}-b7ad6b7169203331-01", "0".repeat(32)),
        ] {
            assert_eq!(read(&unsound, ""), None, "{unsound}");
        }
    }
}
