//! One file a command. Each has its arguments as `Args`, and a `run`.

mod completions;

use crate::Global;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    pub(crate) async fn run(self, global: &Global) -> anyhow::Result<()> {
        match self {
            Self::Completions(args) => args.run(),
        }
    }
}
