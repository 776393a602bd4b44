//! Turns whatever a broker delivers into something that can be stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::ids;
use crate::broker::{Incoming, header};
use crate::store::Arrival;
use crate::{Clock, Envelope, Timestamp};

/// The start of the year 9999, past which some databases keep no time.
const TIMESTAMP_MAX: i64 = 253_370_764_800_000_000;

/// The first copy of each message in `batch`.
pub(super) fn arrivals(batch: Vec<Incoming>, topic: &Arc<str>, clock: &dyn Clock) -> Vec<Arrival> {
    let mut seen = BTreeSet::new();
    let all = batch.into_iter().map(|incoming| arrival(incoming, topic, clock));
    all.filter(|arrival| seen.insert(arrival.message.id)).collect()
}

fn arrival(incoming: Incoming, topic: &Arc<str>, clock: &dyn Clock) -> Arrival {
    let mut given = incoming
        .headers
        .iter()
        .filter(|(name, value)| name == header::ID && !value.is_empty())
        .map(|(_, value)| value);
    let id = match given.next() {
        None => Err("it has no id header, so a repeat of it could not be recognised"),
        Some(first) if given.any(|other| other != first) => Err("it has id headers that differ"),
        Some(id) => Ok(id),
    };

    // Of repeated headers the last counts, as in Kafka's own clients.
    let mut headers: BTreeMap<_, _> =
        incoming.headers.iter().map(|(name, value)| (text(name), text(value))).collect();
    let (id, defect) = match id.map(|id| (id, ids::from_text(id))) {
        Ok((_, Some(uuid))) => {
            headers.remove(header::ID);
            (uuid, None)
        }
        // The header stays, so that the handler can see the producer's own id.
        Ok((foreign, None)) => (ids::from_bytes(foreign), None),
        Err(defect) => (clock.new_id(), Some(defect.to_owned())),
    };
    let enqueued_at = headers
        .remove(header::ENQUEUED_AT)
        .and_then(|micros| micros.parse().ok())
        .filter(|micros| (0..TIMESTAMP_MAX).contains(micros))
        .map(Timestamp);
    let message = Envelope {
        id,
        topic: topic.clone(),
        key: incoming.key.as_deref().map(text),
        kind: headers.remove(header::KIND),
        headers,
        payload: incoming.payload,
        enqueued_at,
    };
    Arrival { message, defect }
}

/// The bytes as they are if they are text that any database keeps, and escaped otherwise.
fn text(bytes: &[u8]) -> String {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => text.to_owned(),
        _ => bytes.escape_ascii().to_string(),
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::TokioClock;

    const ID: &[u8] = b"0193a7f0-0000-7000-8000-00000000007f";

    fn admit(batch: &[&[(&'static str, &'static [u8])]]) -> Vec<Arrival> {
        let incoming = |headers: &&[(&'static str, &'static [u8])]| Incoming {
            headers: headers.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            ..Incoming::default()
        };
        arrivals(batch.iter().map(incoming).collect(), &"orders".into(), &*TokioClock::shared())
    }

    #[test]
    fn our_own_headers_become_fields() {
        let sent: &[(_, &[u8])] =
            &[("id", ID), ("kind", b"paid"), ("stormbox-enqueued-at", b"17"), ("tenant", b"a")];
        let mut expected = Envelope::new("orders", "")
            .with_id(Uuid::try_parse_ascii(ID).unwrap())
            .with_kind("paid")
            .with_header("tenant", "a");
        expected.enqueued_at = Some(Timestamp(17));
        assert_eq!(admit(&[sent, sent]), [Arrival { message: expected, defect: None }]);
    }

    #[test]
    fn foreign_ids_are_told_apart_and_stay_readable() {
        let arrivals = admit(&[&[("id", b"a\xff")], &[("id", b"a\0")], &[("id", b"a\xff")]]);
        let ids: Vec<_> = arrivals.iter().map(|arrival| &arrival.message.headers["id"]).collect();
        assert_eq!(ids, ["a\\xff", "a\\x00"]);
        assert!(arrivals.iter().all(|arrival| arrival.defect.is_none()));
    }

    #[test]
    fn text_is_kept_exactly() {
        let arrivals = admit(&[&[("id", ID), ("note", "é \"\n".as_bytes())]]);
        assert_eq!(arrivals[0].message.headers["note"], "é \"\n");
    }

    #[test]
    fn a_message_that_cannot_be_identified_is_kept_with_a_defect() {
        let arrivals = admit(&[
            &[],
            &[("id", b"")],
            &[("id", b"a"), ("id", b"b")],
            &[("id", b"c"), ("id", b"c")],
        ]);
        let defective: Vec<_> = arrivals.iter().map(|arrival| arrival.defect.is_some()).collect();
        assert_eq!(defective, [true, true, true, false]);
    }

    #[test]
    fn a_time_that_no_database_keeps_is_ignored() {
        for time in [&b"-1"[..], b"soon", b"9223372036854775807"] {
            let arrivals = admit(&[&[("id", ID), ("stormbox-enqueued-at", time)]]);
            assert_eq!(arrivals[0].message.enqueued_at, None);
        }
    }
}
