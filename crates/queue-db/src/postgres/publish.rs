//! Sends a batch of new messages to `store` in `sql/publish.sql`.

use std::time::Duration;

use sqlx::postgres::PgRow;
use tidemill_queue_core::adapter::{Due, NewMessage};
use tidemill_queue_core::{Json, MessageId, Parent, Published, Result};

use super::connections::Statement;
use super::errors::Access;
use super::store::{PATIENCE, Store, decode_one, interval, micros, sparse};

/// Long enough for another publish to commit, and short enough not to hold up the rest of a shared commit.
const KEY_LOCK_TIMEOUT: &str = "20ms";
const PATIENCE_PER_MESSAGE: Duration = Duration::from_millis(1);

impl Store {
    pub(super) async fn publish_alone(
        &self,
        messages: &[NewMessage],
        window: Duration,
    ) -> Result<Vec<Published>> {
        let takes_locks = |it: &NewMessage| {
            it.idempotency_key.is_some() || it.debounce_key.is_some() || !it.after.is_empty()
        };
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
        let sql = "select * from tidemill.store(\
            $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19)";
        let (children, parents) = links(messages);
        bind_messages(self.statement(sql), messages)
            .bind(children)
            .bind(parents)
            .bind(interval(window))
            .bind(lock_timeout)
    }
}

/// Binds the first 15 arguments of `store`.
pub(super) fn bind_messages(statement: Statement, messages: &[NewMessage]) -> Statement {
    let all = messages.iter();
    statement
        .bind(all.clone().map(|it| &*it.queue).collect::<Vec<_>>())
        .bind(all.clone().map(|it| it.data.as_str()).collect::<Vec<_>>())
        .bind(all.clone().map(|it| it.priority).collect::<Vec<_>>())
        .bind(all.clone().map(|it| it.max_attempts.cast_signed()).collect::<Vec<_>>())
        .bind(sparse(all.clone(), |it| match it.due {
            Due::In(delay) if !delay.is_zero() => Some(micros(delay)),
            _ => None,
        }))
        .bind(sparse(all.clone(), |it| match it.due {
            Due::At(instant) => Some(instant),
            Due::In(_) => None,
        }))
        .bind(sparse(all.clone(), |it| it.expires_after.map(micros)))
        .bind(sparse(all.clone(), |it| it.timeout.map(|timeout| micros(timeout) / 1000)))
        .bind(sparse(all.clone(), |it| serde_json::to_string(it.backoff.as_ref()?).ok()))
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
