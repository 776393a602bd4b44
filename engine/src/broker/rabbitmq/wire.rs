//! How a message looks in AMQP.

use bytes::Bytes;
use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable, ShortString};

use crate::broker::{Incoming, header};
use crate::{Envelope, Failure};

const PERSISTENT: u8 = 2;
/// What a quorum queue adds to a message that it delivers again.
const REDELIVERY_HEADERS: [&str; 2] = ["x-delivery-count", "x-acquired-count"];

/// The name of an exchange or a queue. To AMQP an empty one means a default, not a name.
pub(super) fn name(part: &'static str, name: &str) -> Result<ShortString, Failure> {
    crate::envelope::check_name(part, name).map_err(Failure::reject)?;
    short(name)
}

fn short(text: &str) -> Result<ShortString, Failure> {
    ShortString::try_new(text).map_err(Failure::reject)
}

/// The routing key and the properties of `message`.
pub(super) fn outgoing(message: &Envelope) -> Result<(ShortString, BasicProperties), Failure> {
    message.check().map_err(Failure::reject)?;
    let enqueued_at = message.enqueued_at.map(|at| at.0.to_string());
    let ours = [(header::KEY, &message.key), (header::ENQUEUED_AT, &enqueued_at)];
    let ours = ours.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
    let mut headers = FieldTable::default();
    for (name, value) in message.headers.iter().map(|(name, value)| (&**name, value)).chain(ours) {
        headers.insert(short(name)?, AMQPValue::LongString(value.as_str().into()));
    }
    let mut properties = BasicProperties::default()
        .with_delivery_mode(PERSISTENT)
        .with_message_id(short(&message.id.to_string())?)
        .with_headers(headers);
    let routing_key = short(message.kind.as_deref().unwrap_or_default())?;
    if message.kind.is_some() {
        // The routing key alone cannot tell an empty kind from none.
        properties = properties.with_type(routing_key.clone());
    }
    Ok((routing_key, properties))
}

pub(super) fn incoming(delivery: &mut Delivery) -> Incoming {
    let properties = &delivery.properties;
    let kind = Some(&delivery.routing_key).filter(|key| !key.is_empty());
    let fields = [
        (header::ID, properties.message_id().as_ref()),
        (header::KIND, kind.or(properties.kind().as_ref())),
    ];
    let text = |text: &str| Bytes::copy_from_slice(text.as_bytes());
    let mut message = Incoming::default();
    for (name, value) in fields {
        message.headers.extend(value.map(|value| (text(name), text(value.as_str()))));
    }
    for (name, value) in properties.headers().iter().flat_map(FieldTable::inner) {
        let name = name.as_str();
        let has_field = fields.iter().any(|(field, value)| *field == name && value.is_some());
        if name == header::KEY {
            message.key = (*value != AMQPValue::Void).then(|| value_bytes(value).into());
        } else if !has_field && !REDELIVERY_HEADERS.contains(&name) {
            message.headers.push((text(name), value_bytes(value).into()));
        }
    }
    message.payload = std::mem::take(&mut delivery.data).into();
    message
}

/// Strings and byte arrays as they are, and other types as text.
fn value_bytes(value: &AMQPValue) -> Vec<u8> {
    let text = |value: &dyn std::fmt::Display| value.to_string().into_bytes();
    let list =
        |open, items: Vec<Vec<u8>>, close| [vec![open], items.join(&b','), vec![close]].concat();
    match value {
        AMQPValue::LongString(bytes) => bytes.as_bytes().to_vec(),
        AMQPValue::ByteArray(bytes) => bytes.as_slice().to_vec(),
        AMQPValue::ShortString(value) => text(value),
        AMQPValue::Boolean(value) => text(value),
        AMQPValue::ShortShortInt(value) => text(value),
        AMQPValue::ShortShortUInt(value) => text(value),
        AMQPValue::ShortInt(value) => text(value),
        AMQPValue::ShortUInt(value) => text(value),
        AMQPValue::LongInt(value) => text(value),
        AMQPValue::LongUInt(value) => text(value),
        AMQPValue::LongLongInt(value) => text(value),
        AMQPValue::Timestamp(value) => text(value),
        AMQPValue::Float(value) => text(value),
        AMQPValue::Double(value) => text(value),
        AMQPValue::DecimalValue(value) => text(&format_args!("{}e-{}", value.value, value.scale)),
        AMQPValue::FieldArray(items) => {
            list(b'[', items.as_slice().iter().map(value_bytes).collect(), b']')
        }
        AMQPValue::FieldTable(table) => {
            let entry =
                |(name, value): (&ShortString, _)| [text(name), value_bytes(value)].join(&b'=');
            list(b'{', table.inner().iter().map(entry).collect(), b'}')
        }
        AMQPValue::Void => Vec::new(),
    }
}
