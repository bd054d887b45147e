//! Expiry, retention and housekeeping, each in steps that hold the write lock briefly.

use sqlx::SqliteConnection;
use tidemill_queue_core::adapter::Sweep;
use tidemill_queue_core::{Incident, IncidentKind, MessageId, Status};

use super::ending::{Facts, delete, follow_through, ids};
use super::error::Step;
use super::incidents;
use super::ledger::Ledger;
use super::sql::{FetchJson, IDS, LISTED, list, micros, statement};

const TIDY_STEP: u64 = 2000;

pub(super) async fn expire(connection: &mut SqliteConnection, now: i64, limit: u32) -> Step<u32> {
    let expired = statement!(
        "SELECT json_group_array(id) FROM (SELECT id FROM tidemill_messages INDEXED BY tidemill_expiring
                                           WHERE expires_at <= ?1 AND status = 'pending' AND waiting_on = 0
                                           LIMIT ?2 + 0)"
    );
    let expired: Vec<i64> = expired.bind(now).bind(limit).fetch_json(connection).await?;
    if expired.is_empty() {
        return Ok(0);
    }
    let messages = Facts::of(connection, expired).await?;
    let failures: Vec<_> =
        messages.iter().map(|it| (it.id, IncidentKind::Failure, Incident::EXPIRED)).collect();
    incidents::record(connection, now, &failures).await?;
    statement!(
        "UPDATE tidemill_messages SET status = 'dlq', completed_at = ?2, last_error = ?3 WHERE id IN {IDS}"
    )
    .bind(ids(&messages)?)
    .bind(now)
    .bind(Incident::EXPIRED)
    .execute(&mut *connection)
    .await?;
    let mut ledger = Ledger::default();
    messages.iter().for_each(|message| ledger.failed(&message.queue));
    follow_through(connection, now, messages.iter().map(|message| (message, Some(Status::Dlq))), ledger)
        .await?;
    Ok(messages.len() as u32)
}

/// The messages in this step that are old enough to go, and where the next step starts. It needs no lock.
pub(super) async fn find_old(
    connection: &mut SqliteConnection,
    now: i64,
    sweep: &Sweep,
) -> Step<(Vec<i64>, Option<MessageId>)> {
    // Young messages count whatever their status, so that the pass stops at them rather than read a whole backlog.
    let young_from = now - micros(sweep.shortest_age());
    let seen = statement!(
        "SELECT json_group_array(json_array(id, created_at, organization)) FROM (
             SELECT id, created_at, organization FROM tidemill_messages NOT INDEXED
             WHERE id > ?1 AND (status IN ('completed', 'cancelled') OR created_at >= ?2) ORDER BY id LIMIT ?3 + 0)"
    );
    let seen = seen.bind(sweep.after.map_or(0, MessageId::raw)).bind(young_from).bind(sweep.limit);
    let seen: Vec<(i64, i64, Option<String>)> = seen.fetch_json(connection).await?;

    let last = seen.last().filter(|last| seen.len() == sweep.limit as usize && last.1 < young_from);
    let old = seen.iter().filter(|(_, created_at, organization)| {
        let age = organization.as_ref().and_then(|name| sweep.by_organization.get(name));
        *created_at < now - micros(*age.unwrap_or(&sweep.max_age))
    });
    Ok((old.map(|&(id, ..)| id).collect(), last.map(|&(id, ..)| MessageId::from_raw(id))))
}

/// Deletes those of `old` that have no live child, and says how many.
pub(super) async fn delete_old(connection: &mut SqliteConnection, now: i64, old: &[i64]) -> Step<u64> {
    let unneeded = statement!(
        "SELECT json_group_array(m.id) FROM {LISTED}
         WHERE NOT EXISTS (SELECT 1 FROM tidemill_links CROSS JOIN tidemill_messages AS c ON c.id = child
                           WHERE parent = m.id AND c.completed_at IS NULL)"
    );
    let unneeded: Vec<i64> = unneeded.bind(list(old)?).fetch_json(connection).await?;
    let messages = Facts::of(connection, unneeded).await?;
    delete(connection, now, &messages).await?;
    Ok(messages.len() as u64)
}

/// Forgets expired notes and claims that no rate counts any more. Says whether more may be left.
pub(super) async fn tidy(connection: &mut SqliteConnection, now: i64) -> Step<bool> {
    forget_statistics(connection).await?;
    statement!("DELETE FROM tidemill_notes WHERE expires_at <= ?1")
        .bind(now)
        .execute(&mut *connection)
        .await?;
    let forget = statement!(
        "DELETE FROM tidemill_starts WHERE id IN (
             SELECT id FROM tidemill_starts INDEXED BY tidemill_starts_by_time
             WHERE counts_until <= ?1 LIMIT {TIDY_STEP})"
    );
    Ok(forget.bind(now).execute(connection).await?.rows_affected() == TIDY_STEP)
}

/// Removes what the application's `ANALYZE` recorded about Tidemill's tables.
///
/// Told that a table is nearly empty, as a queue often is, SQLite reads all of it for `UPDATE … WHERE id IN …` however
/// far it has grown since, and no hint can force a lookup by id.
async fn forget_statistics(connection: &mut SqliteConnection) -> Step<()> {
    let mut forgotten = 0;
    for (table, forget) in [
        ("sqlite_stat1", "DELETE FROM sqlite_stat1 WHERE tbl GLOB 'tidemill_*'"),
        ("sqlite_stat4", "DELETE FROM sqlite_stat4 WHERE tbl GLOB 'tidemill_*'"),
    ] {
        let exists = statement!("SELECT 1 FROM sqlite_schema WHERE name = ?1").bind(table);
        if exists.fetch_optional(&mut *connection).await?.is_some() {
            forgotten += sqlx::query(forget).execute(&mut *connection).await?.rows_affected();
        }
    }
    if forgotten > 0 {
        // Connections read statistics with the schema. A change makes the others read it again, and the pragma this one.
        let replan = "CREATE VIEW tidemill_replan AS SELECT 1; DROP VIEW tidemill_replan;
                      PRAGMA writable_schema = RESET";
        sqlx::raw_sql(replan).execute(connection).await?;
    }
    Ok(())
}
