//! Creates the tables, and checks that this version may use the ones it finds.

use std::sync::atomic::{AtomicBool, Ordering};

use sqlx::{AssertSqlSafe, SqliteConnection};

use super::error::Step;
use crate::migration::{self, MigrationStatus};

/// The statements of each migration, from version 1. Each ends by recording itself.
const MIGRATIONS: [&str; migration::FORMAT as usize] = [concat!(
    include_str!("schema.sql"),
    include_str!("schedules.sql"),
    "\nINSERT INTO tidemill_migrations VALUES (1, 1);\n"
)];

/// Remembers that the format has been found usable.
#[derive(Default)]
pub(super) struct FormatCheck(AtomicBool);

impl FormatCheck {
    pub(super) async fn ensure(&self, connection: &mut SqliteConnection) -> Step<()> {
        if !self.0.load(Ordering::Relaxed) {
            migration::check(&history(connection).await?)?;
            self.0.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}

pub(super) async fn status(connection: &mut SqliteConnection) -> Step<MigrationStatus> {
    Ok(migration::status(&history(connection).await?)?)
}

/// Looks again under the write lock, since another process may have migrated meanwhile.
pub(super) async fn apply_pending(connection: &mut SqliteConnection) -> Step<()> {
    let pending = status(connection).await?.pending;
    for (_, statements) in (1..).zip(MIGRATIONS).filter(|(version, _)| pending.contains(version)) {
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut *connection).await?;
    }
    Ok(())
}

pub(super) fn script() -> String {
    format!("PRAGMA journal_mode = WAL;\nBEGIN IMMEDIATE;\n\n{}\nCOMMIT;\n", MIGRATIONS.join("\n"))
}

async fn history(connection: &mut SqliteConnection) -> Step<Vec<(i64, i64)>> {
    let exists = "SELECT count(*) FROM sqlite_schema WHERE name = 'tidemill_migrations'";
    if !sqlx::query_scalar::<_, bool>(exists).fetch_one(&mut *connection).await? {
        return Ok(Vec::new());
    }
    Ok(sqlx::query_as("SELECT version, oldest_format FROM tidemill_migrations").fetch_all(connection).await?)
}
