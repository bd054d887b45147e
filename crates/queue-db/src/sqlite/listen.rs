//! Notices commits by other connections, which SQLite shows through `data_version` without reading the file.

use std::convert::Infallible;
use std::time::Duration;

use tidemill_queue_core::Topic;

use super::error::Step;
use super::store::Store;

/// One commit is often followed by more, so looks come quickly after one and then slow down.
const QUICKEST_LOOK: Duration = Duration::from_millis(2);
const SLOWEST_LOOK: Duration = Duration::from_millis(40);
const REOPEN_AFTER: Duration = Duration::from_secs(1);

impl Store {
    pub(super) async fn watch(&self) {
        let _only_watcher = self.watching.lock().await;
        loop {
            let Err(failure) = self.ring_on_commits().await;
            tracing::debug!(error = %self.file.explain(failure), "cannot watch the database for changes");
            tokio::time::sleep(REOPEN_AFTER).await;
        }
    }

    async fn ring_on_commits(&self) -> Step<Infallible> {
        let mut connection = self.file.open_reader().await?;
        let mut read = async |query: &'static str| {
            sqlx::query_scalar::<_, i64>(query).fetch_one(&mut connection).await.map(Some)
        };
        let (mut version, mut cancellations, mut pause) = (None, None, SLOWEST_LOOK);
        loop {
            let seen = read("PRAGMA data_version").await?;
            if std::mem::replace(&mut version, seen) == seen {
                pause = (pause + pause / 4).min(SLOWEST_LOOK);
            } else {
                pause = QUICKEST_LOOK;
                self.wakeups.ring(Topic::Work);
                self.wakeups.ring(Topic::Schedules);
                // This bell makes holders renew, which is itself a commit. Rung for each commit, it would never stop.
                let seen = read("SELECT cancellations FROM tidemill_counters").await?;
                if std::mem::replace(&mut cancellations, seen) != seen {
                    self.wakeups.ring(Topic::Leases);
                }
            }
            tokio::time::sleep(pause).await;
        }
    }
}
