//! One file a command. Each has its arguments as `Args`, and a `run`.

mod completions;
mod init;
mod migrate;
mod migrate_meta;
mod next;
mod schema;
mod validate;

use crate::Global;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Write a starter stack.yaml
    Init(init::Args),
    /// Check stack files, and report every fault with its place and a remedy
    Validate(validate::Args),
    /// Say schedules in words, and list their coming fires
    Next(next::Args),
    /// Print a JSON Schema
    Schema(schema::Args),
    /// Bring a database or a stack file up to date
    #[command(subcommand)]
    Migrate(migrate::Command),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    pub(crate) async fn run(self, global: &Global) -> anyhow::Result<()> {
        match self {
            Self::Init(args) => args.run(),
            Self::Validate(args) => args.run(global),
            Self::Next(args) => args.run(global),
            Self::Schema(args) => args.run(),
            Self::Migrate(command) => command.run(global),
            Self::Completions(args) => args.run(),
        }
    }
}
