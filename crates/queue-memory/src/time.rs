//! Arithmetic on instants, to the microsecond as in the databases.

use std::time::Duration;

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};

pub(crate) type Time = DateTime<Utc>;

/// `by` after `time`, or the end of time.
pub(crate) fn later(time: Time, by: Duration) -> Time {
    let sum = TimeDelta::from_std(by).ok().and_then(|by| time.checked_add_signed(by));
    sum.unwrap_or(Time::MAX_UTC).trunc_subsecs(6)
}

/// The time from `from` to `to`, or zero if `to` comes first.
pub(crate) fn between(from: Time, to: Time) -> Duration {
    (to - from).to_std().unwrap_or_default()
}
