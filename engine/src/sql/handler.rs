//! The end of a handler's transaction.

use async_trait::async_trait;

use super::leases::{Lock, lock};
use super::session::Session;
use super::settle::Deletion;
use super::statement::sql;
use super::{Dialect, Result, settle};
use crate::store::{
    Change, Completion, Confirmed, Lease, RowId, StoreError, StoreErrorKind, Table, Topic,
    Transaction,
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
        row: RowId,
    ) -> Result<Completion> {
        let mut session = take_back(*self).await?;
        if delete(&mut session, topic, lease, row).await? == 1 {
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

/// Returns how many rows went: none if the lease is lost.
async fn delete<DB: Dialect>(
    session: &mut Session<DB>,
    topic: &Topic,
    lease: Lease,
    row: RowId,
) -> Result<u64> {
    if row.table == Table::Outbox {
        let confirmed = [Confirmed { lease, rows: vec![row] }];
        return Ok(settle::delete_if_leased(session, topic, &confirmed, Deletion::Counted)
            .await?
            .1);
    }
    // Deleting a parked row may make the next one due, which must not race with its parking.
    match lock(session, topic, &[lease], Lock::Exclusive).await?.is_empty() {
        true => Ok(0),
        false => settle::apply(session, topic, lease.lane, &[Change::Delivered(row)]).await,
    }
}

/// Proves that the transaction is the one that was begun. COMMIT would not: PostgreSQL answers it
/// without an error after a failed statement, and MySQL after a deadlock.
async fn take_back<DB: Dialect>(mut session: Session<DB>) -> Result<Session<DB>> {
    let idle_seconds = session.store.idle_max().as_secs().to_string();
    match session.run(sql("{end_handler}").piece("idle_seconds", idle_seconds)).await {
        Ok(()) => Ok(session),
        Err(error) if error.kind() == StoreErrorKind::Refused => {
            // Closing the connection undoes whatever this leaves.
            let _ = session.rollback().await;
            let reason = format!("the handler's transaction had failed or ended: {error}");
            Err(StoreError::new(StoreErrorKind::Refused, reason))
        }
        Err(error) => Err(error),
    }
}
