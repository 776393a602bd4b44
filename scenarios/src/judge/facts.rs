//! What a history has said so far about each message. It judges nothing.

use rustc_hash::FxHashMap;

use super::Breach;
use super::weather::Weather;
use crate::Name;
use crate::history::{Event, How, Id, Limits, Time, What};

/// An event that cannot follow those before it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(String);

/// A place in the history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Point {
    pub position: u64,
    pub time: Time,
}

/// Where a message must get to: the broker, or the consumer of that place in its topic's list.
pub(super) type Destination = usize;
pub(super) const BROKER: Destination = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Open,
    Committing,
    Committed(Point),
    RolledBack,
}

pub(super) struct Message {
    pub id: Id,
    label: Option<Name>,
    pub topic: usize,
    /// Its topic and key, if it has a key.
    pub line: Option<usize>,
    /// How many of its line had committed when it was enqueued.
    pub predecessors: usize,
    pub digest: Option<u64>,
    pub tx: u64,
    pub fate: Fate,
    /// When its commit was sent.
    pub offered: Time,
    /// One for each destination.
    pub deliveries: Box<[Delivery]>,
}

impl Message {
    /// Whether the operator has let it off getting to `destination`.
    pub fn is_discarded(&self, destination: Destination) -> bool {
        // A verdict on an id also hits a copy that died after the operator looked.
        let has_verdict = self.deliveries.iter().any(|delivery| delivery.discarded);
        let is_hit = |it: &Delivery| it.discarded || has_verdict && it.troubled && it.count == 0;
        is_hit(&self.deliveries[BROKER]) || is_hit(&self.deliveries[destination])
    }
}

#[derive(Clone, Default)]
pub(super) struct Delivery {
    /// The earliest and the latest point at which it can have been first delivered.
    pub first: Option<(Point, Point)>,
    pub latest: Time,
    pub count: u32,
    pub own_failures: u32,
    pub last_own_failure: Option<Time>,
    pub rejected: bool,
    pub crashed: bool,
    /// It failed for a reason that concerns it alone, so it may hold its key.
    pub troubled: bool,
    pub remaining: bool,
    discarded: bool,
    /// Where its latest handler began, which orders the effects of one transaction.
    pub handled_at: u64,
}

pub(super) struct Topic {
    pub name: Name,
    pub consumers: Vec<Name>,
    has_messages: bool,
}

/// The messages of one topic and key.
pub(super) struct Line {
    key: Name,
    /// In the order of their commits.
    pub committed: Vec<usize>,
}

#[derive(Default)]
struct Transaction {
    enqueued: Vec<usize>,
    handled: Vec<(usize, Destination)>,
    /// It cannot have committed before this.
    earliest: Point,
}

#[derive(Default)]
pub(super) struct Facts {
    pub now: Point,
    pub limits: Limits,
    pub weather: Weather,
    pub messages: Vec<Message>,
    pub topics: Vec<Topic>,
    pub lines: Vec<Line>,
    /// The message that the current event names, if it was ever enqueued.
    subject: Option<usize>,
    by_id: FxHashMap<Id, usize>,
    topics_by_name: FxHashMap<Name, usize>,
    lines_by_key: FxHashMap<(usize, Name), usize>,
    /// Those with no known outcome.
    transactions: FxHashMap<u64, Transaction>,
}

impl Facts {
    /// Makes `event` the current one, without learning from it yet.
    pub fn turn_to(&mut self, event: &Event) -> Result<(), Malformed> {
        if event.time < self.now.time {
            return Err(Malformed(format!(
                "time goes back, from {} to {}",
                self.now.time.0, event.time.0
            )));
        }
        self.now = Point { position: self.now.position + 1, time: event.time };
        self.subject = event.what.id().and_then(|id| self.by_id.get(id)).copied();
        Ok(())
    }

    /// The current event's message, and its place among all.
    pub fn subject(&self) -> Option<(usize, &Message)> {
        self.subject.map(|index| (index, &self.messages[index]))
    }

    /// The current event's message, on its way to `consumer` or else to the broker.
    pub fn delivery(&self, consumer: Option<&Name>) -> Option<(&Message, &Delivery)> {
        let (index, destination) = self.locate(consumer)?;
        Some((&self.messages[index], &self.messages[index].deliveries[destination]))
    }

