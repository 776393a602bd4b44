//! Reading batches, and starting a round for each lane in them.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{OptionFuture, join};

use super::{Event, Finished, Worker};
use crate::Failure;
use crate::relay::lanes::Turn;
use crate::relay::memory::{self, Reservation};
use crate::relay::round::Round;
use crate::store::{Limit, Row, RowId, StoreError, Table};

/// The memory for a backlog's next batch. Which lane gets it is decided once it is there.
pub(super) enum Room {
    NotAsked,
    Asked,
    Given(Reservation),
}

/// What one read returned.
pub(super) struct Batch {
    limit: Limit,
    rows: Vec<Row>,
    memory: Reservation,
}

impl Worker {
    pub(super) fn start_reads(
        &mut self,
        turns: Vec<Turn>,
        ahead: Vec<(Turn, Batch)>,
        wanted: impl Fn(u8) -> bool + Copy,
    ) {
        // Lanes with little to send share one read. The others get a full batch each.
        let (alone, together): (Vec<_>, Vec<_>) =
            turns.into_iter().partition(|turn| turn.table == Table::Parked);
        let batch_rows = self.shared.environment.settings.batch_rows;
        for turns in together.chunks(batch_rows).chain(alone.chunks(1)) {
            self.start_read(turns.to_vec(), None);
        }
        for (last, batch) in ahead {
            if let Some(turn) = self.lanes.next_after(last, wanted) {
                self.start_rounds(vec![turn], batch);
            }
        }
        match std::mem::replace(&mut self.room, Room::NotAsked) {
            Room::Asked => return self.room = Room::Asked,
            Room::NotAsked => {}
            Room::Given(memory) => {
                if let Some(turn) = self.lanes.next_backlog(wanted) {
                    self.start_read(vec![turn], Some(memory));
                }
            }
        }
        if self.lanes.has_backlog(wanted) {
            self.room = Room::Asked;
            let allowance = self.allowances[Table::Outbox as usize].clone();
            self.steps.push(allowance.reserve_batch().map(Event::Room).boxed());
        }
    }

    fn start_read(&mut self, turns: Vec<Turn>, memory: Option<Reservation>) {
        let Some(&first) = turns.first() else { return };
        let leaving = self.lanes.leaving(first).unwrap_or_default();
        let (read, topic) = (self.read(&turns, leaving, memory), self.topic.clone());
        self.steps.push(Box::pin(read.map(move |batch| match batch {
            Ok(batch) => Event::Read(turns, batch),
            Err(error) => {
                tracing::warn!(%topic, %error, "could not read messages");
                Event::ReadFailed(turns, Failure::unavailable(error))
            }
        })));
    }

    /// `turns` are on one table, and only the outbox's may be several.
    fn read(
        &self,
        turns: &[Turn],
        leaving: Arc<[RowId]>,
        memory: Option<Reservation>,
    ) -> impl Future<Output = Result<Batch, StoreError>> + use<> {
        let table = turns.first().map_or(Table::Outbox, |turn| turn.table);
        let lanes: Vec<_> = turns.iter().map(|turn| turn.tenure.lease.lane).collect();
        let (shared, topic, destination) = self.handles();
        let allowance = self.allowances[table as usize].clone();
        async move {
            let environment = &shared.environment;
            let whole = environment.batch_limit();
            let rows = (whole.rows / lanes.len().max(1)).min(destination.lane_rows_max());
            let limit = Limit { rows, ..whole };
            let mut memory = match memory {
                Some(memory) => memory,
                None => allowance.reserve_batch().await,
            };
            let read = match (table, &*lanes) {
                (Table::Parked, &[lane]) => environment.store.read_due(&topic, lane, limit),
                _ => environment.store.read_pending(&topic, &lanes, &leaving, limit),
            };
            let rows = environment.store_call(read).await?;
            memory.shrink_to(&rows, whole);
            Ok(Batch { limit, rows, memory })
        }
    }

    /// The read of what follows `rows`, if they are a lone backlog's and there is memory to spare.
    /// It stays valid only if all of them are confirmed: one that is parked would hold its key.
    fn read_ahead(
        &self,
        turn: Turn,
        rows: &[Row],
    ) -> Option<impl Future<Output = Option<Batch>> + use<>> {
        let only_deletes =
            self.topic.consumer.is_none() && self.environment.settings.archive_for.is_zero();
        if !turn.backlogged || turn.table == Table::Parked || !only_deletes {
            return None;
        }
        let mut leaving = self.lanes.leaving(turn).unwrap_or_default().to_vec();
        if !self.lanes.may_overlap(leaving.len() + rows.len()) {
            return None;
        }
        let memory =
            self.allowances[Table::Outbox as usize].clone().reserve_batch().now_or_never()?;
        leaving.extend(rows.iter().map(Row::id));
        leaving.sort_by_key(|row| row.sequence);
        Some(self.read(&[turn], leaving.into(), Some(memory)).map(Result::ok))
    }

    pub(super) fn start_rounds(&mut self, turns: Vec<Turn>, batch: Batch) {
        let Batch { limit, rows: mut rest, memory } = batch;
        let out_of_bytes = memory::size(&rest) >= limit.bytes;
        let memory = Arc::new(memory);
        for mut turn in turns {
            let is_own = |row: &Row| row.lane == turn.tenure.lease.lane;
            let rows = match rest.iter().all(is_own) {
                true => std::mem::take(&mut rest),
                false => rest.extract_if(.., |row| is_own(row)).collect(),
            };
            let Some(last) = rows.last() else {
                // If other lanes used up the bytes, this one must not lose to them again.
                self.lanes.finished(turn, out_of_bytes);
                continue;
            };
            self.lanes.reached(turn, last.sequence);
            turn.backlogged = out_of_bytes || rows.len() >= limit.rows;
            let (shared, topic, destination) = self.handles();
            let (ahead, _memory) =
                (OptionFuture::from(self.read_ahead(turn, &rows)), memory.clone());
            let environment = self.environment.clone();
            let round = async move {
                let count = rows.len();
                let round = Round::new(shared, environment, topic, turn).run(&*destination, rows);
                let (ahead, outcome) = join(ahead, round).await;
                let ahead = ahead.flatten().filter(|_| outcome.confirmed.len() == count);
                Event::Delivered(Finished { turn, outcome, is_early: false, ahead, _memory })
            };
            // Handlers are the application's code, which may want all its cores.
            self.steps.push(match self.topic.consumer {
                Some(_) => self.shared.environment.clock.start(round).boxed(),
                None => round.boxed(),
            });
        }
    }
}
