//! Writes the log from a thread of its own.
//!
//! A worker logs from the thread that renews its leases. Were that to wait for a reader of standard error that has
//! stalled, the leases would lapse and their messages would run twice.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};

/// Lines are dropped while this much is waiting for the reader.
const MOST_BYTES: usize = 16 << 20;

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    dropped: AtomicUsize,
}

/// Takes a line in each write, and never waits.
#[derive(Clone)]
pub(crate) struct Lines {
    /// `None` ends the thread.
    sender: Sender<Option<Vec<u8>>>,
    backlog: Arc<Backlog>,
}

/// Dropping it writes out what is left.
pub(crate) struct LogThread {
    pub(crate) lines: Lines,
    thread: Option<JoinHandle<()>>,
}

impl LogThread {
    pub(crate) fn start() -> io::Result<Self> {
        let (sender, receiver) = channel();
        let lines = Lines { sender, backlog: Arc::default() };
        let backlog = lines.backlog.clone();
        let thread =
            thread::Builder::new().name("tidemill-log".into()).spawn(move || pass_on(&receiver, &backlog))?;
        Ok(Self { lines, thread: Some(thread) })
    }
}

fn pass_on(lines: &Receiver<Option<Vec<u8>>>, backlog: &Backlog) {
    let write = |line: Vec<u8>| {
        // There is nowhere left to report a failure to.
        _ = io::stderr().write_all(&line);
        if backlog.bytes.fetch_sub(line.len(), Relaxed) - line.len() < MOST_BYTES / 2
            && let dropped @ 1.. = backlog.dropped.swap(0, Relaxed)
        {
            tracing::warn!(dropped, "standard error was read too slowly, so lines of the log were dropped");
        }
    };
    lines.iter().map_while(|line| line).for_each(write);
    // That warning may have come after the end.
    lines.try_iter().flatten().collect::<Vec<_>>().into_iter().for_each(write);
}

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.backlog.bytes.load(Relaxed) < MOST_BYTES {
            self.backlog.bytes.fetch_add(line.len(), Relaxed);
            // It fails only as the process ends.
            _ = self.sender.send(Some(line.to_vec()));
        } else {
            self.backlog.dropped.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for LogThread {
    fn drop(&mut self) {
        _ = self.lines.sender.send(None);
        _ = self.thread.take().map(JoinHandle::join);
    }
}
