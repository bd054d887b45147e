//! Which migrations a database has had, and whether this version of Tidemill may use it.

use serde::Serialize;
use tidemill_queue_core::{Error, Result};

/// The newest migration that this version knows.
pub(crate) const FORMAT: i64 = 1;

/// How far a database has been migrated.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct MigrationStatus {
    /// The versions that the database has had, oldest first. Some may be newer than this version knows.
    pub applied: Vec<i64>,
    /// The versions that `migrate` would apply, oldest first.
    pub pending: Vec<i64>,
}

/// Reads the rows of a migration table: each a version, and the oldest format that may still use it.
pub(crate) fn status(rows: &[(i64, i64)]) -> Result<MigrationStatus> {
    if let Some(needed) = rows.iter().map(|&(_, oldest)| oldest).max().filter(|&needed| needed > FORMAT) {
        return Err(Error::Schema(format!(
            "the database was migrated by a newer Tidemill: it needs format {needed} and this version knows \
             format {FORMAT}; upgrade Tidemill"
        )));
    }
    let mut applied: Vec<i64> = rows.iter().map(|&(version, _)| version).collect();
    applied.sort_unstable();
    let pending = (1..=FORMAT).filter(|version| !applied.contains(version)).collect();
    Ok(MigrationStatus { applied, pending })
}

/// Refuses a database that is too new or has migrations pending.
pub(crate) fn check(rows: &[(i64, i64)]) -> Result<()> {
    let MigrationStatus { applied, pending } = status(rows)?;
    if pending.is_empty() {
        return Ok(());
    }
    let problem =
        if applied.is_empty() { "has no Tidemill tables" } else { "has Tidemill migrations pending" };
    Err(Error::Schema(format!(
        "the database {problem}; run `tidemill migrate db` or call `migrate()` on the queue"
    )))
}
