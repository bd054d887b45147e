//! Queries for operators, and calls into `sql/admin.sql`.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use tidemill_queue_core::adapter::{Action, Admin, Registry, Sweep, Swept};
use tidemill_queue_core::{
    ErrorGroup, Filter, Incident, Json, Limits, Links, MessageId, QueueSettings, QueueStats, Record, Result,
    Status,
};

use super::errors::unreadable;
use super::rows::{record, settings, stats};
use super::store::{Store, decode_all, decode_one, interval};

macro_rules! find_sql {
    ($direction:literal) => {
        concat!(
            "select id from tidemill.all_messages
             where store = any($1) and status = any($2) and ($3::text is null or queue = $3)
                and ($4::text is null or group_key = $4 and group_key <> '') and ($5::text is null or organization = $5)
                and ($6::text is null or last_error = $6)
                and ($7::text is null or strpos(last_error, $7) > 0 or strpos(idempotency_key, $7) > 0 or strpos(
                    coalesce(payload, (select payload from tidemill.large_payloads where message_id = id)), $7) > 0)
                and ($8::bigint is null or id < $8) and ($9::bigint is null or id > $9)
                -- No index tells running messages, but they tend to be the oldest, and their number is known.
                and ($2 <> '{running}' or id = any(array(
                    select id from tidemill.messages where lease_until is not null
                    order by id limit (select greatest(sum(running), 0) from tidemill.counts)
                )))
             order by id ",
            $direction,
            " limit $10 offset $11"
        )
    };
}

#[async_trait]
impl Admin for Store {
    async fn now(&self) -> Result<DateTime<Utc>> {
        decode_one(&self.read(self.statement("select tidemill.clock()")).await?).map(|(now,)| now)
    }

    async fn get(&self, ids: &[MessageId]) -> Result<Vec<Record>> {
        let statement = self.statement("select * from tidemill.records($1)").bind(raw(ids));
        self.read(statement).await?.iter().map(record).collect::<sqlx::Result<_>>().map_err(unreadable)
    }

    async fn find(&self, filter: &Filter, oldest_first: bool) -> Result<Vec<MessageId>> {
        let statuses: Vec<_> = Status::ALL.into_iter().filter(|&status| filter.admits(status)).collect();
        let store = |status: &Status| match status {
            _ if status.is_live() => "live",
            _ if status.is_dead() => "dead",
            _ => "history",
        };
        // Planned afresh each time, which drops the conditions and the tables that are not asked for.
        let statement = self
            .statement(if oldest_first { find_sql!("asc") } else { find_sql!("desc") })
            .persistent(false)
            .bind(statuses.iter().map(store).collect::<Vec<_>>())
            .bind(statuses.iter().map(|status| status.as_str()).collect::<Vec<_>>())
            .bind(&filter.queue)
            .bind(&filter.group)
            .bind(&filter.organization)
            .bind(&filter.error)
            .bind(&filter.text)
            .bind(filter.before.map(MessageId::raw))
            .bind(filter.after.map(MessageId::raw))
            .bind(i64::from(filter.limit))
            .bind(i64::from(filter.offset));
        Ok(decode_all(&self.read(statement).await?)?
            .into_iter()
            .map(|(id,)| MessageId::from_raw(id))
            .collect())
    }

    async fn links(&self, id: MessageId) -> Result<Links> {
        let statement = self.statement(
            "select array(select parent_id from tidemill.links where child_id = $1 and not is_follower),
                array(select child_id from tidemill.links where parent_id = $1 and not is_follower)",
        );
        let (parents, children) = decode_one(&self.read(statement.persistent(false).bind(id.raw())).await?)?;
        Ok(Links { parents: sorted_ids(parents), children: sorted_ids(children) })
    }

