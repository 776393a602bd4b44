//! The messages of a run. Each follows from its number, which its payload starts with.

use serde::{Deserialize, Serialize};

pub const KIND: &str = "load.tested";
pub const PAYLOAD_BYTES: usize = 256;
pub const KEYS: u64 = 1_000;

const NUMBER_DIGITS: usize = 12;
/// None of them needs quoting in SQL, in COPY or in JSON.
const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

/// Messages numbered from 0, which take turns among the topics and among the keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Messages {
    pub topics: Vec<String>,
    /// How many keys there are. With 0, no message has one.
    pub keys: u64,
    pub payload_bytes: usize,
}

impl Messages {
    /// [`Self::number`] of a row's `payload`.
    pub const NUMBER_IN_POSTGRES: &str = "convert_from(substr(payload, 1, 12), 'UTF8')::bigint";

    /// 1,000 keys and 256 bytes.
    pub fn usual(topics: &[String]) -> Self {
        Self { topics: topics.into(), keys: KEYS, payload_bytes: PAYLOAD_BYTES }
    }

    pub fn topic(&self, number: u64) -> &str {
        &self.topics[(number % self.topics.len() as u64) as usize]
    }

    pub fn key(&self, number: u64) -> Option<String> {
        number.checked_rem(self.keys).map(|key| format!("key-{key}"))
    }

    /// The number, then random letters and digits, which compress by a quarter at most.
    pub fn payload(&self, number: u64) -> String {
        let mut bytes = vec![0; self.payload_bytes];
        fastrand::Rng::with_seed(number).fill(&mut bytes);
        bytes.iter_mut().for_each(|byte| *byte = ALPHABET[usize::from(*byte % 64)]);
        bytes[..NUMBER_DIGITS].copy_from_slice(format!("{number:0NUMBER_DIGITS$}").as_bytes());
        String::from_utf8(bytes).expect("the alphabet is ASCII")
    }

    /// The number that a payload starts with.
    pub fn number(payload: &[u8]) -> Option<u64> {
        str::from_utf8(payload.get(..NUMBER_DIGITS)?).ok()?.parse().ok()
    }
}
