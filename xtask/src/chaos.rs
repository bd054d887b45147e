//! `cargo xtask chaos`, and `cargo xtask chaos scale` for the load scenarios at full size.

use std::ffi::OsString;

use anyhow::Result;

use crate::process::{self, cargo};

/// The run links the product, so it is a program of its own. It starts its own databases.
pub(crate) fn run(args: &[OsString]) -> Result<()> {
    if args == ["scale"] {
        let mut tests = cargo("test --package tidemill-chaos --test it -- scale:: dropped_at_any_point");
        return process::hand_over_to(tests.env("TIDEMILL_FULL_SIZE", "1"));
    }
    process::hand_over_to(cargo("run --package tidemill-chaos --bin tidemill-chaos --").args(args))
}
