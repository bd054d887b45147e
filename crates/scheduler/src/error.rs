//! Why an operation on jobs failed.

use tidemill_queue_core::{MessageId, Status};
use tidemill_worker::WorkerError;

use crate::JobId;

/// The result of an operation on jobs.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on jobs failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No job or stored schedule has this name.
    #[error("no job is named {0:?}")]
    NotFound(String),
    /// Several scopes have a job of this name.
    #[error("{name:?} names more than one job; use one of {}", list(.candidates))]
    Ambiguous {
        /// The name that was given.
        name: String,
        /// The jobs that have it.
        candidates: Vec<JobId>,
    },
    /// The job was cancelled or removed from its stack, so no node would run it.
    #[error("job {0} was cancelled or removed; define it again first")]
    Cancelled(JobId),
    /// The stored definition is damaged, or was written by a newer version.
    #[error("the stored definition of {job} cannot be read: {reason}")]
    Unreadable {
        /// The job.
        job: JobId,
        /// What is wrong with it.
        reason: String,
    },
    /// Other transactions held or changed the job for a whole minute. Try again.
    #[error("job {0} is locked by another transaction")]
    Locked(JobId),
    /// An awaited run is not stored, or no longer.
    #[error(
        "there is no run {0}; cancelling a job or purging its queue withdraws the runs that have not begun"
    )]
    Withdrawn(MessageId),
    /// An awaited run ended before any attempt began.
    #[error("run {id} ended as {status} before an attempt began")]
    NeverRan {
        /// Its message.
        id: MessageId,
        /// How the message ended.
        status: Status,
    },
    /// The queue refused an argument, or its storage failed.
    #[error(transparent)]
    Queue(#[from] tidemill_queue_core::Error),
    /// The node's worker could not start, or could not store everything when it stopped.
    #[error(transparent)]
    Worker(WorkerError),
}

impl From<WorkerError> for Error {
    fn from(error: WorkerError) -> Self {
        match error {
            WorkerError::Queue(error) => Self::Queue(error),
            other => Self::Worker(other),
        }
    }
}

impl Error {
    pub(crate) fn invalid(what: &'static str, reason: impl ToString) -> Self {
        tidemill_queue_core::Error::invalid(what, reason).into()
    }

    /// A stable name for the kind of error, for scripts and HTTP clients.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NotFound(_) => "JOB_NOT_FOUND",
            Self::Ambiguous { .. } => "AMBIGUOUS_JOB",
            Self::Cancelled(_) | Self::Unreadable { .. } | Self::NeverRan { .. } => "INVALID_STATE",
            Self::Withdrawn(id) => tidemill_queue_core::Error::NotFound(*id).code(),
            Self::Locked(_) => "DATABASE_BUSY",
            Self::Queue(error) => error.code(),
            Self::Worker(_) => "WORKER_ERROR",
        }
    }

    /// Whether the same call may succeed later with nobody stepping in.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Locked(_) => true,
            Self::Queue(error) => error.is_transient(),
            _ => false,
        }
    }
}

fn list(jobs: &[JobId]) -> String {
    jobs.iter().map(|job| format!("{}/{}", job.scope, job.name)).collect::<Vec<_>>().join(", ")
}
