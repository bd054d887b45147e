//! What the engine's calls say about the database, and how long to wait after one fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tidemill_queue_core::{Error, Result};

use crate::telemetry;

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
const REMIND_EVERY: Duration = Duration::from_secs(30);

/// The wait after `failures` in a row, from 1.
pub(super) fn backoff(failures: u32) -> Duration {
    FIRST_RETRY.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(LONGEST_RETRY)
}

/// Gives up on a call that hangs, as on a connection whose other end has vanished.
pub(super) async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
        let cause = std::io::Error::new(std::io::ErrorKind::TimedOut, format!("no answer within {limit:?}"));
        Err(Error::Unavailable(Arc::new(cause)))
    })
}

pub(super) struct Health {
    heartbeat: Duration,
    failing: bool,
    /// Until then, other holders may still be catching up on their renewals.
    recovering_until: Option<Instant>,
    warned_at: Option<Instant>,
    owes_all_clear: bool,
}

impl Health {
    pub(super) fn new(heartbeat: Duration) -> Self {
        Self { heartbeat, failing: false, recovering_until: None, warned_at: None, owes_all_clear: false }
    }

    pub(super) fn may_take_lapsed(&self, now: Instant) -> bool {
        !self.failing && self.recovering_until.is_none_or(|until| until <= now)
    }

    pub(super) fn succeeded(&mut self, sent: Instant, now: Instant) {
        if self.failing || now - sent > self.heartbeat {
            self.recovering_until = Some(now + self.heartbeat * 2);
        }
        self.failing = false;
        if std::mem::take(&mut self.owes_all_clear) {
            tracing::info!("the database answers again");
        }
    }

    pub(super) fn failed(&mut self, action: &str, error: &Error, now: Instant) {
        self.failing = true;
        self.log(action, error, now);
    }

    /// For a failure that says nothing of whether other holders can renew.
    pub(super) fn log(&mut self, action: &str, error: &Error, now: Instant) {
        telemetry::count_database_error();
        if self.warned_at.is_none_or(|at| now - at >= REMIND_EVERY) {
            (self.warned_at, self.owes_all_clear) = (Some(now), true);
            tracing::warn!(%error, "could not {action}; the worker keeps trying");
        } else {
            tracing::debug!(%error, "could not {action}");
        }
    }
}
