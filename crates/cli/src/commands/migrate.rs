use super::{migrate_db, migrate_meta};
use crate::Global;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Create or update the tables of the database
    Db(migrate_db::Args),
    /// List or make the edits that definitions for older ObjectStack schemas need
    Meta(migrate_meta::Args),
}

impl Command {
    pub(crate) async fn run(self, global: &Global) -> anyhow::Result<()> {
        match self {
            Self::Db(args) => args.run(global).await,
            Self::Meta(args) => args.run(global),
        }
    }
}
