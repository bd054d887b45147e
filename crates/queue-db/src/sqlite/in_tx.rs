//! Publishing and completing on a connection of the caller's.

use std::time::Duration;

use async_trait::async_trait;
use sqlx::{Connection, Sqlite, SqliteConnection};
use tidemill_queue_core::adapter::{NewMessage, Settlement, Transaction};
use tidemill_queue_core::{Published, Result, Topic, Verdict};

use super::error::{Failure, Step};
use super::store::Store;
use super::{leases, publish};

pub(crate) struct CallersTransaction<'a> {
    pub(super) store: &'a Store,
    pub(super) connection: &'a mut SqliteConnection,
}

impl CallersTransaction<'_> {
    /// Runs `work`, given the time, under a savepoint: if it fails or is dropped, it leaves nothing behind.
    pub(crate) async fn atomically<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut SqliteConnection, i64) -> Step<T>,
    ) -> Result<T> {
        let file = &self.store.file;
        let steps = async {
            let mut savepoint: sqlx::Transaction<'_, Sqlite> = self.connection.begin().await?;
            // SQLite waits for the write lock only in a transaction that has not read yet, so write first.
            let take_lock = "UPDATE tidemill_counters SET last_id = last_id WHERE FALSE";
            sqlx::query(take_lock).execute(&mut *savepoint).await?;
            file.format.ensure(&mut savepoint).await?;
            let value = work(&mut savepoint, file.now()).await?;
            savepoint.commit().await.map_err(Failure::Commit)?;
            Ok(value)
        };
        steps.await.map_err(|failure: Failure| file.explain(failure))
    }
}

#[async_trait]
impl Transaction for CallersTransaction<'_> {
    async fn publish(&mut self, messages: &[NewMessage], window: Duration) -> Result<Vec<Published>> {
        self.atomically(async |connection, now| publish::publish(connection, now, messages, window).await)
            .await
    }

    async fn settle(&mut self, settlement: &Settlement) -> Result<Verdict> {
        let settlements = std::slice::from_ref(settlement);
        let settled =
            self.atomically(async |connection, now| leases::settle(connection, now, settlements).await);
        let mut settled = settled.await?;
        if settled.freed_work {
            // Early, but the claim that it prompts waits for this transaction's lock.
            self.store.wakeups.ring(Topic::Work);
        }
        Ok(settled.verdicts.pop().filter(|_| settled.ended > 0).unwrap_or(Verdict::Lost))
    }
}
