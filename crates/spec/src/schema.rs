//! JSON Schemas for editors and other tools.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::{
    Connector, CronSchedule, IntervalSchedule, Job, JobExecution, JobExecutionStatus, Mapping, Object,
    OnceSchedule, RetryPolicy, Schedule, Stack, suggest,
};

type Generate = fn() -> Value;

const SCHEMAS: [(&str, Generate); 12] = [
    ("stack", generate::<Stack>),
    ("job", generate::<Job>),
    ("schedule", generate::<Schedule>),
    ("cron-schedule", generate::<CronSchedule>),
    ("interval-schedule", generate::<IntervalSchedule>),
    ("once-schedule", generate::<OnceSchedule>),
    ("retry-policy", generate::<RetryPolicy>),
    ("job-execution", generate::<JobExecution>),
    ("job-execution-status", generate::<JobExecutionStatus>),
    ("mapping", generate::<Mapping>),
    ("connector", generate::<Connector>),
    ("object", generate::<Object>),
];

/// Draft 7 is the newest that YAML and TOML editors all understand.
fn generate<T: JsonSchema>() -> Value {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<T>().to_value()
}

/// The names that [`json_schema`] knows.
pub fn schema_names() -> impl Iterator<Item = &'static str> {
    SCHEMAS.iter().map(|(name, _)| *name)
}

/// The JSON Schema of this name, in any spelling (`retry-policy`, `RetryPolicy`).
///
/// It accepts everything that validation accepts. It also accepts what a schema cannot rule out, such as
/// a cron expression that does not parse or a reference to nothing.
pub fn json_schema(name: &str) -> Option<Value> {
    SCHEMAS
        .iter()
        .find(|(known, _)| suggest::fold(known) == suggest::fold(name))
        .map(|(_, generate)| generate())
}
