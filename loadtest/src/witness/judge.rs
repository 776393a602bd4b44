//! Whether what reached the broker is what was enqueued: all of it, once, and each key in order.

use crate::messages::Messages;
use crate::results::Broken;

pub struct Judge {
    messages: Messages,
    has_arrived: Vec<bool>,
    /// For each topic and key, the number that arrived last.
    latest: Vec<Option<u64>>,
}

/// A message as the broker holds it.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub topic: &'a str,
    pub key: Option<&'a [u8]>,
    pub payload: &'a [u8],
}

impl Judge {
    /// It expects the first `count` of `messages`.
    pub fn new(messages: &Messages, count: u64) -> Self {
        Self {
            messages: messages.clone(),
            has_arrived: vec![false; count as usize],
            latest: vec![None; messages.topics.len() * messages.keys as usize],
        }
    }

    /// Takes the next message, in the broker's order, and returns its number.
    pub fn see(&mut self, arrival: Arrival<'_>) -> Result<u64, Broken> {
        let Self { messages, has_arrived, latest } = self;
        let number = Messages::number(arrival.payload).filter(|&it| it < has_arrived.len() as u64);
        let number =
            number.ok_or_else(|| Broken("no-phantom: a message was never enqueued".into()))?;
        let is_intact = arrival.topic == messages.topic(number)
            && arrival.key == messages.key(number).as_deref().map(str::as_bytes)
            && arrival.payload == messages.payload(number).as_bytes();
        if !is_intact {
            return Err(Broken(format!("intact: message {number} was changed")));
        }
        if std::mem::replace(&mut has_arrived[number as usize], true) {
            return Err(Broken(format!("bounded: message {number} arrived twice")));
        }
        let topic = number % messages.topics.len() as u64;
        let key = number.checked_rem(messages.keys).map(|key| topic * messages.keys + key);
        match key.and_then(|key| latest[key as usize].replace(number)) {
            Some(later) if later > number => {
                Err(Broken(format!("key-order: message {number} arrived after {later}")))
            }
            _ => Ok(number),
        }
    }

    /// Call this when the broker holds no more.
    pub fn finish(self) -> Result<(), Broken> {
        let mut missing = self.has_arrived.iter().enumerate().filter(|(_, arrived)| !**arrived);
        let Some((first, _)) = missing.next() else { return Ok(()) };
        let others = missing.count();
        Err(Broken(format!("no-loss: message {first} and {others} more never arrived")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn messages(keys: u64) -> Messages {
        Messages { keys, ..Messages::usual(&["even".into(), "odd".into()]) }
    }

    /// What the judge says when four messages were enqueued, and these arrive.
    fn verdict(keys: u64, arrivals: &[u64]) -> Result<(), String> {
        let messages = messages(keys);
        let mut judge = Judge::new(&messages, 4);
        for &number in arrivals {
            let (key, payload) = (messages.key(number), messages.payload(number));
            let (topic, key) = (messages.topic(number), key.as_deref().map(str::as_bytes));
            let seen = judge.see(Arrival { topic, key, payload: payload.as_bytes() });
            assert_eq!(seen.map_err(|broken| broken.0)?, number);
        }
        judge.finish().map_err(|broken| broken.0)
    }

    #[test]
    fn different_keys_and_keyless_messages_may_pass_each_other() {
        assert_eq!(verdict(2, &[1, 3, 0, 2]), Ok(()));
        assert_eq!(verdict(0, &[3, 2, 1, 0]), Ok(()));
        assert_eq!(verdict(1, &[1, 3, 0, 2]), Ok(()), "one key, on two topics");
    }

    #[test]
    fn a_loss_is_caught() {
        let lost =
            |first, more| Err(format!("no-loss: message {first} and {more} more never arrived"));
        assert_eq!(verdict(2, &[0, 1, 2]), lost(3, 0));
        assert_eq!(verdict(0, &[]), lost(0, 3));
    }

    #[test]
    fn a_repeat_is_caught_even_when_it_makes_up_for_a_loss() {
        let repeated = Err("bounded: message 2 arrived twice".into());
        assert_eq!(verdict(2, &[0, 1, 2, 3, 2]), repeated);
        assert_eq!(verdict(0, &[0, 1, 2, 2]), repeated);
    }

    #[test]
    fn a_reordering_within_a_key_is_caught() {
        assert_eq!(verdict(2, &[0, 3, 2, 1]), Err("key-order: message 1 arrived after 3".into()));
        assert_eq!(verdict(1, &[2, 0, 1, 3]), Err("key-order: message 0 arrived after 2".into()));
    }

    #[test]
    fn a_message_that_was_never_enqueued_is_caught() {
        let phantom = "no-phantom: a message was never enqueued";
        assert_eq!(verdict(2, &[4]), Err(phantom.into()));
        let stranger = Arrival { topic: "even", key: None, payload: b"hello" };
        assert_eq!(Judge::new(&messages(0), 4).see(stranger), Err(Broken(phantom.into())));
    }

    #[test]
    fn a_changed_topic_key_or_payload_is_caught() {
        let payload = messages(2).payload(1);
        let sent = Arrival { topic: "odd", key: Some(b"key-1"), payload: payload.as_bytes() };
        let see = |arrival| Judge::new(&messages(2), 4).see(arrival);
        assert_eq!(see(sent), Ok(1));
        for changed in [
            Arrival { topic: "even", ..sent },
            Arrival { key: None, ..sent },
            Arrival { payload: &sent.payload[..255], ..sent },
        ] {
            assert_eq!(see(changed), Err(Broken("intact: message 1 was changed".into())));
        }
    }
}
