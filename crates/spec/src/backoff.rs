//! How long a retry waits.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::MAX_INT;

/// The waits between attempts: a first delay that grows by a factor, up to a cap.
///
/// ```
/// use std::time::Duration;
/// use tidemill_spec::Backoff;
///
/// let backoff = Backoff::new(Duration::from_secs(1), 2.0, Duration::from_secs(5), false)?;
/// assert_eq!([1, 2, 3, 4].map(|retry| backoff.delay(retry).as_secs()), [1, 2, 4, 5]);
/// # Ok::<(), tidemill_spec::BackoffError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", try_from = "Unchecked")]
pub struct Backoff {
    backoff_ms: u64,
    backoff_multiplier: f64,
    max_retry_delay_ms: u64,
    jitter: bool,
}

// The multiplier is never NaN.
impl Eq for Backoff {}

/// Why a [`Backoff`] was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BackoffError {
    /// The multiplier is below 1, infinite or NaN.
    #[error("the backoff multiplier must be a finite number of at least 1")]
    Multiplier,
    /// A delay is too long for JSON to carry exactly.
    #[error("a backoff delay must be at most {MAX_INT} ms")]
    TooLong,
}

impl Backoff {
    /// Waits `base` before the first retry and `multiplier` times longer before each further one, never
    /// more than `max`. Delays are kept in whole milliseconds.
    ///
    /// # Errors
    /// If the multiplier is not a finite number of at least 1, or a delay is over 2^53 − 1 ms.
    pub const fn new(
        base: Duration,
        multiplier: f64,
        max: Duration,
        jitter: bool,
    ) -> Result<Self, BackoffError> {
        if !multiplier.is_finite() || multiplier < 1.0 {
            return Err(BackoffError::Multiplier);
        }
        if base.as_millis() > MAX_INT as u128 || max.as_millis() > MAX_INT as u128 {
            return Err(BackoffError::TooLong);
        }
        Ok(Self {
            backoff_ms: base.as_millis() as u64,
            backoff_multiplier: multiplier,
            max_retry_delay_ms: max.as_millis() as u64,
            jitter,
        })
    }

    /// The wait before the first retry.
    pub const fn base(&self) -> Duration {
        Duration::from_millis(self.backoff_ms)
    }

    /// The factor by which each wait exceeds the one before.
    pub const fn multiplier(&self) -> f64 {
        self.backoff_multiplier
    }

    /// The longest wait.
    pub const fn max(&self) -> Duration {
        Duration::from_millis(self.max_retry_delay_ms)
    }

    /// Whether each wait is scaled by a random factor between 0.5 and 1.
    pub const fn jitter(&self) -> bool {
        self.jitter
    }

    /// The wait before retry number `retry`, counted from 1, with jitter applied.
    pub fn delay(&self, retry: u32) -> Duration {
        // Capping the growth keeps a base of zero at zero, where infinity would make it NaN.
        let growth = self.backoff_multiplier.powf(f64::from(retry.saturating_sub(1))).min(f64::MAX);
        let capped = (self.backoff_ms as f64 * growth).min(self.max_retry_delay_ms as f64);
        let scale = if self.jitter { rand::random_range(0.5..=1.0) } else { 1.0 };
        Duration::from_millis((capped * scale).round() as u64)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Unchecked {
    backoff_ms: u64,
    backoff_multiplier: f64,
    max_retry_delay_ms: u64,
    jitter: bool,
}

impl TryFrom<Unchecked> for Backoff {
    type Error = BackoffError;

    fn try_from(raw: Unchecked) -> Result<Self, BackoffError> {
        let (base, max) = (raw.backoff_ms, raw.max_retry_delay_ms);
        Self::new(Duration::from_millis(base), raw.backoff_multiplier, Duration::from_millis(max), raw.jitter)
    }
}