    /// Each committed message with each of its destinations.
    pub fn owed(&self) -> impl Iterator<Item = (&Message, Destination, &Delivery)> {
        let committed = self.messages.iter().filter(|one| matches!(one.fate, Fate::Committed(_)));
        committed.flat_map(|message| {
            message.deliveries.iter().enumerate().map(move |(to, delivery)| (message, to, delivery))
        })
    }

    /// The messages that the open transaction `tx` has enqueued.
    pub fn enqueued_in(&self, tx: u64) -> &[usize] {
        self.transactions.get(&tx).map_or(&[], |transaction| &transaction.enqueued)
    }

    pub fn learn(&mut self, event: &Event) -> Result<(), Malformed> {
        let now = self.now;
        match &event.what {
            What::Limits(limits) => self.limits = *limits,
            What::Subscribed { consumer, topic } => return self.subscribe(consumer, topic),
            What::Enqueue { tx, id, topic, key, digest, label } => {
                if self.subject.is_some() {
                    return Err(Malformed(format!("message {id} was enqueued before")));
                }
                self.enqueue(*tx, id, topic, key.as_ref(), *digest, label);
            }
            What::Handling { tx, consumer, id, .. } => {
                let located = self.locate(Some(consumer));
                if located.is_none() && self.subject.is_some() {
                    return Err(Malformed(format!(
                        "{consumer:?} has not subscribed to the topic of {id}"
                    )));
                }
                let transaction = self.transactions.entry(*tx).or_default();
                transaction.handled.extend(located);
                transaction.earliest = now;
                self.update(Some(consumer), |it| {
                    if it.count == 0 {
                        it.handled_at = now.position
                    }
                });
            }
            What::Committing { tx } => {
                if let Some(transaction) = self.transactions.get_mut(tx) {
                    transaction.earliest = now;
                    for &index in &transaction.enqueued {
                        let message = &mut self.messages[index];
                        (message.fate, message.offered) = (Fate::Committing, now.time);
                    }
                }
            }
            What::Committed { tx } => self.commit(*tx),
            What::RolledBack { tx } => {
                for index in self.transactions.remove(tx).unwrap_or_default().enqueued {
                    self.messages[index].fate = Fate::RolledBack;
                }
            }
            What::Arrived { .. } => self.update(None, |delivery| delivery.deliver(now, now)),
            What::Failed { consumer, how, .. } => {
                self.update(consumer.as_ref(), |delivery| delivery.fail(*how, now.time));
                if self.subject.is_some() && *how != How::Unavailable {
                    self.weather.note_trouble(now.time);
                }
            }
            What::Defective { consumer, .. } => {
                self.update(consumer.as_ref(), |it| (it.rejected, it.troubled) = (true, true));
            }
            What::Discard { consumer, .. } => {
                self.update(consumer.as_ref(), |it| it.discarded = true)
            }
            What::Replay { .. } => {
                let deliveries = self.subject.map(|index| &mut self.messages[index].deliveries);
                deliveries.into_iter().flatten().for_each(|it| it.last_own_failure = None);
            }
            What::Remaining { consumer, .. } => {
                self.update(consumer.as_ref(), |it| it.remaining = true)
            }
            What::Fault(fault) => self.weather.begin(fault, now.time),
            What::Recovered { number } => self.weather.end(*number, now.time),
            What::Healed => self.weather.heal(now.time),
            _ => {}
        }
        Ok(())
    }

    /// A breach that `message` suffered. `what` completes "message … ".
    pub fn breach(&self, message: &Message, what: impl std::fmt::Display) -> Breach {
        let text = format!("message {} {what}", self.describe(message));
        Breach { text, about: vec![message.id.clone()], time: self.now.time }
    }

    /// A breach that concerns no one message.
    pub fn general_breach(&self, text: String) -> Breach {
        Breach { text, about: Vec::new(), time: self.now.time }
    }

