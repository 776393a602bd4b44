//! Heartbeats, and who owns which lane.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use uuid::Uuid;

use super::dialect::Purpose;
use super::session::Session;
use super::statement::{Value, sql};
use super::{Dialect, Result, SqlStore};
use crate::store::{Claimed, LANES, Lease, Member, RelayId, Topic};

pub async fn heartbeat<DB: Dialect>(
    store: &SqlStore<DB>,
    member: &Member,
    lease: Duration,
) -> Result<Vec<Member>> {
    let beat = sql("INSERT INTO {relays} (id, topics, expires_at)
        VALUES (:relay, :topics, {now} + :lease)
        {or_update_relay} topics = :topics, expires_at = {now} + :lease")
    .bind("relay", member.relay.0)
    .bind("topics", topics_as_json(&member.topics))
    .bind("lease", lease);
    let others = sql("SELECT id, topics, CASE WHEN expires_at > {now} THEN 1 ELSE 0 END
        FROM {relays} WHERE id <> :relay")
    .bind("relay", member.relay.0);

    let mut session = store.session(Purpose::Heartbeat).await?;
    session.execute(beat).await?;
    let mut members = vec![member.clone()];
    for other in session.fetch(others).await? {
        let relay = RelayId(other.id(0)?);
        if other.flag(2)? {
            let topics = topics_from_json(other.bytes(1)?.unwrap_or_default());
            members.push(Member { relay, topics });
            continue;
        }
        // Without waiting: it may have frozen in the middle of a heartbeat of its own.
        let expired =
            sql("SELECT 1 FROM {relays} WHERE id = :relay AND expires_at <= {now} {lock_or_skip}");
        if !session.fetch(expired.bind("relay", relay.0)).await?.is_empty() {
            forget(&mut session, relay).await?;
        }
    }
    session.commit().await?;
    members.sort_by_key(|member| member.relay);
    Ok(members)
}

fn topics_as_json(topics: &[Topic]) -> String {
    let pair = |topic: &Topic| serde_json::json!([topic.consumer.as_deref(), &*topic.name]);
    serde_json::Value::from_iter(topics.iter().map(pair)).to_string()
}

/// The topics only steer how lanes are shared, so a list that cannot be read counts as empty.
fn topics_from_json(json: &[u8]) -> Vec<Topic> {
    let pairs: Vec<(Option<String>, String)> = serde_json::from_slice(json).unwrap_or_default();
    let topic = |(consumer, name): (Option<String>, String)| Topic {
        consumer: consumer.map(Into::into),
        name: name.into(),
    };
    pairs.into_iter().map(topic).collect()
}

async fn forget<DB: Dialect>(session: &mut Session<DB>, relay: RelayId) -> Result<u64> {
    session.execute(sql("DELETE FROM {relays} WHERE id = :relay").bind("relay", relay.0)).await
}

pub async fn leave<DB: Dialect>(store: &SqlStore<DB>, relay: RelayId) -> Result<()> {
    let free = sql("UPDATE {lanes} SET owner = NULL, epoch = epoch + 1 WHERE owner = :relay");
    let mut session = store.session(Purpose::Write).await?;
    session.execute(free.bind("relay", relay.0)).await?;
    forget(&mut session, relay).await?;
    session.commit().await
}

pub async fn claim<DB: Dialect>(
    store: &SqlStore<DB>,
    relay: RelayId,
    topic: &Topic,
    seen: &[Lease],
) -> Result<Vec<Claimed>> {
    let mut session = store.session(Purpose::Write).await?;
    // A lane gets its row at its first claim, and keeps it so that its epoch never goes back.
    let unclaimed = seen.iter().filter(|lease| lease.epoch == 0 && lease.lane < LANES);
    let unclaimed: BTreeSet<_> = unclaimed.map(|lease| lease.lane).collect();
    if !unclaimed.is_empty() {
        let rows: Vec<_> =
            unclaimed.iter().map(|lane| format!("(:consumer, :topic, {lane}, 0)")).collect();
        let create =
            sql("INSERT INTO {lanes} (consumer, topic, lane, epoch) VALUES {rows} {or_keep}");
        let create = create.piece("rows", rows.join(", ")).piece("any_column", "lane");
        session.execute(create.of(topic)).await?;
    }

    let mut current = lock(&mut session, topic, seen, Lock::UnlessBusy).await?;
    let is_other = |owner: &Uuid| *owner != relay.0;
    if current.values().any(|lane| lane.owner.as_ref().is_some_and(is_other)) {
        for live in session.fetch(sql("SELECT id FROM {relays} WHERE expires_at > {now}")).await? {
            let live = Some(live.id(0)?).filter(is_other);
            current.retain(|_, lane| live.is_none() || lane.owner != live);
        }
    }
    set_owner(&mut session, topic, &current, Some(relay)).await?;
    session.commit().await?;
    let claimed = |(lane, Leased { epoch, owner })| Claimed {
        lease: Lease { lane, epoch: epoch + 1 },
        taken_over: owner.as_ref().is_some_and(is_other),
    };
    Ok(current.into_iter().map(claimed).collect())
}

pub async fn release<DB: Dialect>(
    store: &SqlStore<DB>,
    topic: &Topic,
    leases: &[Lease],
) -> Result<()> {
    let mut session = store.session(Purpose::Write).await?;
    let current = lock(&mut session, topic, leases, Lock::Exclusive).await?;
    set_owner(&mut session, topic, &current, None).await?;
    session.commit().await
}

async fn set_owner<DB: Dialect>(
    session: &mut Session<DB>,
    topic: &Topic,
    lanes: &BTreeMap<u8, Leased>,
    owner: Option<RelayId>,
) -> Result<()> {
    if lanes.is_empty() {
        return Ok(());
    }
    let update = sql("UPDATE {lanes} AS r {by_primary} SET owner = {owner}, epoch = r.epoch + 1
        WHERE {of_topic} AND r.lane IN (:lanes)")
    .of(topic)
    .bind("lanes", Value::list(lanes.keys().copied()));
    let update = match owner {
        Some(relay) => update.piece("owner", ":relay").bind("relay", relay.0),
        None => update.piece("owner", "NULL"),
    };
    session.execute(update).await.map(drop)
}

#[derive(Clone, Copy)]
pub enum Lock {
    Shared,
    Exclusive,
    /// Exclusive, passing over lanes that are locked.
    UnlessBusy,
}

pub struct Leased {
    pub epoch: u64,
    owner: Option<Uuid>,
}

/// The fence. Locks the lanes' rows until the transaction ends, and returns those that are still
/// at their lease's epoch. Comparing without the lock would let a write commit after a takeover.
pub async fn lock<DB: Dialect>(
    session: &mut Session<DB>,
    topic: &Topic,
    leases: &[Lease],
    lock: Lock,
) -> Result<BTreeMap<u8, Leased>> {
    let mut current = BTreeMap::new();
    if leases.is_empty() {
        return Ok(current);
    }
    let locking = match lock {
        Lock::Shared => "{lock_shared}",
        Lock::Exclusive => "{lock}",
        Lock::UnlessBusy => "{lock_or_skip}",
    };
    let select = sql("SELECT r.lane, r.epoch, r.owner FROM {lanes} r {by_primary}
        WHERE {of_topic} AND r.lane IN (:lanes) ORDER BY r.lane {locking}")
    .of(topic)
    .bind("lanes", Value::list(leases.iter().map(|lease| lease.lane)))
    .piece("locking", locking);
    for record in session.fetch(select).await? {
        let lease = Lease { lane: record.int(0)?, epoch: record.int(1)? };
        if leases.contains(&lease) {
            current.insert(lease.lane, Leased { epoch: lease.epoch, owner: record.maybe_id(2)? });
        }
    }
    Ok(current)
}
