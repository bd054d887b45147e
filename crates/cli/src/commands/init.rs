use std::fs::File;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result, bail};

use crate::{Global, output};

const FILE: &str = "stack.yaml";

#[derive(clap::Args)]
pub(crate) struct Args {}

impl Args {
    pub(crate) fn run(self, global: &Global) -> Result<()> {
        let folder = std::env::current_dir().context("cannot find the current folder")?;
        let stack = tidemill_stack::starter_stack(&folder.file_name().unwrap_or_default().to_string_lossy());
        match File::create_new(FILE).and_then(|mut file| file.write_all(stack.as_bytes())) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("{FILE} already exists; it is unchanged")
            }
            written => written.with_context(|| format!("cannot write {FILE}"))?,
        }
        if global.json {
            return output::json(&serde_json::json!({ "file": FILE }));
        }
        output::line(format_args!("wrote {FILE}; start it with `tidemill run {FILE}`"))
    }
}
