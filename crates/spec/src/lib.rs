//! Validated job definitions, cron times and retry delays for Tidemill.

mod backoff;
mod max_age;

pub use backoff::{Backoff, BackoffError};
pub use max_age::{MaxAgeError, parse_max_age};

/// The largest integer that every JSON reader holds exactly: 2^53 − 1.
pub const MAX_INT: u64 = (1 << 53) - 1;
