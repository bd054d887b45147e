#![doc = include_str!("../README.md")]

mod backoff;
mod body;
mod connector;
mod execution;
mod fault;
mod instant;
mod job;
mod job_builder;
mod mapping;
mod max_age;
mod object;
pub mod removed;
mod retry;
mod rule;
mod schedule;
mod schema;
mod stack;
mod suggest;

pub use backoff::{Backoff, BackoffError};
pub use body::{Body, Capability};
pub use connector::{ApiKeyAuth, Auth, BasicAuth, BearerAuth, Connector, NoAuth, RestConfig, RestRequest};
pub use execution::{JobExecution, JobExecutionStatus};
pub use fault::{Fault, Faults, quoted};
pub use instant::parse_instant;
pub use job::{Job, Misfire, Overlap, Pull, RunForm};
pub use job_builder::JobBuilder;
pub use mapping::{ConnectorSource, FieldMap, Mapping, Transform, Watermark, WriteMode};
pub use max_age::{MaxAgeError, parse_max_age};
pub use object::{Field, FieldType, Index, Object, SelectOption};
pub use retry::RetryPolicy;
pub use schedule::{Cron, CronSchedule, IntervalSchedule, OnceSchedule, Schedule, Zone, tzdata_version};
pub use schema::{json_schema, schema_names};
pub use stack::{
    Function, Lifecycle, Manifest, Organization, Posture, QueueRetention, QueueSettings, Rate,
    RetentionOverrides, Stack, Tenancy,
};

/// The largest integer that every JSON reader holds exactly: 2^53 − 1.
pub const MAX_INT: u64 = (1 << 53) - 1;

/// A duration in whole milliseconds. One too long for that saturates, and is then refused by its rule.
fn millis(duration: std::time::Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
