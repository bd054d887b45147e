//! Stores a batch of messages: looks up the keys and parents that it names, decides each message, then writes.

use std::collections::HashMap;
use std::time::Duration;

use serde::Deserialize;
use sqlx::query_builder::Separated;
use sqlx::{Sqlite, SqliteConnection};
use tidemill_queue_core::adapter::{Due, NewMessage};
use tidemill_queue_core::{Error, Json, MessageId, Parent, Published, Status};

use super::ending::{Facts, forget_details};
use super::error::Step;
use super::ledger::Ledger;
use super::sql::{FetchJson, LONGEST_INLINE_TEXT, list, micros, statement, write_rows};

/// Publishes `messages` inside a transaction that holds the write lock. On an error, roll it back.
pub(crate) async fn publish(
    connection: &mut SqliteConnection,
    now: i64,
    messages: &[NewMessage],
    window: Duration,
) -> Step<Vec<Published>> {
    let mut batch = Batch { now, rows: Vec::with_capacity(messages.len()), ..Batch::default() };
    batch.look_up(connection, messages, window).await?;
    let first_id = reserve_ids(connection, messages.len()).await?;
    for (id, message) in (first_id..).zip(messages) {
        batch.add(id, message)?;
    }
    batch.write(connection).await
}

/// Takes `count` numbers that have never been used, and returns the first.
pub(super) async fn reserve_ids(connection: &mut SqliteConnection, count: usize) -> Step<i64> {
    let reserve = "UPDATE tidemill_counters SET last_id = last_id + ?1 RETURNING last_id - ?1 + 1";
    let first = sqlx::query_scalar(reserve).bind(count as i64).fetch_all(connection).await?.pop();
    Ok(first.ok_or(sqlx::Error::RowNotFound)?)
}

/// A queue, and an idempotency or debounce key in it.
type Key<'a> = (&'a str, &'a str);

/// The message that holds a key.
#[derive(Clone, Copy, Deserialize)]
struct Holder {
    id: i64,
    status: Status,
}

struct Row<'a> {
    id: i64,
    message: &'a NewMessage,
    due_at: i64,
    waiting_on: u32,
    backoff: Option<String>,
}

#[derive(Default)]
struct Batch<'a> {
    now: i64,
    idempotency: HashMap<Key<'a>, Holder>,
    debounce: HashMap<Key<'a>, Holder>,
    stored_parents: HashMap<i64, Status>,
    /// What became of each message so far, and whether it was a duplicate.
    answers: Vec<(Holder, bool)>,
    rows: Vec<Row<'a>>,
    replaced: Vec<i64>,
    /// Parent, child, and whether the child is a debounce follower.
    links: Vec<(i64, i64, bool)>,
    ledger: Ledger<'a>,
}

impl<'a> Batch<'a> {
    async fn look_up(
        &mut self,
        connection: &mut SqliteConnection,
        messages: &'a [NewMessage],
        window: Duration,
    ) -> Step<()> {
        let keys: Vec<_> = messages.iter().filter_map(idempotency_key).collect();
        if !keys.is_empty() {
            let found = statement!(
                "SELECT json_group_array(json_array(asked.key, json_array(m.id, m.status)))
                 FROM json_each(?1) AS asked
                 CROSS JOIN tidemill_keys AS k ON k.queue = asked.value ->> 0 AND k.key = asked.value ->> 1
                 CROSS JOIN tidemill_messages AS m ON m.id = k.message_id
                 WHERE m.completed_at IS NULL OR m.created_at >= ?2"
            );
            let found = found.bind(list(&keys)?).bind(self.now - micros(window));
            self.idempotency = by_key(&keys, found.fetch_json(connection).await?);
        }

        let keys: Vec<_> = messages.iter().filter_map(debounce_key).collect();
        if !keys.is_empty() {
            let found = statement!(
                "SELECT json_group_array(json_array(asked.key, json_array(m.id, m.status)))
                 FROM json_each(?1) AS asked CROSS JOIN tidemill_messages AS m ON m.id = (
                     SELECT max(id) FROM tidemill_messages INDEXED BY tidemill_debounced
                     WHERE queue = asked.value ->> 0 AND debounce_key = asked.value ->> 1
                       AND debounce_key IS NOT NULL AND completed_at IS NULL)"
            );
            self.debounce = by_key(&keys, found.bind(list(&keys)?).fetch_json(connection).await?);
        }

        let parents = messages.iter().flat_map(|message| &message.after).filter_map(|parent| match parent {
            Parent::InBatch(_) => None,
            Parent::Stored(id) => Some(id.raw()),
        });
        let parents = Facts::of(connection, parents).await?;
        self.stored_parents = parents.into_iter().map(|parent| (parent.id, parent.status)).collect();
        Ok(())
    }

