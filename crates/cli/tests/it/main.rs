//! The `tidemill` binary, run as users run it.

mod support;
mod usage;
