//! The end of a handler's transaction.

use async_trait::async_trait;

use super::leases::{Lock, lock};
use super::session::Session;
use super::statement::{Statement, sql};
use super::{Dialect, Result, settle};
use crate::store::{
    Change, Completion, Lease, RowId, StoreError, StoreErrorKind, Table, Topic, Transaction,
};

#[async_trait]
impl<DB: Dialect> Transaction<DB::Connection> for Session<DB> {
    fn connection(&mut self) -> &mut DB::Connection {
        &mut self.link.connection
    }

    async fn commit_if_leased(
        self: Box<Self>,
        topic: &Topic,
        lease: Lease,
        deliveries: &[Change],
    ) -> Result<Completion> {
        if let &[Change::Delivered(row @ RowId { table: Table::Outbox, .. })] = deliveries
            && let Some(script) = DB::complete(topic, lease, row)
        {
            return complete_at_once(*self, script).await;
        }
        let mut session = take_back(*self).await?;
        // Deleting a parked row may make the next one due, which must not race with its parking.
        let has_parked = deliveries.iter().any(|change| change.row().table == Table::Parked);
        let mode = if has_parked { Lock::Exclusive } else { Lock::Shared };
        let is_leased = !lock(&mut session, topic, &[lease], mode).await?.is_empty();
        let all = deliveries.len() as u64;
        if is_leased && settle::apply(&mut session, topic, lease.lane, deliveries).await? == all {
            session.commit().await.map(|()| Completion::Committed)
        } else {
            session.rollback().await.map(|()| Completion::Lost)
        }
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        take_back(*self).await?.commit().await
    }

    async fn rollback(self: Box<Self>) -> Result<()> {
        match Session::rollback(*self).await {
            // SQLite objects if the transaction has already ended.
            Err(error) if error.kind() == StoreErrorKind::Refused => Ok(()),
            result => result,
        }
    }
}

async fn complete_at_once<DB: Dialect>(
    mut session: Session<DB>,
    script: Statement<'_>,
) -> Result<Completion> {
    match DB::run(&mut session.link.connection, session.store.text(script)).await {
        Ok(()) => {
            session.hand_back();
            Ok(Completion::Committed)
        }
        Err(error) if DB::is_lost(&error) => session.rollback().await.map(|()| Completion::Lost),
        Err(error) => Err(give_up(session, error.into()).await),
    }
}

/// Proves that the transaction is the one that was begun. COMMIT would not: PostgreSQL answers it
/// without an error after a failed statement, and MySQL after a deadlock.
async fn take_back<DB: Dialect>(mut session: Session<DB>) -> Result<Session<DB>> {
    let idle_seconds = session.store.idle_max().as_secs().to_string();
    match session.run(sql("{end_handler}").piece("idle_seconds", idle_seconds)).await {
        Ok(()) => Ok(session),
        Err(error) => Err(give_up(session, error).await),
    }
}

async fn give_up<DB: Dialect>(session: Session<DB>, error: StoreError) -> StoreError {
    if error.kind() != StoreErrorKind::Refused {
        return error;
    }
    // Closing the connection undoes whatever this leaves.
    let _ = session.rollback().await;
    let reason = format!("the handler's transaction had failed or ended: {error}");
    StoreError::new(StoreErrorKind::Refused, reason)
}
