//! `cargo xtask lint` and `cargo xtask schema`

use anyhow::Result;

use crate::process::{self, cargo};

pub(crate) fn run() -> Result<()> {
    process::run(&mut cargo("fmt --all --check"))?;
    process::run(&mut cargo("clippy --workspace --all-targets --all-features -- -D warnings"))?;
    process::run(&mut cargo("check --workspace"))?;
    // A workspace build turns on every feature that any member wants, and so hides what one driver alone lacks.
    for driver in ["sqlite", "postgres"] {
        let alone = format!("clippy -p tidemill-queue-db --no-default-features -F {driver} -- -D warnings");
        process::run(&mut cargo(&alone))?;
    }
    process::run(cargo("doc --workspace --no-deps --all-features").env("RUSTDOCFLAGS", "-D warnings"))?;
    schemas(true)
}

pub(crate) fn schemas(check: bool) -> Result<()> {
    let mut command = process::tidemill();
    command.current_dir(process::workspace()).args(["schema", "--dir", "schemas"]);
    process::run(command.args(check.then_some("--check")))
}
