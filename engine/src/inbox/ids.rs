//! The UUID that stands for a producer's id, and the purge of old ones.

use sha2::{Digest, Sha256};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use crate::environment::Environment;

pub(super) fn from_text(id: &[u8]) -> Option<Uuid> {
    Uuid::try_parse_ascii(id).ok().filter(|_| id.len() == Hyphenated::LENGTH)
}

/// A UUID is the same as text and as its 16 bytes. Any other id is hashed.
pub(super) fn from_bytes(id: &[u8]) -> Uuid {
    from_text(id).or_else(|| Uuid::from_slice(id).ok()).unwrap_or_else(|| digest(id))
}

pub(super) fn digest(bytes: &[u8]) -> Uuid {
    let hash = Sha256::digest(bytes);
    uuid::Builder::from_custom_bytes(std::array::from_fn(|place| hash[place])).into_uuid()
}

/// Forgets the consumer's ids that are past their retention, for as long as it is polled.
pub(super) async fn purge(environment: &Environment, consumer: &str) {
    let retention = environment.settings.id_retention;
    let purge = |at_most| environment.store.purge_ids(consumer, retention, at_most);
    environment.purge_forever("purge ids", Some(retention), purge).await;
}
