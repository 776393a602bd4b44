//! The instances of one consumer on one topic.
//!
//! Kafka deals its partitions among them and commits their offsets only now and then, so what was
//! acknowledged can come again. RabbitMQ has one active consumer, and requeues at the front what
//! that one leaves unacknowledged.

use std::sync::Weak;
use std::time::Duration;

use stormbox::Failure;
use stormbox::broker::Incoming;
use stormbox::store::Limit;
use stormbox_scenarios::{BrokerKind, Server};
use uuid::Uuid;

use crate::world::network::Port;

const SESSION_TIMEOUT: Duration = Duration::from_secs(6);
const AUTO_COMMIT_INTERVAL: Duration = Duration::from_secs(2);

pub(super) type MemberId = u64;

/// How far a member has read in one partition, since it was last given it.
#[derive(Clone, Copy, Default)]
pub(super) struct Position {
    tenure: u64,
    next: usize,
}

pub(super) struct Group {
    kind: BrokerKind,
    members: Vec<Member>,
    member_ids: MemberId,
    shares: Vec<Share>,
    committed_at: Duration,
}

struct Member {
    id: MemberId,
    /// Its client heartbeats for as long as its process runs, whatever the inbox is doing.
    client: Port,
    /// Dropped when its client closes the connection, which a partition may hide from the broker.
    connection: Weak<()>,
    last_heard: Duration,
    latest_fetch: u64,
}

#[derive(Clone, Default)]
struct Share {
    owner: Option<MemberId>,
    tenure: u64,
    acknowledged: usize,
    committed: usize,
}

/// One request for messages.
pub(super) struct Fetch {
    pub member: MemberId,
    /// Rises with each of the member's requests.
    pub number: u64,
    pub positions: Vec<Position>,
    pub limit: Limit,
}

impl Share {
    fn revoke(&mut self) {
        (self.owner, self.acknowledged) = (None, self.committed);
    }
}

impl Group {
    pub fn new(kind: BrokerKind, partitions: usize) -> Self {
        let shares = vec![Share::default(); partitions];
        Self { kind, members: Vec::new(), member_ids: 0, shares, committed_at: Duration::ZERO }
    }

    pub fn acknowledged(&self) -> impl Iterator<Item = usize> {
        self.shares.iter().map(|share| share.acknowledged)
    }

    pub fn join(
        &mut self,
        client: Port,
        connection: Weak<()>,
        now: Duration,
    ) -> (MemberId, Vec<Position>) {
        self.member_ids += 1;
        self.members.push(Member {
            id: self.member_ids,
            client,
            connection,
            last_heard: now,
            latest_fetch: 0,
        });
        (self.member_ids, vec![Position::default(); self.shares.len()])
    }

    pub fn leave(&mut self, member: MemberId) {
        self.members.retain(|one| one.id != member);
        for share in self.shares.iter_mut().filter(|share| share.owner == Some(member)) {
            share.committed = share.acknowledged;
            share.revoke();
        }
    }

    pub fn drop_members(&mut self) {
        self.members.clear();
        self.revoke_all();
    }

    pub fn revoke_all(&mut self) {
        self.shares.iter_mut().for_each(Share::revoke);
        let first = self.members.len().min(1);
        self.members.rotate_left(first);
    }

    pub fn acknowledge(&mut self, member: MemberId, positions: &[Position]) {
        for (share, position) in self.shares.iter_mut().zip(positions) {
            if share.owner == Some(member) && share.tenure == position.tenure {
                share.acknowledged = share.acknowledged.max(position.next);
                if self.kind == BrokerKind::RabbitMq {
                    share.committed = share.acknowledged;
                }
            }
        }
    }

    /// Moves the fetch's positions past what it returns.
    pub fn fetch(
        &mut self,
        fetch: &mut Fetch,
        logs: &[Vec<(Uuid, Incoming)>],
        now: Duration,
    ) -> Result<Vec<Incoming>, Failure> {
        self.tend(now);
        let rank = self.members.iter().position(|member| member.id == fetch.member);
        let rank = rank.ok_or_else(|| Failure::unavailable("the session was ended"))?;
        let latest = &mut self.members[rank].latest_fetch;
        *latest = fetch.number.max(*latest);
        if fetch.number < *latest {
            return Err(Failure::unavailable("the request was given up"));
        }

        let (mut batch, mut bytes) = (Vec::new(), 0);
        // Each request starts with another partition, so that none starves.
        for partition in (0..logs.len()).map(|turn| (turn + fetch.number as usize) % logs.len()) {
            let (share, position) = (&mut self.shares[partition], &mut fetch.positions[partition]);
            let is_rightful = partition % self.members.len() == rank;
            if is_rightful && share.owner.is_none() {
                (share.owner, share.tenure) = (Some(fetch.member), share.tenure + 1);
            }
            if share.owner != Some(fetch.member) {
                continue;
            }
            if position.tenure != share.tenure {
                *position = Position { tenure: share.tenure, next: share.committed };
            }
            if !is_rightful && position.next <= share.acknowledged {
                (share.committed, share.owner) = (share.acknowledged, None);
                continue;
            }
            for (_, message) in &logs[partition][position.next..] {
                if batch.len() >= fetch.limit.rows || bytes >= fetch.limit.bytes {
                    break;
                }
                bytes += message.payload.len();
                position.next += 1;
                batch.push(message.clone());
            }
        }
        Ok(batch)
    }

    /// Commits offsets, and evicts the members that have fallen silent.
    fn tend(&mut self, now: Duration) {
        let commits = now - self.committed_at >= AUTO_COMMIT_INTERVAL;
        if commits {
            self.committed_at = now;
        }
        let Self { members, shares, kind, .. } = self;
        members.retain_mut(|member| {
            let is_linked = member.client.is_heard_by(Server::Broker);
            let is_heard = is_linked
                && member.client.gate.is_running()
                && member.connection.strong_count() > 0;
            if is_heard {
                member.last_heard = now;
            }
            let is_reset =
                *kind == BrokerKind::RabbitMq && is_linked && member.client.gate.is_dead();
            let stays = !is_reset && now - member.last_heard < SESSION_TIMEOUT;
            for share in shares.iter_mut().filter(|share| share.owner == Some(member.id)) {
                if !stays {
                    share.revoke();
                } else if commits && is_heard {
                    share.committed = share.acknowledged;
                }
            }
            stays
        });
    }
}
