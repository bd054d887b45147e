//! Each process's own record of what it did. A line is one write to a file, so it survives a SIGKILL.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use chrono::Utc;
use serde::{Deserialize, Serialize};
use tidemill_queue_db::{MessageId, Published};

use crate::task::{Serial, Task};

const EXTENSION: &str = "journal";

/// Microseconds since 1970. All processes and the database share the machine's clock.
pub(crate) type Micros = i64;

pub(crate) fn now() -> Micros {
    Utc::now().timestamp_micros()
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    /// Written before a publish. Unless an answer follows, its outcome is unknown.
    Offered(Vec<Task>),
    /// The receipts for this process's last offer.
    Acknowledged(Vec<Published>),
    /// This process's last offer was rolled back, or got an error that promises that nothing was stored.
    Refused,
    CancelAsked(Serial),
    CancelAcknowledged(Serial),
    /// A handler began.
    Started {
        lease: LeaseId,
        serial: Serial,
        lapses: u32,
    },
    /// A handler is about to return.
    Replied(LeaseId, Reply),
    /// The worker told the application that this delivery completed its message.
    ReportedComplete(LeaseId),
    /// A scheduled job's handler began.
    Fired {
        job: String,
        instant: Micros,
        message: MessageId,
    },
}

/// A message and the token of one claim.
pub(crate) type LeaseId = (MessageId, i64);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Reply {
    Success,
    /// A failure, a snooze or an interruption.
    Setback,
    /// It goes on to complete in its own transaction, and snoozes if that fails.
    Transaction,
}

pub(crate) struct Journal(File);

impl Journal {
    pub(crate) fn create(folder: &Path, process: &str) -> Result<Self> {
        let path = folder.join(process).with_extension(EXTENSION);
        Ok(Self(File::options().create_new(true).append(true).open(path)?))
    }

    /// # Panics
    /// If it cannot be written, as a process that goes on unrecorded would look like a fault of the queue.
    pub(crate) fn write(&self, event: &Event) {
        let line = serde_json::to_string(&(now(), event)).expect("events are plain data") + "\n";
        (&self.0).write_all(line.as_bytes()).expect("cannot write the journal");
    }
}

/// One process's name, and its events in order.
pub(crate) type Account = (String, Vec<(Micros, Event)>);

pub(crate) fn read_all(folder: &Path) -> Result<Vec<Account>> {
    let mut accounts = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if let Some(process) = path.file_stem().filter(|_| path.extension().is_some_and(|it| it == EXTENSION))
        {
            let text = fs::read_to_string(&path)?;
            // A kill may cut the last line short. What that line announced has then not been done.
            let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            let events = lines.map(serde_json::from_str).collect::<Result<_, _>>();
            accounts
                .push((process.display().to_string(), events.with_context(|| path.display().to_string())?));
        }
    }
    Ok(accounts)
}
