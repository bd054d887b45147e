//! `tidemill package`

use std::path::PathBuf;

use anyhow::Result;
use chrono::SecondsFormat;
use tidemill_stack::{Installed, Package, Packages};

use crate::{Global, output};

#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// Store a stack of body and pull jobs in the database, for every node to run
    Install {
        /// The stack file; it replaces an installed package with the same manifest.id
        #[arg(value_parser = crate::arguments::file())]
        file: PathBuf,
    },
    /// List the installed packages
    List,
    /// Cancel a package's jobs and remove it; its history and records stay
    Uninstall {
        /// Its manifest.id
        id: String,
    },
}

impl Args {
    pub(crate) async fn run(self, global: &Global) -> Result<()> {
        match self {
            Self::Install { file } => {
                let package = Package::read(file)?;
                let installed = Packages::of(&global.open_to_write().await?).await?.install(&package).await?;
                if global.json {
                    return output::json(&installed);
                }
                let jobs = output::count(installed.jobs.len() as u64, "job");
                output::line(format_args!("installed {} with {jobs}", output::escape(&installed.id)))
            }
            Self::List => {
                let packages = Packages::of(&global.open_to_read().await?).await?.list().await?;
                if global.json {
                    return output::json(&packages);
                }
                output::table(&["ID", "NAME", "VERSION", "INSTALLED", "JOBS"], packages.into_iter().map(row))
            }
            Self::Uninstall { id } => {
                Packages::of(&global.open_to_operate().await?).await?.uninstall(&id).await?;
                output::changed(global.json, "uninstalled", 1, "package")
            }
        }
    }
}

fn row(package: Installed) -> [String; 5] {
    [
        package.id,
        package.name.unwrap_or_default(),
        package.version.unwrap_or_default(),
        package.installed_at.to_rfc3339_opts(SecondsFormat::Secs, true),
        output::shorten(&package.jobs.join(", ")),
    ]
}
