//! `tidemill completions`

use clap::CommandFactory;

use crate::{Cli, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell that will read the script
    shell: clap_complete::Shell,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "tidemill", &mut script);
        output::verbatim(&String::from_utf8(script)?)
    }
}
