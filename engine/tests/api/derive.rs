//! `#[derive(Message)]`.

use serde::{Deserialize, Serialize};
use stormbox::testing::drain;
use stormbox::{BoxError, Bytes, Codec, Error, Handler, Message, Uuid};

use crate::support::{Shop, take_note};

#[derive(Serialize, Deserialize, Message)]
#[message(topic = "t", kind = "named")]
struct Named {
    key: u8,
    #[key]
    #[serde(rename = "type")]
    r#type: Uuid,
}

#[derive(Serialize, Deserialize, Message)]
#[message(topic = "t")]
#[message(kind = "tuple")]
struct Tuple(u8, #[key] std::option::Option<String>);

#[derive(Serialize, Deserialize, Message)]
#[message(topic = "t", kind = "unit")]
struct Unit;

#[derive(Debug, Serialize, Deserialize, Message)]
#[message(topic = "t", kind = "either")]
enum Either {
    Left {
        #[key]
        number: u8,
    },
    Right(bool, #[key] Option<char>),
}

#[derive(Debug, Serialize, Deserialize, Message)]
#[message(topic = "t", kind = "generic")]
struct Generic<K, V = Vec<u8>>(#[key] K, V);

macro_rules! keyed_by {
    ($name:ident, $key:ty) => {
        #[derive(Serialize, Deserialize, Message)]
        #[message(topic = "t", kind = "generated")]
        struct $name(#[key] $key);
    };
}

keyed_by!(Generated, Option<u8>);

#[derive(Debug, Message)]
#[message(topic = "t", kind = "line", codec = Ascii)]
struct Line(String);

struct Ascii;

impl Codec<Line> for Ascii {
    fn encode(Line(text): &Line) -> Result<Bytes, BoxError> {
        if text.is_ascii() { Ok(text.clone().into()) } else { Err("it is not ASCII".into()) }
    }

    fn decode(payload: &Bytes) -> Result<Line, BoxError> {
        Ok(Line(str::from_utf8(payload)?.into()))
    }
}

#[track_caller]
fn assert_sent_as(message: impl Message, kind: &str, key: Option<&str>, payload: &str) {
    let sent = message.envelope().unwrap();
    assert_eq!((&*sent.topic, sent.kind.as_deref(), sent.key.as_deref()), ("t", Some(kind), key));
    assert_eq!(sent.payload, payload);
}

#[test]
fn every_shape_has_its_names_key_and_payload() {
    let id = "00000000-0000-0000-0000-000000000007";
    let named = Named { key: 1, r#type: Uuid::from_u128(7) };
    assert_sent_as(named, "named", Some(id), &format!(r#"{{"key":1,"type":"{id}"}}"#));
    assert_sent_as(Tuple(1, Some("a".into())), "tuple", Some("a"), r#"[1,"a"]"#);
    assert_sent_as(Tuple(1, None), "tuple", None, "[1,null]");
    assert_sent_as(Unit, "unit", None, "null");
    assert_sent_as(Either::Left { number: 2 }, "either", Some("2"), r#"{"Left":{"number":2}}"#);
    assert_sent_as(Either::Right(true, Some('c')), "either", Some("c"), r#"{"Right":[true,"c"]}"#);
    assert_sent_as(Generic(3, vec![4]), "generic", Some("3"), "[3,[4]]");
    assert_sent_as(Generated(Some(5)), "generated", Some("5"), "5");
    assert_sent_as(Line("hello".into()), "line", None, "hello");
}

#[tokio::test]
async fn a_handler_gets_the_value_back_through_its_codec() {
    let shop = Shop::open().await;
    let (line, either) = (Line("hello".into()), Either::Right(true, None));
    let messages = [line.envelope(), either.envelope(), Generic(3, vec![4]).envelope()];
    shop.commit(&shop.outbox(), messages.map(Result::unwrap)).await;
    let inbox = (shop.outbox().inbox())
        .handle("clerk", Handler::new(take_note::<Line>))
        .handle("clerk", Handler::new(take_note::<Either>))
        .handle("clerk", Handler::new(take_note::<Generic<u8>>));
    drain(&inbox).await.unwrap();
    let notes = shop.sorted_notes().await;
    assert_eq!(notes, ["Generic(3, [4])", r#"Line("hello")"#, "Right(true, None)"]);
}

#[tokio::test]
async fn a_codecs_failure_writes_nothing() {
    let shop = Shop::open().await;
    let mut tx = shop.begin().await;
    let lines = [Line("plain".into()), Line("é".into())];
    let error = shop.outbox().enqueue_all(&mut tx, &lines).await.unwrap_err();
    assert!(matches!(error, Error::Encode { .. }) && error.to_string().contains("not ASCII"));
    tx.commit().await.unwrap();
    assert_eq!(shop.counts().await.pending, 0);
}
