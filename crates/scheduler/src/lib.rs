//! Tidemill's leaderless cron, interval and one-off scheduler.
