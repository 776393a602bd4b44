//! The statements for scheduled messages. A cancel and a promotion meet at the row's lock.

use std::time::Duration;

use stormbox::Timestamp;
use stormbox::store::{Due, Limit, Scheduled, StoreErrorKind, Topic};
use uuid::Uuid;

use super::locks::{Mode, Resource};
use super::{Database, Halt, Step, TransactionId, micros};

impl Database {
    pub(super) fn schedule(&mut self, id: TransactionId, scheduled: &Scheduled) -> Step<()> {
        let message = scheduled.message.id;
        self.lock(id, Resource::Scheduled(message), Mode::Exclusive)?;
        if self.is_scheduled(id, message)? {
            self.abort(id);
            return Err(Halt::Fail(StoreErrorKind::Refused, "the id is scheduled already"));
        }
        let due_at = match scheduled.due {
            Due::After(delay) => self.time_in(micros(delay)),
            Due::At(time) => time,
        };
        let row = (due_at, scheduled.clone());
        self.touch(id, Resource::Scheduled(message), true)?;
        self.write(id, move |tables| drop(tables.scheduled.insert(message, row)))
    }

    pub(super) fn cancel(&mut self, id: TransactionId, message: Uuid) -> Step<bool> {
        if !self.is_scheduled(id, message)? {
            return Ok(false);
        }
        self.lock(id, Resource::Scheduled(message), Mode::Exclusive)?;
        self.unschedule(id, message).map(|()| true)
    }

    pub(super) fn first_due_in(&self) -> Option<Duration> {
        let &Timestamp(first) = self.tables.scheduled.values().map(|(at, _)| at).min()?;
        Some(Duration::from_micros(first.saturating_sub(self.now().0).max(0).cast_unsigned()))
    }

    pub(super) fn promote(&mut self, id: TransactionId, limit: Limit) -> Step<usize> {
        let is_free = |it: &Scheduled| {
            let row = Resource::Scheduled(it.message.id);
            self.locks.check(Some(id), &row, Mode::Exclusive).is_ok()
        };
        let (now, rows) = (self.now(), self.tables.scheduled.values());
        let mut due: Vec<_> = rows.filter(|(at, it)| *at <= now && is_free(it)).collect();
        due.sort_by_key(|(at, _)| *at);
        let due = due.into_iter().take(limit.rows).map(|(_, it)| it.clone());
        let due = super::statements::up_to_bytes(due, |it| &it.message, limit.bytes);

        let mut copies = Vec::new();
        for Scheduled { message, to_broker, listeners, .. } in &due {
            self.lock(id, Resource::Scheduled(message.id), Mode::Exclusive)?;
            let consumers = listeners.iter().cloned().map(Some).chain(to_broker.then_some(None));
            let copy =
                |consumer| (Topic { consumer, name: message.topic.clone() }, message.clone());
            copies.extend(consumers.map(copy));
        }
        self.enqueue(id, &copies)?;
        due.iter().try_for_each(|it| self.unschedule(id, it.message.id))?;
        Ok(due.len())
    }

    fn is_scheduled(&mut self, id: TransactionId, message: Uuid) -> Step<bool> {
        let own = self.own_view(id, &Resource::Scheduled(message))?;
        Ok(own.unwrap_or(self.tables.scheduled.contains_key(&message)))
    }

    fn unschedule(&mut self, id: TransactionId, message: Uuid) -> Step<()> {
        self.touch(id, Resource::Scheduled(message), false)?;
        self.write(id, move |tables| drop(tables.scheduled.remove(&message)))
    }
}
