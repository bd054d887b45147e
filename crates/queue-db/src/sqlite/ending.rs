//! What follows when messages end or are deleted: counts change, groups move on, and dependants go free or down too.

use serde::Deserialize;
use sqlx::SqliteConnection;
use tidemill_queue_core::Status;

use super::error::Step;
use super::ledger::Ledger;
use super::sql::{FetchJson, IDS, LISTED, list, statement};

/// What has to be known about a message before it is changed.
#[derive(Deserialize)]
pub(super) struct Facts {
    pub(super) id: i64,
    pub(super) queue: String,
    pub(super) group: Option<String>,
    pub(super) status: Status,
    pub(super) token: Option<i64>,
    cancel_requested: u8,
    has_dependants: u8,
}

impl Facts {
    /// Those of `ids` that exist, once each, in id order.
    pub(super) async fn of(
        connection: &mut SqliteConnection,
        ids: impl IntoIterator<Item = i64>,
    ) -> Step<Vec<Self>> {
        let mut ids = Vec::from_iter(ids);
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        ids.sort_unstable();
        ids.dedup();
        let facts = statement!(
            "SELECT json_group_array(json_array(m.id, queue, group_key, status, token, cancel_requested,
                                                EXISTS (SELECT 1 FROM tidemill_links WHERE parent = m.id)))
             FROM {LISTED}"
        );
        facts.bind(list(ids)?).fetch_json(connection).await
    }

    /// Whether it was cancelled under the lease that `token` names.
    pub(super) fn cancel_requested(&self) -> bool {
        self.cancel_requested != 0
    }

    /// Whether another message may be waiting for this one.
    pub(super) fn may_hold_others(&self) -> bool {
        self.group.is_some() || self.has_dependants != 0
    }
}

pub(super) fn ids<'a>(messages: impl IntoIterator<Item = &'a Facts>) -> Step<String> {
    list(messages.into_iter().map(|message| message.id))
}

/// Does all that follows from messages having taken a new status, or none if they are being deleted.
pub(super) async fn follow_through<'a>(
    connection: &mut SqliteConnection,
    now: i64,
    moves: impl IntoIterator<Item = (&'a Facts, Option<Status>)>,
    ledger: Ledger<'a>,
) -> Step<()> {
    let (cancelled, released);
    let mut ledger = ledger;
    let (mut ended, mut completed, mut abandoned) = (Vec::new(), Vec::new(), Vec::new());
    for (message, status) in moves {
        note_move(&mut ledger, now, message, status);
        if message.has_dependants != 0 && status != Some(Status::Pending) {
            ended.push(message.id);
            match status {
                Some(Status::Completed) => completed.push(message.id),
                Some(Status::Cancelled) => abandoned.push(message.id),
                None if !matches!(message.status, Status::Completed | Status::Cancelled) => {
                    abandoned.push(message.id);
                }
                _ => {}
            }
        }
    }
    cancelled = cancel_descendants(connection, now, &abandoned).await?;
    cancelled.iter().for_each(|message| note_move(&mut ledger, now, message, Some(Status::Cancelled)));
    released = release_dependants(connection, &ended, &completed).await?;
    released.iter().for_each(|(queue, group)| ledger.offer_turn(queue, Some(group), now));
    ledger.write(connection).await
}

fn note_move<'a>(ledger: &mut Ledger<'a>, now: i64, message: &'a Facts, status: Option<Status>) {
    ledger.moved(&message.queue, Some(message.status), status);
    if message.status.is_live() || status == Some(Status::Pending) {
        ledger.offer_turn(&message.queue, message.group.as_deref(), now);
    }
}

/// Ends live messages as cancelled. What follows from that is left to the caller.
pub(super) async fn mark_cancelled(connection: &mut SqliteConnection, now: i64, ids: String) -> Step<()> {
    let cancel = statement!(
        "UPDATE tidemill_messages SET status = 'cancelled', completed_at = ?2, cancel_requested = status = 'running',
                                      locked_by = NULL, locked_until = NULL
         WHERE id IN {IDS}"
    );
    cancel.bind(ids).bind(now).execute(connection).await?;
    Ok(())
}

