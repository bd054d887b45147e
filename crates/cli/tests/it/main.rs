//! The `tidemill` binary, run as users run it.

mod admin;
mod definitions;
mod programs;
mod publish;
mod support;
mod usage;
mod work;
