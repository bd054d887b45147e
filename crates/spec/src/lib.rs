//! Validated job definitions, cron times and retry delays for Tidemill.
