//! The statements behind [`testing`](crate::testing).

use std::collections::BTreeSet;
use std::time::Duration;

use super::decode::{AFTER_MESSAGE, with_unqueued_columns};
use super::dialect::Purpose;
use super::statement::sql;
use super::{Dialect, Result, SqlStore, parts};
use crate::Envelope;
use crate::store::{Row, Table};

impl<DB: Dialect> SqlStore<DB> {
    /// The messages that `connection` sees and others do not.
    pub(crate) async fn uncommitted(
        &self,
        connection: &mut DB::Connection,
    ) -> Result<Vec<Envelope>> {
        let (mut messages, mut listed) = (Vec::new(), BTreeSet::new());
        for (table, place, consumer) in
            [("{outbox}", "r.sequence", "r.consumer"), ("{scheduled}", "r.due_at", "''")]
        {
            let all = || {
                let all =
                    sql("SELECT {columns}, {consumer}, r.topic FROM {table} r ORDER BY 2, r.id");
                let all = all.piece("table", table).piece("consumer", consumer);
                with_unqueued_columns(all, place, "NULL")
            };
            let mut committed = BTreeSet::new();
            for record in self.query(Purpose::Inspect, all()).await? {
                committed.insert((record.int::<i64>(1)?, record.id(2)?));
            }
            for record in self.fetch_on(connection, &all()).await? {
                let topic = record.topic(AFTER_MESSAGE)?;
                let Row { sequence, mut message, .. } = record.row(&topic, Table::Outbox)?;
                if !committed.contains(&(sequence, message.id)) && listed.insert(message.id) {
                    if let Some(query) = parts::query_for_rest::<DB>(&topic, sequence, &message) {
                        parts::join(&mut message, self.fetch_on(connection, &query).await?)?;
                    }
                    messages.push(message);
                }
            }
        }
        Ok(messages)
    }

    pub(crate) async fn bring_forward(&self, time: Duration) -> Result<()> {
        let mut session = self.session(Purpose::Write).await?;
        session
            .execute(sql("UPDATE {scheduled} SET due_at = due_at - :time").bind("time", time))
            .await?;
        session.commit().await
    }
}
