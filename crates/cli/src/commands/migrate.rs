use super::migrate_meta;
use crate::Global;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List or make the edits that definitions for older ObjectStack schemas need
    Meta(migrate_meta::Args),
}

impl Command {
    pub(crate) fn run(self, global: &Global) -> anyhow::Result<()> {
        match self {
            Self::Meta(args) => args.run(global),
        }
    }
}
