//! Stacks that are stored in the database, and that every node runs.

mod package;
pub(crate) mod stored;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tidemill_queue_db::adapter::check_name;
use tidemill_queue_db::{Database, Queue};
use tidemill_records::backend::Backend;
use tidemill_scheduler::Jobs;
use tidemill_spec::Posture;

pub use self::package::Package;
use crate::node::binding::admitted_jobs;
use crate::tables::{Declared, Tables};
use crate::{Error, Result};

/// What is listed about an installed package.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Installed {
    /// Its `manifest.id`, which the names of its jobs are scoped to.
    pub id: String,
    /// Its name for people.
    pub name: Option<String>,
    /// Its version.
    pub version: Option<String>,
    /// When it was last installed.
    pub installed_at: DateTime<Utc>,
    /// The names of the jobs that the install scheduled.
    pub jobs: Vec<String>,
    /// Differs with each install, which is how nodes notice one.
    pub revision: String,
}

/// The packages of one database. Running nodes follow its changes within a second.
#[derive(Clone)]
pub struct Packages {
    queue: Queue,
    tables: Tables,
}

impl Packages {
    /// The packages of `database`, whose objects are kept there too.
    pub async fn of(database: &Database) -> Result<Self> {
        Ok(Self { queue: Queue::clone(database), tables: Tables::beside(database).await? })
    }

    /// The packages of any queue, whose objects are kept by `backend`.
    pub fn on(queue: &Queue, backend: impl Backend + Clone) -> Self {
        Self { queue: queue.clone(), tables: Tables::in_backend(backend) }
    }

    /// Creates the package's tables and schedules its jobs, in place of any package with its id.
    ///
    /// Jobs that it no longer has are cancelled, and the others keep their history.
    pub async fn install(&self, Package { manifest, stack }: &Package) -> Result<Installed> {
        let id = manifest.id();
        check_name("package id", id)?;
        let declared = Declared::by(stack, Posture::Single)?;
        let jobs = admitted_jobs(id, stack, &self.tables.open(&declared).await?).await?;
        let installed = Installed {
            id: id.to_owned(),
            name: manifest.name().map(str::to_owned),
            version: manifest.version().map(str::to_owned),
            installed_at: self.queue.adapter().now().await?,
            jobs: jobs.iter().map(|job| job.name().to_owned()).collect(),
            revision: format!("{:016x}", rand::random::<u64>()),
        };
        declared.announce(&self.queue, id).await?;
        // The jobs go first, so that a node with a stricter posture has the last word on them.
        Jobs::new(&self.queue).define(id, &jobs, false).await?;
        stored::put(&self.queue, &installed, stack).await?;
        Ok(installed)
    }

    /// The installed packages, by id.
    pub async fn list(&self) -> Result<Vec<Installed>> {
        let labels = stored::labels(&self.queue).await?;
        labels
            .iter()
            .map(|(id, label)| label.decode().map_err(|error| Error::unreadable(id, error)))
            .collect()
    }

    /// Cancels the package's jobs and forgets it. Its history, tables and records stay.
    pub async fn uninstall(&self, id: &str) -> Result<()> {
        if !stored::labels(&self.queue).await?.contains_key(id) {
            return Err(Error::NotInstalled(id.to_owned()));
        }
        Jobs::new(&self.queue).define(id, &[], false).await?;
        stored::remove(&self.queue, id).await
    }
}