    async fn count(&self, queue: Option<&str>) -> Result<Vec<QueueStats>> {
        let statement = self.statement(r#"select * from tidemill.stats($1) order by queue collate "C""#);
        let rows = self.read(statement.bind(queue)).await?;
        rows.iter().map(stats).collect::<sqlx::Result<_>>().map_err(unreadable)
    }

    async fn error_groups(&self, queue: Option<&str>, limit: u32) -> Result<Vec<ErrorGroup>> {
        let statement = self.statement(
            "select queue, coalesce(last_error, ''), count(*), max(id) from tidemill.dead_letters
             where $1::text is null or queue = $1 group by 1, 2 order by 3 desc, 4 desc limit $2",
        );
        let rows = self.read(statement.persistent(false).bind(queue).bind(i64::from(limit))).await?;
        let group = |(queue, error, count, newest): (_, _, i64, _)| ErrorGroup {
            queue,
            error,
            count: count.cast_unsigned(),
            newest: MessageId::from_raw(newest),
        };
        Ok(decode_all(&rows)?.into_iter().map(group).collect())
    }

    async fn apply(&self, action: Action, ids: &[MessageId]) -> Result<Vec<MessageId>> {
        let statement = self.statement(match action {
            Action::Replay => "select tidemill.replay($1)",
            Action::Cancel => "select tidemill.cancel($1)",
            Action::DeletePending => "select tidemill.delete_pending($1)",
            Action::DeleteDead => "select tidemill.delete_dead($1)",
        });
        decode_one(&self.write(statement.bind(raw(ids))).await?).map(|(ids,)| sorted_ids(ids))
    }

    async fn configure(&self, queues: &[&str], paused: Option<bool>, limits: Option<Limits>) -> Result<()> {
        let statement = self.statement(
            "select tidemill.configure(queue, $2, $3, $4, $5, $6, $7, $8, $9) from unnest($1) queue",
        );
        let mut statement = statement.bind(queues).bind(paused).bind(limits.is_some());
        let limits = limits.unwrap_or_default();
        for (concurrency, rate) in
            [(limits.concurrency, limits.rate), (limits.group_concurrency, limits.group_rate)]
        {
            statement = statement
                .bind(concurrency.map(u32::cast_signed))
                .bind(rate.map(|rate| rate.limit.cast_signed()))
                .bind(rate.map(|rate| interval(rate.per)));
        }
        self.write(statement).await.map(drop)
    }

    async fn settings(&self) -> Result<BTreeMap<String, QueueSettings>> {
        let rows = self.read(self.statement("select * from tidemill.queues")).await?;
        rows.iter().map(settings).collect::<sqlx::Result<_>>().map_err(unreadable)
    }

    async fn expire(&self, limit: u32) -> Result<u32> {
        let statement = self.statement("select tidemill.expire($1, $2)");
        let rows = self
            .write(statement.bind(i32::try_from(limit).unwrap_or(i32::MAX)).bind(Incident::EXPIRED))
            .await?;
        decode_one(&rows).map(|(count,): (i32,)| count.cast_unsigned())
    }

    async fn sweep(&self, sweep: &Sweep) -> Result<Swept> {
        let statement = self
            .statement("select * from tidemill.sweep($1, $2, $3, $4, $5, $6)")
            .bind(sweep.after.map_or(0, MessageId::raw))
            .bind(i32::try_from(sweep.limit).unwrap_or(i32::MAX))
            .bind(interval(sweep.max_age))
            .bind(interval(sweep.shortest_age()))
            .bind(sweep.by_organization.keys().map(String::as_str).collect::<Vec<_>>())
            .bind(sweep.by_organization.values().copied().map(interval).collect::<Vec<_>>());
        let (deleted, next): (i32, Option<i64>) = decode_one(&self.write(statement).await?)?;
        Ok(Swept { deleted: deleted.cast_unsigned().into(), next: next.map(MessageId::from_raw) })
    }

    async fn tidy(&self) -> Result<()> {
        self.write(self.statement("select tidemill.tidy()")).await?;
        self.vacuum_if_churned().await
    }
}

#[async_trait]
impl Registry for Store {
    async fn put_note(&self, kind: &str, key: &str, value: &Json, lifetime: Option<Duration>) -> Result<()> {
        let statement = self.statement(
            "insert into tidemill.notes values ($1, $2, $3, tidemill.clock() + $4)
             on conflict (kind, key) do update set value = excluded.value, expires_at = excluded.expires_at",
        );
        self.write(statement.bind(kind).bind(key).bind(value.as_str()).bind(lifetime.map(interval)))
            .await
            .map(drop)
    }

    async fn remove_note(&self, kind: &str, key: &str) -> Result<bool> {
        let statement = self.statement(
            "delete from tidemill.notes where kind = $1 and key = $2 and (expires_at <= tidemill.clock()) is not true
             returning 1",
        );
        Ok(!self.write(statement.bind(kind).bind(key)).await?.is_empty())
    }

    async fn notes(&self, kind: &str) -> Result<BTreeMap<String, Json>> {
        let statement = self.statement(
            "select key, value from tidemill.notes where kind = $1 and (expires_at <= tidemill.clock()) is not true",
        );
        let notes = decode_all(&self.read(statement.bind(kind)).await?)?;
        Ok(notes.into_iter().map(|(key, value)| (key, Json::from_stored(value))).collect())
    }
}

fn raw(ids: &[MessageId]) -> Vec<i64> {
    ids.iter().map(|id| id.raw()).collect()
}

fn sorted_ids(ids: Option<Vec<i64>>) -> Vec<MessageId> {
    let mut ids: Vec<_> = ids.into_iter().flatten().map(MessageId::from_raw).collect();
    ids.sort_unstable();
    ids
}
