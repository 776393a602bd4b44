//! Announcements as typed messages. The two kinds differ in shape, so neither decodes as the other.

use serde::{Deserialize, Serialize};
use stormbox::{Bytes, Envelope, Message, Payload, Received};

use crate::bank::{self, Movement};
use crate::{Flaw, Transfer};

const UNKNOWN_KIND: &str = "cheque.written";

#[derive(Serialize, Deserialize, Message)]
#[message(topic = "transfers", kind = "card.charged")]
pub(crate) struct Charged {
    #[key]
    key: Option<String>,
    holder: u16,
    shop: u16,
    cents: u32,
    note: String,
}

#[derive(Serialize, Deserialize, Message)]
#[message(topic = "transfers", kind = "wire.sent")]
pub(crate) struct Wired {
    #[key]
    key: Option<String>,
    from: u16,
    to: u16,
    cents: u32,
    note: String,
}

/// What a handler of the bank takes.
pub(crate) trait Announcement: Payload + Sync {
    /// `None` if the message is not the bank's.
    fn movement(it: &Received<Self>) -> Option<Movement>;
}

impl Announcement for Bytes {
    fn movement(it: &Received<Self>) -> Option<Movement> {
        bank::movement(it.envelope())
    }
}

impl Announcement for Charged {
    fn movement(it: &Received<Self>) -> Option<Movement> {
        Some(Movement::from(&**it))
    }
}

impl Announcement for Wired {
    fn movement(it: &Received<Self>) -> Option<Movement> {
        Some(Movement::from(&**it))
    }
}

impl From<&Charged> for Movement {
    fn from(&Charged { holder, shop, cents, .. }: &Charged) -> Self {
        Self { from: holder, to: shop, cents }
    }
}

impl From<&Wired> for Movement {
    fn from(&Wired { from, to, cents, .. }: &Wired) -> Self {
        Self { from, to, cents }
    }
}

/// An even sum is a card payment, and an odd one a wire.
pub(crate) fn announcement(transfer: &Transfer, key: Option<String>) -> Envelope {
    let (&Transfer { from, to, cents, .. }, note) =
        (transfer, "x".repeat(transfer.padding as usize));
    let message = match cents % 2 {
        0 => Charged { key, holder: from, shop: to, cents, note }.envelope(),
        _ => Wired { key, from, to, cents, note }.envelope(),
    };
    let message = message.expect("numbers and text have a JSON form");
    match transfer.flaw {
        None => message,
        Some(Flaw::Garbled) => Envelope { payload: message.payload.slice(1..), ..message },
        Some(Flaw::UnknownKind) => message.with_kind(UNKNOWN_KIND),
    }
}

/// `None` if `message` is not typed.
pub(crate) fn read(message: &Envelope) -> Option<Result<Movement, Flaw>> {
    let payload = &message.payload;
    let movement = match message.kind.as_deref()? {
        Charged::KIND => serde_json::from_slice(payload).map(|it: Charged| (&it).into()),
        Wired::KIND => serde_json::from_slice(payload).map(|it: Wired| (&it).into()),
        UNKNOWN_KIND => return Some(Err(Flaw::UnknownKind)),
        _ => return None,
    };
    Some(movement.map_err(|_| Flaw::Garbled))
}

impl Flaw {
    /// What its dead letter must say.
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::Garbled => "its payload does not decode",
            Self::UnknownKind => "there is no handler for the kind",
        }
    }
}
