//! Notices commits by other connections, which SQLite shows through `data_version` without reading the file.

use std::convert::Infallible;
use std::time::Duration;

use tidemill_queue_core::Topic;

use super::error::Step;
use super::sql::FetchJson;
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
        let (mut version, mut counters, mut pause) = (None, [None; 2], SLOWEST_LOOK);
        loop {
            let seen: i64 = sqlx::query_scalar("PRAGMA data_version").fetch_one(&mut connection).await?;
            if version.replace(seen) == Some(seen) {
                pause = (pause + pause / 4).min(SLOWEST_LOOK);
            } else {
                pause = QUICKEST_LOOK;
                self.wakeups.ring(Topic::Work);
                // The other bells go by counters. A renewal is itself a commit, so ringing for each would never stop.
                let read = "SELECT json_array(cancellations, count) FROM tidemill_counters, tidemill_schedule_changes";
                let seen: [Option<i64>; 2] = sqlx::query(read).fetch_json(&mut connection).await?;
                for (position, topic) in [Topic::Leases, Topic::Schedules].into_iter().enumerate() {
                    if seen[position] != counters[position] {
                        self.wakeups.ring(topic);
                    }
                }
                counters = seen;
            }
            tokio::time::sleep(pause).await;
        }
    }
}
