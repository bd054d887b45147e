//! Tidemill's durable queues on SQLite and PostgreSQL.
