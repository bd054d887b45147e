//! Defining a job in Rust.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use crate::{Body, Faults, Job, Misfire, Overlap, RetryPolicy, Schedule, millis};

/// A job in the making, from [`Job::builder`]. It is held to the same rules as a job in a file.
#[derive(Clone, Debug)]
#[must_use = "call `build` to get the job"]
pub struct JobBuilder(Value);

impl JobBuilder {
    pub(crate) fn new(name: &str, schedule: &Schedule) -> Self {
        Self(json!({"name": name, "schedule": schedule}))
    }

    fn set(mut self, key: &str, value: impl Serialize) -> Self {
        self.0[key] = json!(value);
        self
    }

    /// Sets a name for people.
    pub fn label(self, label: &str) -> Self {
        self.set("label", label)
    }

    /// Says what the job is for.
    pub fn description(self, description: &str) -> Self {
        self.set("description", description)
    }

    /// Runs the function of this name.
    pub fn handler(self, function: &str) -> Self {
        self.set("handler", function)
    }

    /// Runs JavaScript.
    pub fn body(self, body: Body) -> Self {
        self.set("body", body)
    }

    /// Pulls records through the mapping of this name.
    pub fn pull(self, mapping: &str) -> Self {
        self.set("pull", json!({"mapping": mapping}))
    }

    /// Runs for the organization with this id.
    pub fn organization(self, id: &str) -> Self {
        self.set("organization", id)
    }

    /// Retries failed runs.
    pub fn retry_policy(self, policy: RetryPolicy) -> Self {
        self.set("retryPolicy", policy)
    }

    /// Limits each attempt.
    pub fn timeout(self, limit: Duration) -> Self {
        self.set("timeoutMs", millis(limit))
    }

    /// Sets whether the job is scheduled.
    pub fn enabled(self, enabled: bool) -> Self {
        self.set("enabled", enabled)
    }

    /// Sets what to do about fires missed while no node ran.
    pub fn misfire(self, misfire: Misfire) -> Self {
        self.set("misfire", misfire)
    }

    /// Sets what to do about a fire while the previous run has not ended.
    pub fn overlap(self, overlap: Overlap) -> Self {
        self.set("overlap", overlap)
    }

    /// Validates the job.
    ///
    /// # Errors
    /// Every fault found, each with its path.
    pub fn build(mut self) -> Result<Job, Faults> {
        if ["handler", "body", "pull"].iter().all(|key| self.0.get(key).is_none()) {
            self.0["handler"] = self.0["name"].clone();
        }
        Job::from_value(&self.0)
    }
}
