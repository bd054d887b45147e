//! What operators change: messages, and the settings of queues.

use std::collections::BTreeMap;

use sqlx::SqliteConnection;
use tidemill_queue_core::adapter::Action;
use tidemill_queue_core::{Limits, MessageId, QueueSettings, Status};

use super::ending::{Facts, delete, follow_through, ids, mark_cancelled};
use super::error::Step;
use super::ledger::Ledger;
use super::publish::reserve_ids;
use super::sql::{FetchJson, IDS, LISTED, list, micros, statement};

/// Applies `action` to those of `ids` whose status allows it, and returns them in id order.
pub(crate) async fn apply(
    connection: &mut SqliteConnection,
    now: i64,
    action: Action,
    ids: &[MessageId],
) -> Step<Vec<MessageId>> {
    let mut messages = Facts::of(connection, ids.iter().map(|id| id.raw())).await?;
    messages.retain(|message| match action {
        Action::Replay | Action::DeleteDead => message.status.is_dead(),
        Action::Cancel => message.status.is_live(),
        Action::DeletePending => message.status == Status::Pending,
    });
    match action {
        _ if messages.is_empty() => {}
        Action::Replay => replay(connection, now, &messages).await?,
        Action::Cancel => cancel(connection, now, &messages).await?,
        Action::DeletePending | Action::DeleteDead => delete(connection, now, &messages).await?,
    }
    Ok(messages.iter().map(|message| MessageId::from_raw(message.id)).collect())
}

async fn replay(connection: &mut SqliteConnection, now: i64, messages: &[Facts]) -> Step<()> {
    let first_place = reserve_ids(connection, messages.len()).await?;
    let replay = statement!(
        "UPDATE tidemill_messages AS m SET status = 'pending', due_at = ?2, place = ?3 + listed.key, attempts = 0,
                                           lapses = 0, expires_at = NULL, completed_at = NULL, last_error = NULL
         FROM json_each(?1) AS listed WHERE m.id = listed.value"
    );
    replay.bind(ids(messages)?).bind(now).bind(first_place).execute(&mut *connection).await?;
    let moves = messages.iter().map(|message| (message, Some(Status::Pending)));
    follow_through(connection, now, moves, Ledger::default()).await
}

async fn cancel(connection: &mut SqliteConnection, now: i64, messages: &[Facts]) -> Step<()> {
    let held = statement!("SELECT json_group_array(m.id) FROM {LISTED} WHERE locked_until > ?2");
    let held: Vec<i64> = held.bind(ids(messages)?).bind(now).fetch_json(connection).await?;
    if messages.iter().any(|message| message.status == Status::Running) {
        statement!(
            "UPDATE tidemill_messages SET cancel_requested = TRUE WHERE id IN {IDS};
             UPDATE tidemill_counters SET cancellations = cancellations + 1"
        )
        .bind(list(&held)?)
        .execute(&mut *connection)
        .await?;
    }
    let ending: Vec<_> = messages.iter().filter(|message| held.binary_search(&message.id).is_err()).collect();
    mark_cancelled(connection, now, ids(ending.iter().copied())?).await?;
    let moves: Vec<_> = ending.into_iter().map(|message| (message, Some(Status::Cancelled))).collect();
    follow_through(connection, now, moves, Ledger::default()).await
}

pub(super) async fn settings(connection: &mut SqliteConnection) -> Step<BTreeMap<String, QueueSettings>> {
    let all =
        statement!("SELECT json_group_array(json_array(queue, paused, json(limits))) FROM tidemill_settings");
    let all: Vec<(String, u8, Limits)> = all.fetch_json(connection).await?;
    Ok(all
        .into_iter()
        .map(|(queue, paused, limits)| (queue, QueueSettings { paused: paused != 0, limits }))
        .collect())
}

pub(super) async fn configure(
    connection: &mut SqliteConnection,
    now: i64,
    queue: &str,
    paused: Option<bool>,
    limits: Option<Limits>,
) -> Step<()> {
    let stored = statement!(
        "SELECT json_group_array(json_array(paused, json(limits))) FROM tidemill_settings WHERE queue = ?1"
    );
    let mut stored: Vec<(u8, Limits)> = stored.bind(queue).fetch_json(connection).await?;
    let old = stored.pop().map(|(paused, limits)| QueueSettings { paused: paused != 0, limits });
    let old = old.unwrap_or_default();
    let new = QueueSettings { paused: paused.unwrap_or(old.paused), limits: limits.unwrap_or(old.limits) };
    statement!("INSERT OR REPLACE INTO tidemill_settings VALUES (?1, ?2, ?3)")
        .bind(queue)
        .bind(new.paused)
        .bind(serde_json::to_string(&new.limits)?)
        .execute(&mut *connection)
        .await?;

    let (old, new) = (old.limits, new.limits);
    for (of_groups, old, new) in [(false, old.rate, new.rate), (true, old.group_rate, new.group_rate)] {
        if let Some((old, new)) = old.zip(new).filter(|(old, new)| old.per != new.per) {
            let resize_window = statement!(
                "UPDATE tidemill_starts INDEXED BY tidemill_starts_by_group SET counts_until = counts_until + ?4
                 WHERE queue = ?1 AND (group_key <> '') = ?2 AND counts_until > ?3"
            );
            let change = micros(new.per) - micros(old.per);
            resize_window
                .bind(queue)
                .bind(of_groups)
                .bind(now)
                .bind(change)
                .execute(&mut *connection)
                .await?;
        }
    }
    if (old.group_concurrency, old.group_rate) != (new.group_concurrency, new.group_rate) {
        let wake_groups = statement!(
            "WITH RECURSIVE groups(name) AS (
                 SELECT ''
                 UNION ALL SELECT (SELECT min(group_key) FROM tidemill_messages INDEXED BY tidemill_group_line
                                   WHERE queue = ?1 AND group_key > name AND status = 'pending' AND waiting_on = 0)
                           FROM groups WHERE name IS NOT NULL)
             INSERT INTO tidemill_turns (queue, group_key, at) SELECT ?1, name, ?2 FROM groups WHERE name <> ''
             ON CONFLICT (queue, group_key) DO UPDATE SET at = min(at, excluded.at)"
        );
        wake_groups.bind(queue).bind(now).execute(connection).await?;
    }
    Ok(())
}
