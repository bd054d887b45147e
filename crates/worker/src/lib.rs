//! Tidemill's worker: runs typed handlers for the messages of a queue.
