//! What an outside monitor should know.

use std::collections::HashMap;

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidemill_queue_core::adapter::{DueQuery, ScheduleRow};
use tidemill_queue_core::{MessageId, QueueStats};
use tidemill_spec::JobExecutionStatus;

use crate::definition::Definition;
use crate::edit::STEP;
use crate::fire::plan::due_since;
use crate::fire::timing::{TOO_LATE, following};
use crate::{JobId, Jobs, Result, queues};

/// A frequent job is overdue sooner than others, once it has missed two fires; but never sooner than this.
const SHORTEST_GRACE: TimeDelta = TimeDelta::seconds(5);
/// When no node runs, every stored schedule is overdue, and a few say that as well as all.
const STORED_SCHEDULES_NAMED: u32 = 10;

/// A job that needs attention.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Problem {
    /// The job.
    pub job: JobId,
    /// What is wrong.
    pub reason: String,
}

impl Jobs {
    /// The jobs whose last attempt failed, whose fire is overdue, or whose runs no node takes.
    pub async fn check(&self) -> Result<Vec<Problem>> {
        let mut jobs = self.all_rows(None).await?;
        jobs.rows.retain(|row| !row.state.cancelled);
        let scopes = [String::new()];
        let query =
            DueQuery { scopes: Some(&scopes), offset: 0, limit: STORED_SCHEDULES_NAMED, max_bytes: u32::MAX };
        jobs.rows.extend(self.queue.adapter().due_schedules(&query).await?.rows);
        let dead = self.dead_last_runs(&jobs.rows).await?;
        let counts = self.queue.adapter().count(None).await?;
        let counts: HashMap<_, _> = counts.iter().map(|stats| (stats.queue.as_str(), stats)).collect();

        let mut problems = Vec::new();
        for row in &jobs.rows {
            let given_up = || Some(format!("its last run was given up: {}", dead.get(&row.last_message?)?));
            let unclaimed = counts.get(queues::of_job(&row.id).as_str()).and_then(|stats| unclaimed(stats));
            let reasons = [failed(row).or_else(given_up), overdue(row, jobs.now), unclaimed];
            problems
                .extend(reasons.into_iter().flatten().map(|reason| Problem { job: row.id.clone(), reason }));
        }
        Ok(problems)
    }

    /// The errors of last runs that are dead letters. One that never began an attempt shows nowhere else.
    async fn dead_last_runs(&self, rows: &[ScheduleRow]) -> Result<HashMap<MessageId, String>> {
        let last_runs: Vec<_> = rows.iter().filter_map(|row| row.last_message).collect();
        let mut dead = HashMap::new();
        for step in last_runs.chunks(STEP) {
            let records = self.queue.adapter().get(step).await?.into_iter().filter(|it| it.status.is_dead());
            dead.extend(records.map(|record| (record.id, record.last_error.unwrap_or_default())));
        }
        Ok(dead)
    }
}

fn failed(row: &ScheduleRow) -> Option<String> {
    let ending = match row.tally.last_status.as_ref()?.parse().ok()? {
        JobExecutionStatus::Failed => "failed",
        JobExecutionStatus::Timeout => "timed out",
        _ => return None,
    };
    Some(format!(
        "its last run {ending}: {}",
        row.tally.last_error.as_deref().unwrap_or("no reason was given")
    ))
}

fn overdue(row: &ScheduleRow, now: DateTime<Utc>) -> Option<String> {
    let due = due_since(row, now)?;
    let schedule = match Definition::read(row).and_then(|definition| definition.parse_schedule(&row.id)) {
        Ok(schedule) => schedule,
        Err(error) => return Some(error.to_string()),
    };
    let missed_twice = following(&schedule, due).is_some_and(|next| next <= now);
    let grace = if missed_twice { SHORTEST_GRACE } else { TOO_LATE };
    let since = due.to_rfc3339_opts(SecondsFormat::Secs, true);
    (now - due >= grace).then(|| format!("it is overdue: no node has fired it since it fell due at {since}"))
}

/// Runs that wait behind a running one or a retry are where they should be.
fn unclaimed(stats: &QueueStats) -> Option<String> {
    let wait = stats.oldest_wait.filter(|_| stats.running == 0 && stats.delayed == 0)?.as_secs();
    (wait >= TOO_LATE.num_seconds().unsigned_abs())
        .then(|| format!("it is overdue: a run has waited {wait} s and no node has taken it"))
}
