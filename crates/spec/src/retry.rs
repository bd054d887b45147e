//! How often a job is tried.

use std::time::Duration;

use serde_json::json;

use crate::rule::declare::{Whole, record};
use crate::rule::{Bool, Int, Keys, Number, Or};
use crate::{Backoff, Faults, removed};

record! {
    /// How often a failed run is tried again, and how long each retry waits.
    pub struct RetryPolicy {
        /// The attempts allowed after the first.
        "maxRetries" max_retries: u32 => u32 = Or(Int(0, Self::MAX_RETRIES), 0),
        /// The wait before the first retry, in milliseconds.
        "backoffMs" backoff_ms: u64 = Or(Int::at_least(0), 1000),
        /// The factor by which each wait exceeds the one before.
        "backoffMultiplier" multiplier: serde_json::Number = Or(Number { min: 1 }, 1.into()),
        /// The longest wait, in milliseconds.
        "maxRetryDelayMs" max_delay_ms: u64 = Or(Int::at_least(0), 30_000),
        /// Whether each wait is scaled by a random factor between 0.5 and 1.
        "jitter" jitter: bool = Or(Bool, false),
    }
    Whole::with(Keys {
        removed: removed::RETRY_POLICY,
        synonyms: &[
            ("maxRetries", &["maxAttempts", "attempts", "retries"]),
            ("backoffMs", &["delay", "delayMs"]),
            ("backoffMultiplier", &["multiplier", "factor"]),
            ("maxRetryDelayMs", &["maxDelay", "maxDelayMs", "maxBackoffMs"]),
        ],
        ..Keys::STRICT
    })
}

impl RetryPolicy {
    /// The most retries that a policy may allow.
    pub const MAX_RETRIES: u32 = 10;

    /// A policy of `max_retries` attempts after the first, spaced by `backoff`.
    ///
    /// # Errors
    /// If `max_retries` is over [`Self::MAX_RETRIES`].
    pub fn new(max_retries: u32, backoff: Backoff) -> Result<Self, Faults> {
        let mut policy = json!(backoff);
        policy["maxRetries"] = max_retries.into();
        Self::from_value(&policy)
    }

    /// The attempts allowed in all.
    pub fn attempts(&self) -> u32 {
        self.max_retries + 1
    }

    /// The waits between attempts.
    pub fn backoff(&self) -> Backoff {
        let (base, max) = (Duration::from_millis(self.backoff_ms), Duration::from_millis(self.max_delay_ms));
        let backoff =
            self.multiplier.as_f64().and_then(|factor| Backoff::new(base, factor, max, self.jitter).ok());
        backoff.expect("a policy has the same bounds as a backoff")
    }
}

impl Default for RetryPolicy {
    /// One attempt.
    fn default() -> Self {
        Self::from_value(&json!({})).expect("every key has a default")
    }
}
