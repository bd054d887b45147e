//! SIGINT and SIGTERM.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

const ECHO_TIME: Duration = Duration::from_millis(20);

/// From the moment that this exists, the two signals no longer end the process.
pub(crate) struct Signals([Signal; 2]);

impl Signals {
    pub(crate) fn listen() -> Result<Self> {
        let listen = |kind| signal(kind).context("cannot listen for signals");
        Ok(Self([listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?]))
    }

    pub(crate) async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }

    /// Drops repeats of the signal just taken. `timeout` and its like send theirs to the process and to its group.
    pub(crate) async fn ignore_echoes(&mut self) {
        while tokio::time::timeout(ECHO_TIME, self.next()).await.is_ok() {}
    }
}
