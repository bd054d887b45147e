//! Sends a batch of new messages to `store` in `sql/publish.sql`.

use std::time::Duration;

use chrono::{DateTime, Utc};
use sqlx::postgres::PgRow;
use tidemill_queue_core::adapter::{Due, NewMessage};
use tidemill_queue_core::{Json, MessageId, Parent, Published, Result};

use super::connections::Statement;
use super::errors::Access;
use super::store::{PATIENCE, Store, decode_one, interval, micros, sparse};

/// Long enough for another publish to commit, and short enough not to hold up the rest of a shared commit.
const KEY_LOCK_TIMEOUT: &str = "20ms";
/// As in `store`.
const LARGEST_INLINE_PAYLOAD: usize = 700;
const PATIENCE_PER_MESSAGE: Duration = Duration::from_millis(1);

impl Store {
    pub(super) async fn publish_alone(
        &self,
        messages: &[NewMessage],
        window: Duration,
    ) -> Result<Vec<Published>> {
        let lock_timeout = messages.iter().any(takes_locks).then_some(KEY_LOCK_TIMEOUT);
        let patience = PATIENCE + PATIENCE_PER_MESSAGE * u32::try_from(messages.len()).unwrap_or(u32::MAX);
        let statement = self.publish_statement(messages, window, lock_timeout);
        receipts(&self.run(statement, Access::Write, patience).await?)
    }

    pub(super) fn publish_statement(
        &self,
        messages: &[NewMessage],
        window: Duration,
        lock_timeout: Option<&str>,
    ) -> Statement {
        if let Some(first) = messages.first()
            && messages.iter().all(|message| is_one_row(message) && are_alike(first, message))
        {
            return self.insert_statement(first, messages);
        }
        let sql = "select * from tidemill.store(\
            $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19)";
        let (children, parents) = links(messages);
        bind_messages(self.statement(sql), messages)
            .bind(children)
            .bind(parents)
            .bind(interval(window))
            .bind(lock_timeout)
    }

    /// The commonest publish: `all` are like `message`. It answers as `store` does, in less time.
    fn insert_statement(&self, message: &NewMessage, all: &[NewMessage]) -> Statement {
        self.statement(
            "with stored as (
                insert into tidemill.messages (
                    id, created_at, due_at, expires_at, timeout_ms, priority, max_attempts, queue, group_key,
                    payload_bytes, payload, organization, metadata, backoff, traceparent
                )
                select nextval('tidemill.message_ids'), now, coalesce($1, now + $2), now + $3, $4, $5, $6, $7, '',
                    octet_length(payload), payload, $9, $10, $11, $12
                from (select unnest($8) as payload, now from (select tidemill.clock() as now offset 0) clock) given
                returning id
            ), counted as (
                insert into tidemill.counts (queue, live) values ($7, cardinality($8))
            )
            select array(table stored), null::integer[], tidemill.wake_workers()",
        )
        .bind(due_at(message))
        .bind(interval(delay(message).unwrap_or_default()))
        .bind(message.expires_after.map(interval))
        .bind(timeout_ms(message))
        .bind(message.priority)
        .bind(message.max_attempts.cast_signed())
        .bind(&*message.queue)
        .bind(all.iter().map(|it| it.data.as_str()).collect::<Vec<_>>())
        .bind(&message.organization)
        .bind(message.metadata.as_ref().map(Json::as_str))
        .bind(backoff(message))
        .bind(&message.traceparent)
    }
}

fn takes_locks(message: &NewMessage) -> bool {
    message.idempotency_key.is_some() || message.debounce_key.is_some() || !message.after.is_empty()
}

/// Whether storing it takes only a row of `messages`, and its count.
fn is_one_row(message: &NewMessage) -> bool {
    !takes_locks(message) && message.group.is_none() && message.data.as_str().len() <= LARGEST_INLINE_PAYLOAD
}

/// Whether two such messages differ in nothing but their payloads.
fn are_alike(a: &NewMessage, b: &NewMessage) -> bool {
    (a.due, a.priority, a.max_attempts, a.expires_after)
        == (b.due, b.priority, b.max_attempts, b.expires_after)
        && (&a.queue, a.timeout, a.backoff) == (&b.queue, b.timeout, b.backoff)
        && (&a.organization, &a.metadata, &a.traceparent) == (&b.organization, &b.metadata, &b.traceparent)
}

fn delay(message: &NewMessage) -> Option<Duration> {
    match message.due {
        Due::In(delay) if !delay.is_zero() => Some(delay),
        _ => None,
    }
}

fn due_at(message: &NewMessage) -> Option<DateTime<Utc>> {
    match message.due {
        Due::At(instant) => Some(instant),
        Due::In(_) => None,
    }
}

fn timeout_ms(message: &NewMessage) -> Option<i64> {
    message.timeout.map(|timeout| micros(timeout) / 1000)
}

fn backoff(message: &NewMessage) -> Option<String> {
    serde_json::to_string(message.backoff.as_ref()?).ok()
}

/// Binds the first 15 arguments of `store`.
pub(super) fn bind_messages(statement: Statement, messages: &[NewMessage]) -> Statement {
    let all = messages.iter();
    statement
        .bind(all.clone().map(|it| &*it.queue).collect::<Vec<_>>())
        .bind(all.clone().map(|it| it.data.as_str()).collect::<Vec<_>>())
        .bind(all.clone().map(|it| it.priority).collect::<Vec<_>>())
        .bind(all.clone().map(|it| it.max_attempts.cast_signed()).collect::<Vec<_>>())
        .bind(sparse(all.clone(), |it| delay(it).map(micros)))
        .bind(sparse(all.clone(), due_at))
        .bind(sparse(all.clone(), |it| it.expires_after.map(micros)))
        .bind(sparse(all.clone(), timeout_ms))
        .bind(sparse(all.clone(), backoff))
        .bind(sparse(all.clone(), |it| it.idempotency_key.as_deref()))
        .bind(sparse(all.clone(), |it| it.debounce_key.as_deref()))
        .bind(sparse(all.clone(), |it| it.group.as_deref()))
        .bind(sparse(all.clone(), |it| it.organization.as_deref()))
        .bind(sparse(all.clone(), |it| it.metadata.as_ref().map(Json::as_str)))
        .bind(sparse(all, |it| it.traceparent.as_deref()))
}

/// Positions count from 1, and a parent's is negated to tell it from an id.
fn links(messages: &[NewMessage]) -> (Vec<i32>, Vec<i64>) {
    let links = (1..).zip(messages).flat_map(|(child, message)| {
        message.after.iter().map(move |parent| match *parent {
            Parent::Stored(id) => (child, id.raw().max(0)),
            Parent::InBatch(index) => (child, -1 - index as i64),
        })
    });
    links.unzip()
}

pub(super) fn receipts(rows: &[PgRow]) -> Result<Vec<Published>> {
    let (ids, duplicates): (Option<Vec<i64>>, Option<Vec<i32>>) = decode_one(rows)?;
    let duplicates = duplicates.unwrap_or_default();
    let receipt = |(position, id)| Published {
        id: MessageId::from_raw(id),
        duplicate: duplicates.binary_search(&position).is_ok(),
    };
    Ok((1..).zip(ids.unwrap_or_default()).map(receipt).collect())
}
