//! Sends the scheduler's operations to the functions in `sql/schedules.sql`.

use std::convert::identity;
use std::time::Duration;

use async_trait::async_trait;
use sqlx::postgres::PgRow;
use sqlx::{FromRow, Row};
use tidemill_queue_core::adapter::{
    DueQuery, DueSchedules, JobId, NewMessage, NewRun, RunEnd, RunFilter, RunRow, ScheduleFilter,
    ScheduleRows, ScheduleTransaction, ScheduleWrite, Schedules, Written,
};
use tidemill_queue_core::{Json, Lease, MessageId, Result};

use super::connections::Statement;
use super::errors::unreadable;
use super::publish::bind_messages;
use super::store::{Store, decode_all, decode_one, interval, sparse};
use super::transaction::CallersTransaction;
use crate::schedule_rows;

/// Spreads the `schedule_page` that a function returns over rows. An empty page has one, without a schedule.
macro_rules! page_from {
    ($call:literal) => {
        concat!(
            "select scope, name, revision, definition, next_run_at, paused, cancelled, skipped_count, last_message,
                 last_run_at, last_status, last_error, run_count, failure_count, page.now, page.next_due
             from ",
            $call,
            " page left join unnest(page.rows) with ordinality on true order by ordinality"
        )
    };
}

fn decode_page(rows: &[PgRow]) -> Result<DueSchedules> {
    let decode = || -> sqlx::Result<_> {
        let first = rows.first().ok_or(sqlx::Error::RowNotFound)?;
        let is_empty = first.try_get::<Option<i64>, _>("revision")?.is_none();
        let schedule = |row| Ok(schedule_rows::schedule(FromRow::from_row(row)?, identity));
        let rows = rows.iter().filter(|_| !is_empty).map(schedule).collect::<sqlx::Result<_>>()?;
        Ok(DueSchedules { now: first.try_get("now")?, next_due: first.try_get("next_due")?, rows })
    };
    decode().map_err(unreadable)
}

fn decode_rows(rows: &[PgRow]) -> Result<ScheduleRows> {
    decode_page(rows).map(|DueSchedules { now, rows, .. }| ScheduleRows { now, rows })
}

fn decode_written(rows: &[PgRow]) -> Result<Vec<Written>> {
    let (answers,): (Vec<Option<i64>>,) = decode_one(rows)?;
    let stored = |last| Written::Stored((last > 0).then(|| MessageId::from_raw(last)));
    Ok(answers.into_iter().map(|answer| answer.map_or(Written::Stale, stored)).collect())
}

/// One array of a batch.
fn column<'a, Item, Value>(items: &'a [Item], value: impl Fn(&'a Item) -> Value) -> Vec<Value> {
    items.iter().map(value).collect()
}

impl Store {
    fn read_schedules_statement(&self, ids: &[JobId]) -> Statement {
        let statement = self.statement(page_from!("tidemill.read_schedules($1, $2)"));
        statement.bind(column(ids, |id| &*id.scope)).bind(column(ids, |id| &*id.name))
    }

    fn write_schedules_statement(&self, writes: &[ScheduleWrite], waits: bool) -> Statement {
        let sql = "select tidemill.write_schedules($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15,
            $16, $17, $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30)";
        let messages: Vec<_> = writes.iter().flat_map(|write| &write.messages).cloned().collect();
        bind_messages(self.statement(sql), &messages)
            .bind(column(writes, |it| &*it.id.scope))
            .bind(column(writes, |it| &*it.id.name))
            .bind(column(writes, |it| it.expected))
            .bind(column(writes, |it| it.revision))
            .bind(sparse(writes.iter(), |it| Some(it.definition.as_ref()?.json.as_str())))
            .bind(sparse(writes.iter(), |it| Some(it.definition.as_ref()?.schedule_type)))
            .bind(sparse(writes.iter(), |it| Some(&*it.definition.as_ref()?.schedule_expression)))
            .bind(sparse(writes.iter(), |it| it.definition.as_ref()?.timezone.as_deref()))
            .bind(column(writes, |it| it.state?.next_run_at))
            .bind(column(writes, |it| Some(it.state?.paused)))
            .bind(column(writes, |it| Some(it.state?.cancelled)))
            .bind(column(writes, |it| Some(it.state?.skipped_count.cast_signed())))
            .bind(column(writes, |it| it.messages.len() as i32))
            .bind(column(writes, |it| it.remember_last))
            .bind(waits)
    }
}