    fn add(&mut self, unused_id: i64, message: &'a NewMessage) -> Step<()> {
        if let Some(&holder) = idempotency_key(message).and_then(|key| self.idempotency.get(&key)) {
            self.answers.push((holder, true));
            return Ok(());
        }
        let (id, waiting_on) = match debounce_key(message).and_then(|key| self.debounce.get(&key)) {
            Some(&Holder { id, status: Status::Pending }) => {
                self.replaced.push(id);
                (id, 0)
            }
            Some(running) => {
                self.links.push((running.id, unused_id, true));
                (unused_id, 1)
            }
            None => (unused_id, self.link_to_parents(unused_id, &message.after)?),
        };
        if id == unused_id {
            self.ledger.moved(&message.queue, None, Some(Status::Pending));
        }

        let holder = Holder { id, status: Status::Pending };
        if let Some(key) = idempotency_key(message) {
            self.idempotency.insert(key, holder);
        }
        if let Some(key) = debounce_key(message) {
            self.debounce.insert(key, holder);
        }
        self.answers.push((holder, false));

        let due_at = match message.due {
            Due::In(delay) => self.now + micros(delay),
            Due::At(instant) => instant.timestamp_micros(),
        };
        if waiting_on == 0 {
            self.ledger.offer_turn(&message.queue, message.group.as_deref(), due_at.max(self.now));
        }
        let backoff = message.backoff.as_ref().map(serde_json::to_string).transpose()?;
        self.rows.push(Row { id, message, due_at, waiting_on, backoff });
        Ok(())
    }

    /// Returns how many of them `child` has to wait for.
    fn link_to_parents(&mut self, child: i64, after: &[Parent]) -> Step<u32> {
        let mut parents = after.iter().map(|parent| self.find_parent(parent)).collect::<Step<Vec<_>>>()?;
        parents.sort_unstable_by_key(|parent| parent.id);
        parents.dedup_by_key(|parent| parent.id);
        self.links.extend(parents.iter().map(|parent| (parent.id, child, false)));
        Ok(parents.iter().filter(|parent| parent.status != Status::Completed).count() as u32)
    }

    fn find_parent(&self, parent: &Parent) -> Step<Holder> {
        let Holder { id, status } = match *parent {
            Parent::Stored(id) => Holder {
                id: id.raw(),
                status: *self.stored_parents.get(&id.raw()).ok_or(Error::NotFound(id))?,
            },
            Parent::InBatch(position) => {
                let too_late = || Error::invalid("parent", "it must come earlier in the batch");
                self.answers.get(position).ok_or_else(too_late)?.0
            }
        };
        if status == Status::Cancelled {
            return Err(
                Error::InvalidState { id: MessageId::from_raw(id), status, action: "wait for" }.into()
            );
        }
        Ok(Holder { id, status })
    }

    async fn write(self, connection: &mut SqliteConnection) -> Step<Vec<Published>> {
        // A replaced message may leave the head of its line, for another group or a later time.
        let replaced = Facts::of(connection, self.replaced.iter().copied()).await?;
        let mut ledger = self.ledger;
        replaced.iter().for_each(|old| ledger.offer_turn(&old.queue, old.group.as_deref(), self.now));
        forget_details(connection, &replaced).await?;

        insert_messages(connection, self.now, &self.rows).await?;
        let large: Vec<_> = self.rows.iter().filter(|row| inline_payload(row.message).is_empty()).collect();
        write_rows(connection, "INSERT OR REPLACE INTO tidemill_payloads", "", &large, |values, row| {
            values.push_bind(row.id).push_bind(row.message.data.as_str());
        })
        .await?;
        let keys: Vec<_> =
            self.rows.iter().filter_map(|row| Some((idempotency_key(row.message)?, row.id))).collect();
        write_rows(
            connection,
            "INSERT OR REPLACE INTO tidemill_keys",
            "",
            &keys,
            |values, &((queue, key), id)| {
                values.push_bind(queue).push_bind(key).push_bind(id);
            },
        )
        .await?;
        write_rows(connection, "INSERT INTO tidemill_links", "", &self.links, |values, link| {
            values.push_bind(link.0).push_bind(link.1).push_bind(link.2);
        })
        .await?;
        ledger.write(connection).await?;

        let answers = self.answers.into_iter();
        Ok(answers
            .map(|(holder, duplicate)| Published { id: MessageId::from_raw(holder.id), duplicate })
            .collect())
    }
}

