//! When faults were at work, and so when they excuse nothing.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::Name;
use crate::history::{Disturbance, Time};

/// The times at which at least one of some faults lasted.
#[derive(Default)]
struct Storms {
    /// In order. While a fault lasts, the last one never ends.
    spans: Vec<Range<Time>>,
    active: u32,
}

impl Storms {
    fn begin(&mut self, time: Time) {
        if self.active == 0 {
            self.spans.push(time..Time::NEVER);
        }
        self.active += 1;
    }

    fn end(&mut self, time: Time) {
        self.active -= 1;
        if let Some(span) = self.spans.last_mut().filter(|_| self.active == 0) {
            span.end = time;
        }
    }
}

#[derive(Default)]
struct Scope {
    delaying: Storms,
    repeating: Storms,
}

#[derive(Default)]
pub(super) struct Weather {
    pub healed: Option<Time>,
    /// When a message or a topic first had a problem of its own.
    pub first_trouble: Option<Time>,
    /// Under `None` are the faults that concern every topic.
    scopes: FxHashMap<Option<Name>, Scope>,
    active: FxHashMap<u32, Disturbance>,
}

impl Weather {
    pub fn begin(&mut self, fault: &Disturbance, time: Time) {
        self.end(fault.number, time);
        self.storms_of(fault).for_each(|storms| storms.begin(time));
        self.active.insert(fault.number, fault.clone());
        if fault.topic.is_some() {
            self.note_trouble(time);
        }
        if fault.momentary {
            self.end(fault.number, time);
        }
    }

    pub fn end(&mut self, number: u32, time: Time) {
        if let Some(fault) = self.active.remove(&number) {
            self.storms_of(&fault).for_each(|storms| storms.end(time));
        }
    }

    pub fn heal(&mut self, time: Time) {
        self.healed = Some(time);
        for number in self.active.keys().copied().collect::<Vec<_>>() {
            self.end(number, time);
        }
    }

    pub fn note_trouble(&mut self, time: Time) {
        self.first_trouble.get_or_insert(time);
    }

    /// When the last fault ended that could have `topic`'s messages sent again.
    pub fn last_cause_of_repeats(&self, topic: &Name) -> Option<Time> {
        self.scopes_of(Some(topic.clone()))
            .filter_map(|scope| Some(scope.repeating.spans.last()?.end))
            .max()
    }

    /// When the last fault ended that could delay `topic`.
    pub fn last_cause_of_delay(&self, topic: &Name) -> Option<Time> {
        self.scopes_of(Some(topic.clone()))
            .filter_map(|scope| Some(scope.delaying.spans.last()?.end))
            .max()
    }

    /// `topic`, if it has had a fault of its own.
    pub fn narrowest_scope(&self, topic: &Name) -> Option<Name> {
        Some(topic.clone()).filter(|topic| self.scopes.contains_key(&Some(topic.clone())))
    }

    /// The stretches of at least `length` in which no fault could delay `topic`, in order.
    pub fn calms(&self, topic: Option<Name>, length: Time) -> Vec<Range<Time>> {
        let mut storms: Vec<_> =
            self.scopes_of(topic).flat_map(|scope| &scope.delaying.spans).collect();
        storms.sort_by_key(|storm| storm.start);
        let (mut calms, mut since) = (Vec::new(), Time(0));
        for storm in storms.into_iter().chain([&(Time::NEVER..Time::NEVER)]) {
            if storm.start.since(since) > length {
                calms.push(since..storm.start);
            }
            since = since.max(storm.end);
        }
        calms
    }

    fn scopes_of(&self, topic: Option<Name>) -> impl Iterator<Item = &Scope> {
        std::iter::once(None).chain(topic.map(Some)).filter_map(|name| self.scopes.get(&name))
    }

    fn storms_of(&mut self, fault: &Disturbance) -> impl Iterator<Item = &mut Storms> {
        let Scope { delaying, repeating } = self.scopes.entry(fault.topic.clone()).or_default();
        fault.delays.then_some(delaying).into_iter().chain(fault.repeats.then_some(repeating))
    }
}