async fn cancel_descendants(connection: &mut SqliteConnection, now: i64, roots: &[i64]) -> Step<Vec<Facts>> {
    if roots.is_empty() {
        return Ok(Vec::new());
    }
    // A cancelled message has taken its own descendants with it already.
    let descendants = statement!(
        "WITH RECURSIVE family(id, is_pending) AS (
             SELECT value, FALSE FROM json_each(?1)
             UNION SELECT child, status = 'pending' FROM family
                   CROSS JOIN tidemill_links ON parent = family.id AND NOT is_follower
                   CROSS JOIN tidemill_messages AS m ON m.id = child AND status <> 'cancelled')
         SELECT json_group_array(id) FROM family WHERE is_pending"
    );
    let descendants: Vec<i64> = descendants.bind(list(roots)?).fetch_json(connection).await?;
    let descendants = Facts::of(connection, descendants).await?;
    mark_cancelled(connection, now, ids(&descendants)?).await?;
    Ok(descendants)
}

/// Returns the queue and group of each grouped message that now waits on nothing.
async fn release_dependants(
    connection: &mut SqliteConnection,
    ended: &[i64],
    completed: &[i64],
) -> Step<Vec<(String, String)>> {
    if ended.is_empty() {
        return Ok(Vec::new());
    }
    let ended = list(ended)?;
    let released: Vec<(String, Option<String>, bool)> = {
        let release = statement!(
            "UPDATE tidemill_messages SET waiting_on = waiting_on - freed.links
             FROM (SELECT child, count(*) AS links
                   FROM json_each(?1) AS ended CROSS JOIN tidemill_links AS link ON link.parent = ended.value
                   WHERE is_follower OR link.parent IN (SELECT value FROM json_each(?2)) GROUP BY child) AS freed
             WHERE id = freed.child
             RETURNING queue, group_key, waiting_on = 0"
        );
        let rows = release.bind(&ended).bind(list(completed)?).fetch_all(&mut *connection).await?;
        rows.iter().map(sqlx::FromRow::from_row).collect::<sqlx::Result<_>>()?
    };
    // A replayed message may end again, and must not release its follower twice.
    statement!("DELETE FROM tidemill_links WHERE parent IN {IDS} AND is_follower")
        .bind(ended)
        .execute(connection)
        .await?;
    Ok(released
        .into_iter()
        .filter_map(|(queue, group, is_free)| Some((queue, group.filter(|_| is_free)?)))
        .collect())
}

/// Deletes messages with their keys and links.
pub(super) async fn delete(connection: &mut SqliteConnection, now: i64, messages: &[Facts]) -> Step<()> {
    let ids = ids(messages)?;
    for deletion in [
        statement!(
            "DELETE FROM tidemill_keys WHERE (queue, key) IN (
                 SELECT k.queue, k.key FROM {LISTED}
                 CROSS JOIN tidemill_keys AS k ON k.queue = m.queue AND k.key = m.idempotency_key
                 WHERE k.message_id = m.id)"
        ),
        statement!("DELETE FROM tidemill_messages WHERE id IN {IDS}"),
        statement!("DELETE FROM tidemill_links INDEXED BY tidemill_links_by_child WHERE child IN {IDS}"),
    ] {
        deletion.bind(&ids).execute(&mut *connection).await?;
    }
    forget_details(connection, messages).await?;
    follow_through(connection, now, messages.iter().map(|message| (message, None)), Ledger::default())
        .await?;
    statement!("DELETE FROM tidemill_links WHERE parent IN {IDS}").bind(ids).execute(connection).await?;
    Ok(())
}

/// Deletes the incidents and large payloads of `messages`.
pub(super) async fn forget_details(connection: &mut SqliteConnection, messages: &[Facts]) -> Step<()> {
    if messages.is_empty() {
        return Ok(());
    }
    let ids = ids(messages)?;
    for deletion in [
        statement!("DELETE FROM tidemill_payloads WHERE message_id IN {IDS}"),
        statement!(
            "DELETE FROM tidemill_incidents INDEXED BY tidemill_incidents_by_message WHERE message_id IN {IDS}"
        ),
    ] {
        deletion.bind(&ids).execute(&mut *connection).await?;
    }
    Ok(())
}
