//! Tidemill's in-process queue, with a clock that tests can move.