#[async_trait]
impl Schedules for Store {
    async fn read_schedules(&self, ids: &[JobId]) -> Result<ScheduleRows> {
        decode_rows(&self.read(self.read_schedules_statement(ids)).await?)
    }

    async fn list_schedules(&self, filter: &ScheduleFilter) -> Result<ScheduleRows> {
        let after = filter.after.clone().unwrap_or_else(|| JobId::stored(""));
        let statement = self.statement(page_from!("tidemill.list_schedules($1, $2, $3, $4, $5)"));
        let statement = statement.bind(&filter.scope).bind(&filter.name).bind(after.scope).bind(after.name);
        decode_rows(&self.read(statement.bind(i64::from(filter.limit))).await?)
    }

    async fn due_schedules(&self, query: &DueQuery<'_>) -> Result<DueSchedules> {
        let statement =
            self.statement(page_from!("tidemill.due_schedules($1, $2, $3, $4)")).bind(query.scopes);
        let [offset, limit, max_bytes] = [query.offset, query.limit, query.max_bytes].map(i64::from);
        decode_page(&self.read(statement.bind(offset).bind(limit).bind(max_bytes)).await?)
    }

    async fn write_schedules(&self, writes: &[ScheduleWrite]) -> Result<Vec<Written>> {
        decode_written(&self.write(self.write_schedules_statement(writes, false)).await?)
    }

    async fn begin_run(&self, run: &NewRun) -> Result<bool> {
        let statement = (self.statement("select tidemill.begin_run($1, $2, $3, $4, $5, $6, $7, $8)"))
            .bind(run.lease.id.raw())
            .bind(run.lease.token)
            .bind(&run.job.scope)
            .bind(&run.job.name)
            .bind(run.attempt.cast_signed())
            .bind(run.scheduled_for)
            .bind(&run.trigger)
            .bind(&run.worker);
        decode_one(&self.write(statement).await?).map(|(began,)| began)
    }

    async fn end_run(&self, lease: Lease, end: &RunEnd, notice: Option<&NewMessage>) -> Result<bool> {
        let sql = "select ended, case when ended and cardinality($1) > 0 then (tidemill.store(
                $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, '{}', '{}', '0', null)).ids end
            from tidemill.end_run($16, $17, $18, $19, $20, $21, $22, $23) ended";
        let statement = bind_messages(self.statement(sql), notice.map_or(&[], std::slice::from_ref))
            .bind(lease.id.raw())
            .bind(lease.token)
            .bind(&end.status)
            .bind(&end.error)
            .bind(&end.log)
            .bind(end.detail.as_ref().map(Json::as_str))
            .bind(end.handed_back)
            .bind(end.is_failure());
        decode_one(&self.write(statement).await?).map(|(ended,)| ended)
    }

    async fn runs(&self, filter: &RunFilter) -> Result<Vec<RunRow>> {
        let sql =
            "select id, scope, job_name, message_id, lease_token, attempt, scheduled_for, trigger, worker,
                started_at, completed_at, status, error, log, detail, handed_back
            from tidemill.find_runs($1, $2, $3, $4, $5, $6)";
        let statement = (self.statement(sql))
            .bind(filter.message.map(MessageId::raw))
            .bind(filter.job.as_ref().map(|job| &job.scope))
            .bind(filter.job.as_ref().map(|job| &job.name))
            .bind(&filter.status)
            .bind(filter.before.unwrap_or(i64::MAX))
            .bind(i64::from(filter.limit));
        let rows = decode_all(&self.read(statement).await?)?;
        Ok(rows.into_iter().map(|columns| schedule_rows::run(columns, identity)).collect())
    }

    async fn sweep_runs(&self, max_age: Duration, limit: u32) -> Result<u32> {
        let statement = self.statement("select tidemill.sweep_runs($1, $2)").bind(interval(max_age));
        decode_one(&self.write(statement.bind(i64::from(limit))).await?)
            .map(|(deleted,)| i32::cast_unsigned(deleted))
    }
}

#[async_trait]
impl ScheduleTransaction for CallersTransaction<'_> {
    async fn read_schedules(&mut self, ids: &[JobId]) -> Result<ScheduleRows> {
        decode_rows(&self.run(self.store.read_schedules_statement(ids)).await?)
    }

    async fn write_schedules(&mut self, writes: &[ScheduleWrite]) -> Result<Vec<Written>> {
        decode_written(&self.run(self.store.write_schedules_statement(writes, true)).await?)
    }
}