async fn insert_messages(connection: &mut SqliteConnection, now: i64, rows: &[Row<'_>]) -> Step<()> {
    const INSERT: &str =
        "INSERT INTO tidemill_messages (id, queue, payload, priority, max_attempts, created_at, due_at";
    let bind_required = |values: &mut Separated<'_, Sqlite, &'static str>, row: &Row<'_>| {
        let message = row.message;
        values.push_bind(row.id).push_bind(&*message.queue).push_bind(inline_payload(message));
        values
            .push_bind(message.priority)
            .push_bind(message.max_attempts)
            .push_bind(now)
            .push_bind(row.due_at);
    };
    // Binding a NULL costs as much as binding a number, and most batches would bind little else.
    if rows.iter().all(|row| row.numbers(now) == [None; 4] && row.texts() == [None; 7]) {
        return write_rows(connection, &format!("{INSERT})"), "", rows, bind_required).await;
    }
    write_rows(
        connection,
        &format!(
            "{INSERT}, waiting_on, place, expires_at, timeout_ms,
             group_key, idempotency_key, debounce_key, organization, traceparent, backoff, metadata)"
        ),
        // An id that is taken means a debounced message is being replaced.
        "ON CONFLICT (id) DO UPDATE SET
             payload = excluded.payload, priority = excluded.priority, max_attempts = excluded.max_attempts,
             due_at = excluded.due_at, expires_at = excluded.expires_at, timeout_ms = excluded.timeout_ms,
             group_key = excluded.group_key, organization = excluded.organization,
             traceparent = excluded.traceparent, backoff = excluded.backoff, metadata = excluded.metadata,
             place = coalesce(place, id), attempts = 0, lapses = 0, last_error = NULL, progress = NULL",
        rows,
        |values, row| {
            bind_required(values, row);
            let [waiting_on, numbers @ ..] = row.numbers(now);
            values.push_bind(waiting_on.unwrap_or(0));
            for number in numbers {
                values.push_bind(number);
            }
            for text in row.texts() {
                values.push_bind(text);
            }
        },
    )
    .await
}

/// The optional columns, in the order in which they are inserted.
impl Row<'_> {
    fn numbers(&self, now: i64) -> [Option<i64>; 4] {
        [
            (self.waiting_on > 0).then_some(self.waiting_on.into()),
            self.message.group.as_ref().map(|_| self.id),
            self.message.expires_after.map(|expiry| now + micros(expiry)),
            self.message.timeout.map(|timeout| micros(timeout) / 1000),
        ]
    }

    fn texts(&self) -> [Option<&str>; 7] {
        let message = self.message;
        [
            message.group.as_deref(),
            message.idempotency_key.as_deref(),
            message.debounce_key.as_deref(),
            message.organization.as_deref(),
            message.traceparent.as_deref(),
            self.backoff.as_deref(),
            message.metadata.as_ref().map(Json::as_str),
        ]
    }
}

fn inline_payload(message: &NewMessage) -> &str {
    Some(message.data.as_str()).filter(|text| text.len() <= LONGEST_INLINE_TEXT).unwrap_or_default()
}

fn idempotency_key(message: &NewMessage) -> Option<Key<'_>> {
    Some((&message.queue, message.idempotency_key.as_deref()?))
}

fn debounce_key(message: &NewMessage) -> Option<Key<'_>> {
    Some((&message.queue, message.debounce_key.as_deref()?))
}

fn by_key<'a>(keys: &[Key<'a>], found: Vec<(usize, Holder)>) -> HashMap<Key<'a>, Holder> {
    found.into_iter().map(|(position, holder)| (keys[position], holder)).collect()
}
