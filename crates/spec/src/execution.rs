//! The record of one attempt at a job.

use chrono::{DateTime, Utc};
use serde_json::json;

use crate::instant::{INSTANT, Instant, spell};
use crate::rule::declare::{Whole, record, words};
use crate::rule::{Int, Optional, Text, nested};
use crate::{Faults, MAX_INT};

words! {
    /// How an attempt stands.
    pub enum JobExecutionStatus {
        /// It has not ended.
        "running" Running,
        /// It did its work.
        "success" Success,
        /// It returned an error, panicked or died with its node.
        "failed" Failed,
        /// It outlasted its time limit.
        "timeout" Timeout,
        /// It did part of its work and said so. It is not retried.
        "degraded" Degraded,
    }
}

record! {
    /// One attempt at a job.
    pub struct JobExecution {
        /// The name of the job.
        "jobId" job_id: String => &str = Text::ANY,
        /// When the attempt began.
        "startedAt" started_at: Instant => DateTime<Utc> = INSTANT,
        /// When the attempt ended.
        "completedAt" completed_at: Option<Instant> => Option<DateTime<Utc>> = Optional(INSTANT),
        /// How the attempt stands.
        "status" status: JobExecutionStatus => JobExecutionStatus = nested::<JobExecutionStatus>(),
        /// Why it failed or was degraded.
        "error" error: Option<String> => Option<&str> = Optional(Text::ANY),
        /// How long it took, in milliseconds.
        "durationMs" duration_ms: Option<i64> => Option<i64> = Optional(Int(-(MAX_INT as i64), MAX_INT as i64)),
    }
    Whole::STRICT
}

impl JobExecution {
    /// The record of an attempt. If it has ended, its duration is the time between the two instants.
    ///
    /// # Errors
    /// If an instant is outside the years 0 to 9999, or in a leap second.
    pub fn new(
        job: &str,
        status: JobExecutionStatus,
        started_at: DateTime<Utc>,
        completed_at: Option<DateTime<Utc>>,
        error: Option<&str>,
    ) -> Result<Self, Faults> {
        let mut record = json!({"jobId": job, "status": status, "startedAt": spell(started_at)});
        if let Some(completed_at) = completed_at {
            record["completedAt"] = spell(completed_at).into();
            record["durationMs"] = (completed_at - started_at).num_milliseconds().into();
        }
        Ok(Self { error: error.map(str::to_owned), ..Self::from_value(&record)? })
    }
}
