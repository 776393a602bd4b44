//! Counts and dead letters.

use std::collections::BTreeSet;

use async_trait::async_trait;
use uuid::Uuid;

use super::decode::{AFTER_PARKED, verdict_name, with_columns};
use super::dialect::Purpose;
use super::statement::{LIST_MAX, Statement, Value, sql};
use super::{Dialect, Result, SqlStore, archive, parts};
use crate::store::{Archived, Counts, DeadLetter, DeadLetters, Row, Selection, Table, Verdict};

#[async_trait]
impl<DB: Dialect> DeadLetters for SqlStore<DB> {
    async fn counts(&self) -> Result<Counts> {
        let count = sql("SELECT (SELECT count(*) FROM {outbox}), count(*),
            count(CASE WHEN {is_dead} THEN 1 END), (SELECT count(*) FROM {scheduled}) FROM {parked} r");
        let records = self.query(Purpose::Inspect, count).await?;
        let Some(record) = records.first() else { return Ok(Counts::default()) };
        let (pending, all_parked, dead) = (record.int(0)?, record.int::<u64>(1)?, record.int(2)?);
        let scheduled = record.int(3)?;
        Ok(Counts { pending, parked: all_parked - dead + scheduled, dead, scheduled })
    }

    async fn list(
        &self,
        selection: &Selection,
        after: i64,
        at_most: usize,
    ) -> Result<Vec<DeadLetter>> {
        let template = "SELECT {columns}, r.reason, r.consumer, r.topic FROM {parked} r
            WHERE {is_selected} AND r.sequence > :after ORDER BY r.sequence LIMIT :rows";
        let mut letters = Vec::new();
        for list in selecting(template, selection) {
            let list = with_columns(list, Table::Parked).bind("after", after).bind("rows", at_most);
            for record in self.query(Purpose::Inspect, list).await? {
                let reason = record.text(AFTER_PARKED)?.unwrap_or_default();
                let topic = record.topic(AFTER_PARKED + 1)?;
                let Row { sequence, message, tries, .. } = record.row(&topic, Table::Parked)?;
                letters.push(DeadLetter { topic, sequence, message, tries, reason });
            }
            letters.sort_by_key(|letter| letter.sequence);
            letters.truncate(at_most);
        }
        for DeadLetter { topic, sequence, message, .. } in &mut letters {
            parts::complete(self, topic, *sequence, message).await?;
        }
        Ok(letters)
    }

    async fn decide(&self, selection: &Selection, verdict: Verdict) -> Result<u64> {
        let template =
            "UPDATE {parked} AS r SET verdict = :verdict, due_at = {now} WHERE {is_selected}";
        let mut session = self.session(Purpose::Write).await?;
        let mut decided = 0;
        for update in selecting(template, selection) {
            decided += session.execute(update.bind("verdict", verdict_name(verdict))).await?;
        }
        session.commit().await?;
        Ok(decided)
    }

    async fn archived(&self, id: Uuid) -> Result<Vec<Archived>> {
        archive::find(self, id).await
    }
}

/// The statements that together cover the selection, each with its own `{is_selected}`.
fn selecting<'a>(template: &'static str, selection: &Selection) -> Vec<Statement<'a>> {
    match selection {
        Selection::All => vec![sql(template).piece("is_selected", "{is_dead}")],
        Selection::Ids(ids) => {
            let among = |ids: &[_]| {
                sql(template)
                    .piece("is_selected", "{is_dead} AND r.id IN (:ids)")
                    .bind("ids", Value::list(ids.iter().copied()))
            };
            let ids = Vec::from_iter(BTreeSet::from_iter(ids.iter().copied()));
            ids.chunks(LIST_MAX).map(among).collect()
        }
    }
}
