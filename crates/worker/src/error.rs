//! Errors of the worker itself, and what a handler returns when it does not succeed.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Why a worker could not be set up, started or stopped cleanly.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum WorkerError {
    /// A setting was refused, or the database cannot be used as it is.
    #[error(transparent)]
    Queue(#[from] tidemill_queue_core::Error),
    /// The queue has a handler on this worker already.
    #[error("the queue {0:?} already has a handler on this worker")]
    DuplicateHandler(String),
    /// There is no Tokio runtime to run handlers on, or it was shut down under the worker.
    #[error("a worker needs a running Tokio runtime for its handlers")]
    NoRuntime,
    /// The worker's own thread could not be started.
    #[error("could not start the worker's thread: {0}")]
    Thread(Arc<std::io::Error>),
    /// The worker's own thread panicked, as in an adapter. Its messages return when their leases lapse.
    #[error("the worker's thread panicked")]
    Crashed,
    /// The worker stopped while the database was away.
    #[error(
        "the worker stopped without reaching the database: {outcomes} outcomes were not stored, \
         and whatever it held is delivered again when the leases lapse"
    )]
    Unstored {
        /// Outcomes and hand-backs that were given up. A claim that was never answered adds none.
        outcomes: usize,
    },
}

/// What a handler returns. A value other than `()` or `null` is stored as the message's result.
pub type JobResult<T = ()> = Result<T, JobError>;

/// Why a handler did not succeed. Any error converts into one that is retried, so `?` means "try again later".
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobError {
    kind: JobErrorKind,
    message: String,
}

/// The sorts of [`JobError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobErrorKind {
    /// An ordinary failure. It is retried while attempts remain.
    Retry,
    /// Retrying cannot help.
    Permanent,
    /// The payload was refused, and never reached the handler. It is not retried.
    InvalidPayload,
    /// The handler panicked. It is retried while attempts remain.
    Panic,
    /// The attempt ran out of time. It is retried while attempts remain.
    Timeout,
    /// The handler gave way to its signal.
    Interrupted,
    /// The handler puts the message off for this long.
    Snooze(Duration),
}

impl JobError {
    pub(crate) fn new(kind: JobErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// A failure that is retried while attempts remain.
    pub fn retry(message: impl fmt::Display) -> Self {
        Self::new(JobErrorKind::Retry, message)
    }

    /// A failure that ends the message as `failed` at once.
    pub fn permanent(message: impl fmt::Display) -> Self {
        Self::new(JobErrorKind::Permanent, message)
    }

    /// A failure that counts as a timeout, for a handler that enforces a limit of its own.
    pub fn timed_out(message: impl fmt::Display) -> Self {
        Self::new(JobErrorKind::Timeout, message)
    }

    /// Puts the message off for `delay` without using an attempt.
    pub fn snooze(delay: Duration) -> Self {
        Self::new(JobErrorKind::Snooze(delay), format_args!("snoozed for {delay:?}"))
    }

    /// The answer to a [`Signal`](crate::Signal). Without one, it is an ordinary failure.
    pub fn interrupted() -> Self {
        Self::new(JobErrorKind::Interrupted, "the handler was interrupted")
    }

    pub(crate) fn from_panic(panic: &(dyn std::any::Any + Send)) -> Self {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Self::new(JobErrorKind::Panic, format_args!("panicked: {}", text.unwrap_or("no message")))
    }

    /// What sort of error this is.
    pub fn kind(&self) -> JobErrorKind {
        self.kind
    }
}

impl fmt::Display for JobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for JobError {
    fn from(error: E) -> Self {
        let error = error.into();
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            // Many errors quote their cause themselves.
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self { kind: JobErrorKind::Retry, message }
    }
}
