//! The operator's statements.

use stormbox::async_trait;
use stormbox::store::{Archived, Counts, DeadLetter, DeadLetters, Selection, StoreError, Verdict};
use uuid::Uuid;

use super::DatabaseClient;
use super::tables::{Parked, State};

fn is_selected(parked: &Parked, selection: &Selection) -> bool {
    parked.state == State::Dead
        && match selection {
            Selection::All => true,
            Selection::Ids(ids) => ids.contains(&parked.row.message.id),
        }
}

#[async_trait]
impl DeadLetters for DatabaseClient {
    async fn counts(&self) -> Result<Counts, StoreError> {
        self.alone(|database| {
            let scheduled = database.tables.scheduled.len() as u64;
            let mut counts = Counts { parked: scheduled, scheduled, ..Counts::default() };
            for lane in database.tables.topics.values().flatten() {
                let dead =
                    lane.parked.values().filter(|parked| parked.state == State::Dead).count();
                counts.pending += lane.outbox.len() as u64;
                counts.parked += (lane.parked.len() - dead) as u64;
                counts.dead += dead as u64;
            }
            Ok(counts)
        })
        .await
    }

    async fn list(
        &self,
        selection: &Selection,
        after: i64,
        at_most: usize,
    ) -> Result<Vec<DeadLetter>, StoreError> {
        let selection = selection.clone();
        self.alone(move |database| {
            let mut letters = Vec::new();
            for (topic, lanes) in &database.tables.topics {
                let parked = lanes.iter().flat_map(|lane| lane.parked.values());
                let dead =
                    parked.filter(|it| it.row.sequence > after && is_selected(it, &selection));
                letters.extend(dead.map(|Parked { row, reason, .. }| DeadLetter {
                    topic: topic.clone(),
                    sequence: row.sequence,
                    message: row.message.clone(),
                    tries: row.tries,
                    reason: reason.clone(),
                }));
            }
            letters.sort_by_key(|letter| letter.sequence);
            letters.truncate(at_most);
            Ok(letters)
        })
        .await
    }

    async fn archived(&self, id: Uuid) -> Result<Vec<Archived>, StoreError> {
        self.alone(move |database| {
            let copies = database.tables.archive.range((id, i64::MIN, None)..(id, i64::MAX, None));
            Ok(copies.map(|(_, (copy, _))| copy.clone()).collect())
        })
        .await
    }

    async fn decide(&self, selection: &Selection, verdict: Verdict) -> Result<u64, StoreError> {
        let selection = selection.clone();
        self.alone(move |database| {
            let now = database.now();
            database.tables.flush();
            let parked = database
                .tables
                .topics
                .values_mut()
                .flatten()
                .flat_map(|lane| lane.parked.values_mut());
            let selected = parked.filter(|parked| is_selected(parked, &selection));
            Ok(selected.map(|parked| parked.decide(verdict, now)).count() as u64)
        })
        .await
    }
}
