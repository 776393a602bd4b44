//! What a history has said so far about each message. It judges nothing.

use rustc_hash::FxHashMap;

use super::Breach;
use super::message::{BROKER, Delivery, Destination, Fate, Message, Point};
use super::weather::Weather;
use crate::Name;
use crate::history::{Event, How, Id, Limits, Parking, Rules, What};

/// An event that cannot follow those before it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(String);

pub(super) struct Topic {
    pub name: Name,
    pub consumers: Vec<Name>,
    pub rules: Rules,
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
    cancelled: Vec<usize>,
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

    /// Each message that is committed and not cancelled, with each of its destinations.
    pub fn owed(&self) -> impl Iterator<Item = (&Message, Destination, &Delivery)> {
        let committed = self.messages.iter().filter(|one| matches!(one.fate, Fate::Committed(_)));
        committed.filter(|message| !message.cancelled).flat_map(|message| {
            let all = message.deliveries.iter().enumerate();
            let routed = all.skip(self.rules(message).local.into());
            routed.map(move |(to, delivery)| (message, to, delivery))
        })
    }

    /// Those of the message's topic.
    pub fn rules(&self, message: &Message) -> &Rules {
        &self.topics[message.topic].rules
    }

    pub fn rules_of(&self, topic: &Name) -> Option<&Rules> {
        Some(&self.topics[*self.topics_by_name.get(topic)?].rules)
    }

    /// Whether `delivery` has failed often enough, or badly enough, to be dead.
    pub fn is_doomed(&self, message: &Message, delivery: &Delivery) -> bool {
        let attempts = self.rules(message).attempts.or(self.limits.attempts).unwrap_or(1);
        delivery.own_failures >= attempts || delivery.rejected || delivery.crashed
    }

    /// The messages that the open transaction `tx` has handled.
    pub fn handled_in(&self, tx: u64) -> &[(usize, Destination)] {
        self.transactions.get(&tx).map_or(&[], |transaction| &transaction.handled)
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
            What::Rules(rules) => return self.set_rules(rules),
            What::Traced { trace, .. } => self.amend(|it| it.trace = Some(trace.clone())),
            What::Scheduled { due, delay, .. } => {
                self.amend(|it| it.schedule = Some((*due, *delay)))
            }
            What::Cancel { tx, found: true, .. } => {
                self.transactions.entry(*tx).or_default().cancelled.extend(self.subject);
            }
            What::Archived { consumer, .. } => {
                self.update(consumer.as_ref(), |it| it.archived = true)
            }
            What::Parked { consumer, state: Parking::Dead, .. } => {
                self.update(consumer.as_ref(), |it| _ = it.died_at.get_or_insert(now.time));
            }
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
            What::Arrived { position, .. } => self.update(None, |delivery| {
                delivery.deliver(now, now);
                delivery.positions.extend(position);
            }),
            What::Failed { consumer, how, .. } => {
                self.update(consumer.as_ref(), |delivery| delivery.fail(*how, now.time));
                self.note_doom(consumer.as_ref());
                if self.subject.is_some() && *how != How::Unavailable {
                    self.weather.note_trouble(now.time);
                }
            }
            What::Defective { consumer, .. } => {
                self.update(consumer.as_ref(), |it| (it.rejected, it.troubled) = (true, true));
                self.note_doom(consumer.as_ref());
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

    fn amend(&mut self, change: impl FnOnce(&mut Message)) {
        if let Some(index) = self.subject {
            change(&mut self.messages[index]);
        }
    }

    fn note_doom(&mut self, consumer: Option<&Name>) {
        if self.delivery(consumer).is_some_and(|(message, it)| self.is_doomed(message, it)) {
            let position = self.now.position;
            self.update(consumer, |it| _ = it.doomed_at.get_or_insert(position));
        }
    }

    fn set_rules(&mut self, rules: &Rules) -> Result<(), Malformed> {
        let index = self.topic(&rules.topic);
        if self.topics[index].has_messages {
            return Err(Malformed(format!(
                "the rules of {:?} follow a message of it",
                rules.topic
            )));
        }
        self.topics[index].rules = rules.clone();
        rules.listeners.iter().try_for_each(|listener| self.subscribe(listener, &rules.topic))
    }

    fn topic(&mut self, name: &Name) -> usize {
        *self.topics_by_name.entry(name.clone()).or_insert_with(|| {
            self.topics.push(Topic {
                name: name.clone(),
                consumers: Vec::new(),
                rules: Rules::default(),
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
        let Topic { consumers, rules, .. } = &self.topics[topic];
        let are_direct = consumers.iter().map(|consumer| rules.listeners.contains(consumer));
        let delivery = |is_direct| Delivery { is_direct, ..Delivery::default() };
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
            trace: None,
            schedule: None,
            cancelled: false,
            deliveries: std::iter::once(true).chain(are_direct).map(delivery).collect(),
        });
    }

    fn commit(&mut self, tx: u64) {
        let Transaction { enqueued, handled, cancelled, earliest } =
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
        cancelled.into_iter().for_each(|index| self.messages[index].cancelled = true);
        for (index, destination) in handled {
            self.messages[index].deliveries[destination].deliver(earliest, self.now);
        }
    }
}
