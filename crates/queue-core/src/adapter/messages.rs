//! What the hot path hands to an adapter, with every decision already made.

use std::borrow::Cow;
use std::time::Duration;

use chrono::{DateTime, Utc};

use crate::{Backoff, Json, Lease, Parent, Status};

/// When a new message falls due.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Due {
    /// This long after the storage's now.
    In(Duration),
    /// At this instant, which may be past.
    At(DateTime<Utc>),
}

/// A checked message with its defaults filled in. Fields mean what they do on a [`Record`](crate::Record).
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "documented on Record")]
pub struct NewMessage {
    pub queue: Cow<'static, str>,
    pub data: Json,
    pub priority: i32,
    pub max_attempts: u32,
    pub due: Due,
    /// Counted from the storage's now.
    pub expires_after: Option<Duration>,
    pub backoff: Option<Backoff>,
    /// Whole milliseconds.
    pub timeout: Option<Duration>,
    pub idempotency_key: Option<String>,
    /// Never set together with an idempotency key or parents.
    pub debounce_key: Option<String>,
    pub group: Option<String>,
    pub organization: Option<String>,
    pub metadata: Option<Json>,
    pub traceparent: Option<String>,
    /// [`Parent::InBatch`] always points at an earlier message. One parent may be named twice; it counts once.
    pub after: Vec<Parent>,
}

/// What to do with a leased message. Each change ends the lease.
#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    /// End it as `completed`, using an attempt.
    Complete {
        /// What the handler returned.
        result: Option<Json>,
    },
    /// Use an attempt, record a failure, and make it due after `delay`, or when it expires if that is sooner.
    Retry {
        /// The wait.
        delay: Duration,
        /// The failure.
        error: String,
    },
    /// Make it pending again without using an attempt.
    Release {
        /// A wait, cut short by expiry as for a retry. `None` keeps its due time, and so its place.
        delay: Option<Duration>,
        /// Recorded as an interruption, which leaves the last error as it is.
        note: Option<String>,
    },
    /// Record a failure and end it as a dead letter.
    Bury {
        /// [`Status::Dlq`] or [`Status::Failed`].
        status: Status,
        /// The failure.
        error: String,
        /// False if no handler saw this delivery.
        uses_attempt: bool,
    },
}

/// A change, and the lease that entitles a worker to it.
#[derive(Debug, Clone, PartialEq)]
pub struct Settlement {
    /// The lease.
    pub lease: Lease,
    /// The change.
    pub change: Change,
}
