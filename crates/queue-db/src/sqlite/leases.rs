//! What the holder of a lease can do: renew it, save progress, and settle its message.

use std::time::Duration;

use sqlx::SqliteConnection;
use tidemill_queue_core::adapter::{Change, Settlement};
use tidemill_queue_core::{IncidentKind, Json, Lease, LeaseState, Status, Verdict};

use super::ending::{Facts, follow_through, mark_cancelled};
use super::error::Step;
use super::incidents;
use super::ledger::Ledger;
use super::sql::{IDS, list, micros, statement, write_rows};

/// The message that `lease` was last granted on, whether or not the lease has ended since.
fn leased(facts: &[Facts], lease: Lease) -> Option<&Facts> {
    let message = &facts[facts.binary_search_by_key(&lease.id.raw(), |message| message.id).ok()?];
    (message.token == Some(lease.token)).then_some(message)
}

pub(super) async fn renew(
    connection: &mut SqliteConnection,
    now: i64,
    leases: &[Lease],
    duration: Duration,
) -> Step<Vec<LeaseState>> {
    let facts = Facts::of(connection, leases.iter().map(|lease| lease.id.raw())).await?;
    let held = |&lease: &Lease| leased(&facts, lease).filter(|message| message.status == Status::Running);
    statement!("UPDATE tidemill_messages SET locked_until = ?2 WHERE id IN {IDS}")
        .bind(list(leases.iter().filter_map(held).map(|message| message.id))?)
        .bind(now + micros(duration))
        .execute(connection)
        .await?;
    let state = |lease| match held(lease) {
        Some(message) if message.cancel_requested() => LeaseState::Cancelled,
        Some(_) => LeaseState::Held,
        None => LeaseState::Lost,
    };
    Ok(leases.iter().map(state).collect())
}

pub(super) async fn save_progress(
    connection: &mut SqliteConnection,
    lease: Lease,
    progress: &Json,
) -> Step<bool> {
    let save = statement!(
        "UPDATE tidemill_messages SET progress = ?3, lapses = iif(progress IS ?3, lapses, 0)
         WHERE id = ?1 AND token = ?2 AND status = 'running'"
    );
    let saved =
        save.bind(lease.id.raw()).bind(lease.token).bind(progress.as_str()).execute(connection).await?;
    Ok(saved.rows_affected() > 0)
}

/// The answer to a batch of settlements.
pub(super) struct Settled {
    pub(super) verdicts: Vec<Verdict>,
    /// How many leases it ended; the rest were repeats or lost.
    pub(super) ended: usize,
    /// Whether a message was put back, or one ended that may have held another up.
    pub(super) freed_work: bool,
}

pub(super) async fn settle(
    connection: &mut SqliteConnection,
    now: i64,
    settlements: &[Settlement],
) -> Step<Settled> {
    let facts = Facts::of(connection, settlements.iter().map(|it| it.lease.id.raw())).await?;
    let mut verdicts = Vec::with_capacity(settlements.len());
    let (mut moves, mut ledger) = (Vec::with_capacity(settlements.len()), Ledger::default());
    let (mut plainly_completed, mut cancelled, mut updates, mut noted) = (vec![], vec![], vec![], vec![]);
    for Settlement { lease, change } in settlements {
        let Some(message) = leased(&facts, *lease) else {
            verdicts.push(Verdict::Lost);
            continue;
        };
        verdicts.push(if message.cancel_requested() { Verdict::Cancelled } else { Verdict::Stored });
        if message.status != Status::Running {
            continue;
        }
        if message.cancel_requested() {
            cancelled.push(message.id);
            moves.push((message, Some(Status::Cancelled)));
            continue;
        }
        let update = Update::new(message.id, change);
        moves.push((message, Some(update.status)));
        if let Some(error) = update.error {
            ledger.failed(&message.queue);
            noted.push((message.id, IncidentKind::Failure, error));
        } else if let Change::Release { note: Some(note), .. } = change {
            noted.push((message.id, IncidentKind::Interruption, note.as_str()));
        }
        match change {
            Change::Complete { result: None } => plainly_completed.push(message.id),
            _ => updates.push(update),
        }
    }

    incidents::record(connection, now, &noted).await?;
    complete(connection, now, &plainly_completed).await?;
    apply(connection, now, &updates).await?;
    if !cancelled.is_empty() {
        mark_cancelled(connection, now, list(cancelled)?).await?;
    }
    let ended = moves.len();
    let freed_work =
        moves.iter().any(|(message, to)| *to == Some(Status::Pending) || message.may_hold_others())
            || frees_a_slot(connection, &moves).await?;
    follow_through(connection, now, moves, ledger).await?;
    Ok(Settled { verdicts, ended, freed_work })
}

async fn frees_a_slot(connection: &mut SqliteConnection, moves: &[(&Facts, Option<Status>)]) -> Step<bool> {
    let mut queues: Vec<_> = moves.iter().map(|(message, _)| &message.queue).collect();
    queues.dedup();
    let limited = statement!(
        "SELECT 1 FROM tidemill_settings WHERE queue IN {IDS} AND limits ->> 'concurrency' IS NOT NULL"
    );
    Ok(limited.bind(list(queues)?).fetch_optional(connection).await?.is_some())
}

/// A [`Change`] as columns.
struct Update<'a> {
    id: i64,
    status: Status,
    uses_attempt: bool,
    delay: Option<Duration>,
    error: Option<&'a str>,
    result: Option<&'a str>,
}

impl<'a> Update<'a> {
    fn new(id: i64, change: &'a Change) -> Self {
        let base =
            Self { id, status: Status::Pending, uses_attempt: true, delay: None, error: None, result: None };
        match change {
            Change::Complete { result } => {
                Self { status: Status::Completed, result: result.as_ref().map(Json::as_str), ..base }
            }
            Change::Retry { delay, error } => Self { delay: Some(*delay), error: Some(error), ..base },
            Change::Release { delay, .. } => Self { uses_attempt: false, delay: *delay, ..base },
            Change::Bury { status, error, uses_attempt } => {
                Self { status: *status, uses_attempt: *uses_attempt, error: Some(error), ..base }
            }
        }
    }
}

/// The commonest change needs nothing but ids.
async fn complete(connection: &mut SqliteConnection, now: i64, ids: &[i64]) -> Step<()> {
    if !ids.is_empty() {
        let complete = statement!(
            "UPDATE OR FAIL tidemill_messages
             SET status = 'completed', completed_at = ?2, attempts = attempts + 1, locked_by = NULL, locked_until = NULL
             WHERE id IN {IDS}"
        );
        complete.bind(list(ids)?).bind(now).execute(connection).await?;
    }
    Ok(())
}

async fn apply(connection: &mut SqliteConnection, now: i64, updates: &[Update<'_>]) -> Step<()> {
    write_rows(
        connection,
        "WITH new(id, status, completed_at, attempts, due_at, error, result) AS (",
        ") UPDATE tidemill_messages AS old SET
             status = new.status, completed_at = new.completed_at, attempts = old.attempts + new.attempts,
             due_at = coalesce(min(new.due_at, old.expires_at), new.due_at, old.due_at),
             last_error = coalesce(new.error, old.last_error), result = new.result,
             locked_by = NULL, locked_until = NULL
         FROM new WHERE old.id = new.id",
        updates,
        |values, update| {
            values.push_bind(update.id).push_bind(update.status.as_str());
            values.push_bind((!update.status.is_live()).then_some(now)).push_bind(update.uses_attempt);
            values.push_bind(update.delay.map(|delay| now + micros(delay)));
            values.push_bind(update.error).push_bind(update.result);
        },
    )
    .await
}
