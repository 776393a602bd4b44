//! Deleting the rows that the broker has confirmed.

use super::reading::Batch;
use super::{Event, Finished, Worker};
use crate::relay::lanes::Turn;
use crate::store::{Confirmed, Fence};

impl Worker {
    /// A backlog's batch has a delete of its own. Small ones wait for any in flight, and go as one.
    /// Returns what was read ahead for the lanes that need not wait for theirs.
    pub(super) fn start_removals(&mut self) -> Vec<(Turn, Batch)> {
        let (mut small, mut next) = (Vec::new(), Vec::new());
        for mut finished in std::mem::take(&mut self.unremoved) {
            let Finished { turn, outcome, is_early, ahead, .. } = &mut finished;
            // A lane's deletes keep their order, so that a crash repeats the end of what was sent.
            if self.lanes.leaving(*turn).is_some() {
                self.unremoved.push(finished);
            } else if turn.backlogged {
                *is_early =
                    !outcome.lease_lost && self.lanes.finish_early(*turn, &outcome.confirmed);
                next.extend(ahead.take().filter(|_| *is_early).map(|batch| (*turn, batch)));
                self.start_removal(vec![finished]);
            } else {
                small.push(finished);
            }
        }
        if self.is_removing_small {
            self.unremoved.append(&mut small);
        } else if !small.is_empty() {
            self.is_removing_small = true;
            self.start_removal(small);
        }
        next
    }

    fn start_removal(&mut self, mut rounds: Vec<Finished>) {
        let (shared, topic, _) = self.handles();
        self.steps.push(Box::pin(async move {
            let environment = &shared.environment;
            let take = |finished: &mut Finished| Confirmed {
                lease: finished.turn.tenure.lease,
                rows: std::mem::take(&mut finished.outcome.confirmed),
            };
            let confirmed: Vec<_> = rounds.iter_mut().map(take).collect();
            // Giving up would publish them all again.
            let remove = || environment.store.remove_if_leased(&topic, &confirmed);
            let fences = environment.store_call_forever("delete sent messages", remove).await;
            for (finished, fence) in rounds.iter_mut().zip(fences) {
                finished.outcome.lease_lost |= fence == Fence::Lost;
            }
            Event::Removed(rounds)
        }));
    }
}