    pub fn describe(&self, message: &Message) -> String {
        let key = message.line.map(|line| &self.lines[line].key);
        let names: Vec<_> = key
            .into_iter()
            .chain(&message.label)
            .map(|name| name.escape_debug().to_string())
            .collect();
        match names.is_empty() {
            true => message.id.to_string(),
            false => format!("{} ({})", message.id, names.join(", ")),
        }
    }

    pub fn name_of(&self, message: &Message, destination: Destination) -> String {
        match destination.checked_sub(1) {
            Some(place) => self.topics[message.topic].consumers[place].escape_debug().to_string(),
            None => "the broker".into(),
        }
    }

    fn locate(&self, consumer: Option<&Name>) -> Option<(usize, Destination)> {
        let (index, message) = self.subject()?;
        let Some(consumer) = consumer else { return Some((index, BROKER)) };
        let place = self.topics[message.topic].consumers.iter().position(|one| one == consumer)?;
        Some((index, place + 1))
    }

    fn update(&mut self, consumer: Option<&Name>, change: impl FnOnce(&mut Delivery)) {
        if let Some((index, destination)) = self.locate(consumer) {
            change(&mut self.messages[index].deliveries[destination]);
        }
    }

    fn topic(&mut self, name: &Name) -> usize {
        *self.topics_by_name.entry(name.clone()).or_insert_with(|| {
            self.topics.push(Topic {
                name: name.clone(),
                consumers: Vec::new(),
                has_messages: false,
            });
            self.topics.len() - 1
        })
    }

    fn subscribe(&mut self, consumer: &Name, topic: &Name) -> Result<(), Malformed> {
        let index = self.topic(topic);
        let Topic { consumers, has_messages, .. } = &mut self.topics[index];
        if !consumers.contains(consumer) {
            if *has_messages {
                return Err(Malformed(format!(
                    "{consumer:?} subscribes after a message of {topic:?}"
                )));
            }
            consumers.push(consumer.clone());
        }
        Ok(())
    }

    fn enqueue(
        &mut self,
        tx: u64,
        id: &Id,
        topic: &Name,
        key: Option<&Name>,
        digest: Option<u64>,
        label: &Option<Name>,
    ) {
        let topic = self.topic(topic);
        self.topics[topic].has_messages = true;
        let line = key.map(|key| {
            *self.lines_by_key.entry((topic, key.clone())).or_insert_with(|| {
                self.lines.push(Line { key: key.clone(), committed: Vec::new() });
                self.lines.len() - 1
            })
        });
        self.by_id.insert(id.clone(), self.messages.len());
        self.transactions.entry(tx).or_default().enqueued.push(self.messages.len());
        self.messages.push(Message {
            id: id.clone(),
            label: label.clone(),
            topic,
            line,
            predecessors: line.map_or(0, |line| self.lines[line].committed.len()),
            digest,
            tx,
            fate: Fate::Open,
            offered: self.now.time,

            deliveries: vec![Delivery::default(); self.topics[topic].consumers.len() + 1].into(),
        });
    }

    fn commit(&mut self, tx: u64) {
        let Transaction { enqueued, handled, earliest } =
            self.transactions.remove(&tx).unwrap_or_default();
        for index in enqueued {
            let message = &mut self.messages[index];
            if message.fate == Fate::Open {
                message.offered = self.now.time;
            }
            message.fate = Fate::Committed(self.now);
            if let Some(line) = message.line {
                self.lines[line].committed.push(index);
            }
        }
        for (index, destination) in handled {
            self.messages[index].deliveries[destination].deliver(earliest, self.now);
        }
    }
}

impl Delivery {
    fn deliver(&mut self, earliest: Point, latest: Point) {
        let (before, by) = self.first.unwrap_or((earliest, latest));
        self.first = Some((before.min(earliest), by));
        (self.latest, self.count) = (latest.time, self.count.saturating_add(1));
    }

    fn fail(&mut self, how: How, time: Time) {
        if matches!(how, How::Refused | How::Rejected | How::TimedOut) {
            self.own_failures = self.own_failures.saturating_add(1);
            self.last_own_failure = Some(time);
        }
        self.rejected |= how == How::Rejected;
        self.crashed |= how == How::Crashed;
        self.troubled |= how != How::Unavailable;
    }
}
