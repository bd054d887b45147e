//! What an outside monitor should know.

use std::collections::HashMap;

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidemill_queue_core::adapter::{DueQuery, ScheduleRow};
use tidemill_queue_core::{MessageId, QueueStats, Record};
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
    /// The jobs whose last run failed or lost its node, whose fire is overdue, or whose runs no node takes.
    pub async fn check(&self) -> Result<Vec<Problem>> {
        let mut jobs = self.all_rows(None).await?;
        let cancelled: Vec<_> = jobs.rows.extract_if(.., |row| row.state.cancelled).collect();
        let scopes = [String::new()];
        let query =
            DueQuery { scopes: Some(&scopes), offset: 0, limit: STORED_SCHEDULES_NAMED, max_bytes: u32::MAX };
        jobs.rows.extend(self.queue.adapter().due_schedules(&query).await?.rows);
        let stranded = self.stranded_last_runs(&jobs.rows, jobs.now).await?;
        let counts = self.queue.adapter().count(None).await?;
        let counts: HashMap<_, _> = counts.iter().map(|stats| (stats.queue.as_str(), stats)).collect();

        let mut problems = Vec::new();
        for row in &jobs.rows {
            let stranded = || stranded.get(&row.last_message?).cloned();
            let unclaimed = counts.get(queues::of_job(&row.id).as_str()).and_then(|stats| unclaimed(stats));
            let reasons = [failed(row).or_else(stranded), overdue(row, jobs.now), unclaimed];
            problems
                .extend(reasons.into_iter().flatten().map(|reason| Problem { job: row.id.clone(), reason }));
        }
        // An attempt that was under way when its job was removed can leave a retry behind.
        for row in cancelled {
            let reason = counts.get(queues::of_job(&row.id).as_str()).and_then(|stats| unclaimed(stats));
            problems.extend(reason.map(|reason| Problem { job: row.id, reason }));
        }
        Ok(problems)
    }

    /// What is wrong with those last runs whose trouble no ended attempt may show.
    async fn stranded_last_runs(
        &self,
        rows: &[ScheduleRow],
        now: DateTime<Utc>,
    ) -> Result<HashMap<MessageId, String>> {
        let last_runs: Vec<_> = rows.iter().filter_map(|row| row.last_message).collect();
        let mut reasons = HashMap::new();
        for step in last_runs.chunks(STEP) {
            let records = self.queue.adapter().get(step).await?;
            reasons.extend(records.iter().filter_map(|run| Some((run.id, stranded(run, now)?))));
        }
        Ok(reasons)
    }
}

fn stranded(run: &Record, now: DateTime<Utc>) -> Option<String> {
    if run.status.is_dead() {
        return Some(format!("its last run was given up: {}", run.last_error.as_deref().unwrap_or_default()));
    }
    (now - run.locked_until? >= SHORTEST_GRACE)
        .then(|| "its last run has lost its node, and no other has taken it over".to_owned())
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
