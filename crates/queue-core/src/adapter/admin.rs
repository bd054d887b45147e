//! What an adapter implements apart from the hot path.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, Utc};

use crate::{ErrorGroup, Filter, Json, Limits, Links, MessageId, QueueSettings, QueueStats, Record, Result};

/// Something that an operator does to messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Dead letters become pending and due now, joining their lines in id order. Attempts, lapses, expiry and the
    /// last error are reset; incidents and progress stay.
    Replay,
    /// Live messages end as `cancelled`. One under a lease that has not lapsed is only marked, and ends when its
    /// holder settles it.
    Cancel,
    /// Pending messages are deleted.
    DeletePending,
    /// Dead letters are deleted.
    DeleteDead,
}

/// One step of a pass over completed and cancelled messages, in id order.
#[derive(Debug, Clone)]
pub struct Sweep {
    /// Where the previous step stopped.
    pub after: Option<MessageId>,
    /// How many messages to look at.
    pub limit: u32,
    /// Messages created more than this long ago are deleted, unless they have a live child.
    pub max_age: Duration,
    /// Ages that replace `max_age` for some organizations.
    pub by_organization: BTreeMap<String, Duration>,
}

impl Sweep {
    /// No message younger than this is deleted, so a pass can stop when it meets one.
    pub fn shortest_age(&self) -> Duration {
        self.by_organization.values().copied().fold(self.max_age, Duration::min)
    }
}

/// What a step of a sweep did.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Swept {
    /// How many messages it deleted.
    pub deleted: u64,
    /// Where to go on, unless the pass is over.
    pub next: Option<MessageId>,
}

/// Queries and changes for operators and for upkeep.
#[async_trait]
pub trait Admin {
    /// The storage's clock.
    async fn now(&self) -> Result<DateTime<Utc>>;

    /// Those of `ids` that exist, in id order.
    async fn get(&self, ids: &[MessageId]) -> Result<Vec<Record>>;

    /// The ids of the messages that match, highest first unless `oldest_first`.
    async fn find(&self, filter: &Filter, oldest_first: bool) -> Result<Vec<MessageId>>;

    /// The parents and children of `id` that still exist, in id order. A debounce follower is not a child.
    async fn links(&self, id: MessageId) -> Result<Links>;

    /// Counts for `queue`, or for every queue that has messages or totals, by name. Settings are left at their default.
    async fn count(&self, queue: Option<&str>) -> Result<Vec<QueueStats>>;

    /// Dead letters grouped by queue and last error, the largest group first, then the newest.
    async fn error_groups(&self, queue: Option<&str>, limit: u32) -> Result<Vec<ErrorGroup>>;

    /// Applies `action` to those of `ids` whose status allows it, and returns them in id order.
    /// Statuses are judged before any cancellation is passed on. Deleting a message frees its idempotency key.
    async fn apply(&self, action: Action, ids: &[MessageId]) -> Result<Vec<MessageId>>;

    /// Changes the given parts of the settings of `queues`, in one transaction. Every claim that returns later obeys them.
    async fn configure(&self, queues: &[&str], paused: Option<bool>, limits: Option<Limits>) -> Result<()>;

    /// The settings of every queue that has been configured.
    async fn settings(&self) -> Result<BTreeMap<String, QueueSettings>>;

    /// Moves up to `limit` pending messages whose expiry is not after now to `dlq`, recording
    /// [`Incident::EXPIRED`](crate::Incident::EXPIRED) and using no attempt. Returns how many.
    /// One that waits on another message is left until it is released, so a dead letter never waits on anything.
    async fn expire(&self, limit: u32) -> Result<u32>;

    /// Deletes old completed and cancelled messages, with their keys and links.
    async fn sweep(&self, sweep: &Sweep) -> Result<Swept>;

    /// Housekeeping that changes nothing a caller can see. Workers call it every few seconds.
    async fn tidy(&self) -> Result<()> {
        Ok(())
    }
}

/// Small JSON notes that nodes leave for each other: live workers, retention floors, installed packages.
#[async_trait]
pub trait Registry {
    /// Stores or replaces a note. With a `lifetime` it disappears after that long.
    async fn put_note(&self, kind: &str, key: &str, value: &Json, lifetime: Option<Duration>) -> Result<()>;

    /// Removes a note, and says whether there was one.
    async fn remove_note(&self, kind: &str, key: &str) -> Result<bool>;

    /// The notes of one kind, by key.
    async fn notes(&self, kind: &str) -> Result<BTreeMap<String, Json>>;
}
