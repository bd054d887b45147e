//! Sorts the driver's errors by what the caller should do about them.

use std::sync::Arc;

use sqlx::postgres::PgDatabaseError;
use tidemill_queue_core::{Error, MessageId, Status};

/// Whether a statement that was cut off may have changed something.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
}

/// The server's own message, without the driver's preamble.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Explained(String);

pub(super) fn sql_state(error: &sqlx::Error) -> Option<&str> {
    server_error(error).map(PgDatabaseError::code)
}

fn server_error(error: &sqlx::Error) -> Option<&PgDatabaseError> {
    error.as_database_error()?.try_downcast_ref()
}

pub(super) fn timed_out() -> sqlx::Error {
    std::io::Error::new(std::io::ErrorKind::TimedOut, "the server did not answer in time").into()
}

pub(super) fn is_connection_failure(error: &sqlx::Error) -> bool {
    match sql_state(error) {
        // Connection exceptions, shutdowns and terminated sessions, too many connections.
        Some(code) => code.starts_with("08") || code.starts_with("57P") || matches!(code, "53300" | "25P03"),
        None => matches!(error, sqlx::Error::Io(_) | sqlx::Error::Protocol(_) | sqlx::Error::PoolTimedOut),
    }
}

pub(super) fn classify(error: sqlx::Error, access: Access) -> Error {
    if is_connection_failure(&error) {
        let cause = Arc::new(error);
        return if access == Access::Write {
            Error::OutcomeUnknown(cause)
        } else {
            Error::Unavailable(cause)
        };
    }
    let Some(server) = server_error(&error) else { return Error::Database(Arc::new(error)) };
    let parent = server.detail().and_then(|detail| detail.parse::<MessageId>().ok());
    match (server.code(), parent) {
        ("TM404", Some(id)) => Error::NotFound(id),
        ("TM409", Some(id)) => Error::InvalidState { id, status: Status::Cancelled, action: "run after" },
        // Lock and statement timeouts, deadlocks and serialisation failures.
        ("55P03" | "57014" | "40P01" | "40001", _) => Error::Busy(Arc::new(error)),
        ("42501", _) => Error::Database(Arc::new(Explained(format!(
            "{}; the owner can give a role what running needs with `tidemill migrate db --grant ROLE`",
            server.message()
        )))),
        _ => Error::Database(Arc::new(error)),
    }
}

/// An error while connecting, with the address but never the password.
pub(super) fn cannot_connect(error: &sqlx::Error, host: &str, port: u16) -> Error {
    let reason = server_error(error).map_or_else(|| error.to_string(), |server| server.message().to_owned());
    let cause = Arc::new(Explained(format!("cannot connect to PostgreSQL at {host}:{port}: {reason}")));
    if is_connection_failure(error) { Error::Unavailable(cause) } else { Error::Database(cause) }
}

/// A row that is not what our own SQL returns.
pub(super) fn unreadable(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Database(Arc::new(error))
}
