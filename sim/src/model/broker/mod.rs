//! Kafka and RabbitMQ. Both keep a log of what they took, and a place in it for each consumer.
//!
//! They differ in how a batch is published ([`kafka`], [`rabbitmq`]) and in how a topic is shared
//! among a consumer's instances ([`group`]).

mod client;
mod group;
mod kafka;
mod rabbitmq;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use stormbox::broker::{Incoming, Position, header};
use stormbox::{Envelope, Failure};
use stormbox_scenarios::history::{What, digest};
use stormbox_scenarios::{BrokerKind, Name};
use tokio::sync::Notify;
use uuid::Uuid;

pub(crate) use self::client::BrokerClient;
use self::group::Group;
use crate::world::network::Network;

/// Above any message that a scenario may have.
pub(crate) const PAYLOAD_BYTES_MAX: usize = 2 << 20;
const NAME: Name = Name::new_inline("broker");

pub(crate) struct Cluster {
    /// How many faults make it hold publishes.
    pub blocks: i32,
    /// How often it has lost what it held.
    pub crashes: u32,
    kind: BrokerKind,
    network: Arc<Network>,
    random: fastrand::Rng,
    outages: i32,
    topics: BTreeMap<Name, TopicLog>,
}

pub(crate) struct TopicLog {
    /// How many faults make it missing.
    pub absences: i32,
    /// How many make a part of it unwritable.
    pub chokes: i32,
    partitions: Vec<Vec<(Uuid, Incoming)>>,
    groups: BTreeMap<Name, Group>,
    /// There is a new message, or a partition without a reader.
    changed: Arc<Notify>,
}

impl Cluster {
    pub fn new(kind: BrokerKind, network: Arc<Network>, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { blocks: 0, crashes: 0, kind, network, random, outages: 0, topics: BTreeMap::new() }
    }

    pub fn create_topic(&mut self, name: &Name, consumers: &[Name]) {
        let partitions = if self.kind == BrokerKind::Kafka { kafka::PARTITIONS } else { 1 };
        let group = |consumer: &Name| (consumer.clone(), Group::new(self.kind, partitions));
        let (partitions, groups) =
            (vec![Vec::new(); partitions], consumers.iter().map(group).collect());
        self.topics.insert(
            name.clone(),
            TopicLog { absences: 0, chokes: 0, partitions, groups, changed: Arc::default() },
        );
    }

    pub fn topic_mut(&mut self, name: &str) -> &mut TopicLog {
        self.topics.get_mut(name).expect("a fault names a topic of the plan")
    }

    pub fn add_outages(&mut self, outages: i32) {
        self.outages += outages;
        if outages > 0 {
            self.each_group(Group::drop_members);
        }
    }

    pub fn rebalance(&mut self) {
        self.each_group(Group::revoke_all);
    }

    pub fn is_drained(&self) -> bool {
        self.remaining().next().is_none()
    }

    /// The messages that a consumer has not acknowledged.
    pub fn remaining(&self) -> impl Iterator<Item = What> {
        self.topics.values().flat_map(|topic| {
            topic.groups.iter().flat_map(|(consumer, group)| {
                let unread = topic
                    .partitions
                    .iter()
                    .zip(group.acknowledged())
                    .flat_map(|(log, done)| &log[done..]);
                unread.map(|&(id, _)| What::Remaining {
                    id: id.into(),
                    consumer: Some(consumer.clone()),
                })
            })
        })
    }

    fn each_group(&mut self, change: fn(&mut Group)) {
        for topic in self.topics.values_mut() {
            topic.groups.values_mut().for_each(change);
            topic.changed.notify_waiters();
        }
    }

    /// The topic, if a client can use it now.
    fn reach(&mut self, name: &str) -> Result<&mut TopicLog, Failure> {
        if self.outages > 0 {
            return Err(Failure::unavailable("connection refused"));
        }
        let topic = self.topics.get_mut(name).filter(|topic| topic.absences == 0);
        topic.ok_or_else(|| Failure::unavailable("no such topic"))
    }

    fn probe(&mut self, name: &str) -> Result<(), Failure> {
        self.reach(name)?;
        // Kafka's metadata says nothing of a stuck log.
        match self.kind == BrokerKind::RabbitMq && self.blocks > 0 {
            true => Err(Failure::unavailable("the connection is blocked")),
            false => Ok(()),
        }
    }

    fn append(
        &mut self,
        name: &str,
        partition: usize,
        message: &Envelope,
    ) -> Result<Position, Failure> {
        let topic = self.reach(name)?;
        if message.payload.len() > PAYLOAD_BYTES_MAX {
            return Err(Failure::reject("the message is too large"));
        }
        let offset = topic.partitions[partition].len() as i64;
        let position = Position { partition: partition as i32, offset };
        topic.partitions[partition].push((message.id, on_the_wire(message)));
        topic.changed.notify_waiters();
        let arrived = What::Arrived {
            id: message.id.into(),
            digest: Some(digest(message)),
            position: (self.kind == BrokerKind::Kafka).then_some((position.partition, offset)),
        };
        self.network.journal.record(self.network.runtime.now(), &NAME, arrived);
        Ok(position)
    }
}

fn on_the_wire(message: &Envelope) -> Incoming {
    let ours = [
        (header::ID, Some(message.id.hyphenated().to_string())),
        (header::KIND, message.kind.clone()),
        (header::ENQUEUED_AT, message.enqueued_at.map(|at| at.0.to_string())),
    ];
    let ours =
        ours.into_iter().filter_map(|(name, value)| Some((Bytes::from(name), value?.into())));
    let theirs =
        message.headers.iter().map(|(name, value)| (name.clone().into(), value.clone().into()));
    let key = message.key.clone().map(Bytes::from);
    Incoming { key, headers: ours.chain(theirs).collect(), payload: message.payload.clone() }
}
