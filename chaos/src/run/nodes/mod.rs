//! The processes that the faults strike. Each is this same program, started with the hidden `node` command.

mod producer;
pub(crate) mod scheduler;
mod worker;

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::app;
use crate::journal::Journal;

/// How long handlers may go on after a SIGTERM. Some take longer, and so are handed back.
const GRACE: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Role {
    Producer,
    Worker,
    Scheduler,
}

impl Role {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Producer => "producer",
            Self::Worker => "worker",
            Self::Scheduler => "scheduler",
        }
    }

    /// The name of a process's journal and log, and its worker id.
    pub(crate) fn process_name(self, number: u32) -> String {
        format!("{}-{number}", self.as_str())
    }
}

#[derive(clap::Args)]
pub(crate) struct Args {
    role: Role,
    /// Unique within the run, and never 0
    number: u32,
    seed: u64,
    url: String,
    folder: PathBuf,
}

impl Args {
    pub(crate) async fn run(self) -> Result<()> {
        // Scripted failures would drown everything else.
        let filter = "warn,tidemill_worker::engine::outcome=off";
        tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).init();
        let name = self.role.process_name(self.number);
        let journal = Journal::create(&self.folder, &name)?;
        let database = persist(|| app::connect(&self.url)).await;
        let mut terminate = signal(SignalKind::terminate())?;
        match self.role {
            Role::Producer => producer::run(database, journal, self.number, self.seed).await,
            Role::Worker => worker::run(database, journal, &name, terminate.recv()).await,
            Role::Scheduler => scheduler::run(database, journal, terminate.recv()).await,
        }
    }
}

/// Tries until it works, since a process may start in the middle of an outage.
async fn persist<T, E: Display, F: Future<Output = Result<T, E>>>(mut attempt: impl FnMut() -> F) -> T {
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => eprintln!("trying again: {error}"),
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
