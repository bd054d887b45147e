//! How a job is named in a URL: as `scope/name`, where a stored schedule has the empty scope.

use tidemill_scheduler::{JobId, JobRef};

pub(crate) fn full_name(job: &JobId) -> String {
    format!("{}/{}", job.scope, job.name)
}

/// A scope and a stored schedule's key may hold slashes; a job's name never does.
pub(crate) fn parse_full_name(text: &str) -> Option<JobId> {
    let stored = text.strip_prefix('/').map(JobId::stored);
    stored.or_else(|| text.rsplit_once('/').map(|(scope, name)| JobId::new(scope, name)))
}

/// Also takes a bare name or key, which must then fit only one.
pub(crate) fn job_ref(text: &str) -> JobRef {
    text.strip_prefix('/').map_or_else(|| text.into(), |key| JobId::stored(key).into())
}
