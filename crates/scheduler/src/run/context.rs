//! What a job's handler is given.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use tidemill_queue_core::{Json, MessageId, Queue};
use tidemill_worker::Context;
use tokio_util::sync::CancellationToken;

use crate::definition::RunRequest;
use crate::{JobId, Trigger};

const LOG_TAIL_BYTES: usize = 16 << 10;

/// One attempt at a job. Clones share their log.
#[derive(Clone)]
pub struct RunContext(Arc<Shared>);

struct Shared {
    job: JobId,
    request: RunRequest,
    delivery: Context<()>,
    cancellation: CancellationToken,
    notes: Mutex<Notes>,
}

/// What the handler has said about its attempt.
#[derive(Default)]
pub(super) struct Notes {
    pub(super) log: String,
    pub(super) detail: Option<Json>,
    pub(super) degraded: Option<String>,
}

impl RunContext {
    pub(super) fn new(job: JobId, request: RunRequest, delivery: Context<()>) -> Self {
        let (cancellation, notes) = Default::default();
        Self(Arc::new(Shared { job, request, delivery, cancellation, notes }))
    }

    /// The job's scope and name.
    pub fn job(&self) -> &JobId {
        &self.0.job
    }

    /// The instant that the run is for, however late it is and on every retry.
    pub fn scheduled_for(&self) -> DateTime<Utc> {
        self.0.request.scheduled_for
    }

    /// What started the run.
    pub fn trigger(&self) -> Trigger {
        self.0.request.trigger
    }

    /// The data given to a trigger or replay.
    pub fn data(&self) -> Option<&Json> {
        self.0.request.data.as_ref()
    }

    /// Which attempt this is, from 1.
    pub fn attempt(&self) -> u32 {
        self.0.delivery.attempt()
    }

    /// The organization that the job declares.
    pub fn organization(&self) -> Option<&str> {
        self.0.delivery.delivery().organization.as_deref()
    }

    /// The run's message, which its attempts share.
    pub fn message_id(&self) -> MessageId {
        self.0.delivery.id()
    }

    /// The name of the job's own queue.
    pub fn queue_name(&self) -> &str {
        self.0.delivery.queue_name()
    }

    /// The queue handle, for publishing further work.
    pub fn queue(&self) -> &Queue {
        self.0.delivery.queue()
    }

    /// Fires at the timeout, at shutdown, when the run is cancelled and when its lease is lost.
    pub fn cancellation(&self) -> &CancellationToken {
        &self.0.cancellation
    }

    /// Adds a line to the attempt's log. The last 16 KiB are stored when the attempt ends.
    pub fn log(&self, line: &str) {
        let log = &mut self.0.notes.lock().log;
        log.push_str(&tail(line).replace('\0', "\u{fffd}"));
        log.push('\n');
        // Cutting only now and then keeps a chatty handler from copying the tail for every line.
        if log.len() > 2 * LOG_TAIL_BYTES {
            *log = tail(log).to_owned();
        }
    }

    /// Stores `detail` with the attempt, such as the rows that an import refused. It has a payload's size limit.
    pub fn set_detail(&self, detail: impl Into<Json>) {
        let detail = detail.into();
        match self.queue().options().check_size("detail", &detail) {
            Ok(()) => self.0.notes.lock().detail = Some(detail),
            Err(error) => self.log(&format!("not stored: {error}")),
        }
    }

    /// Makes the attempt `degraded`, for this reason, if the handler goes on to return `Ok`. It is not retried.
    pub fn degrade(&self, reason: impl Into<String>) {
        self.0.notes.lock().degraded = Some(reason.into());
    }

    pub(super) fn notes(&self) -> Notes {
        let notes = self.0.notes.lock();
        Notes {
            log: tail(&notes.log).to_owned(),
            detail: notes.detail.clone(),
            degraded: notes.degraded.clone(),
        }
    }
}

fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(LOG_TAIL_BYTES))..]
}
