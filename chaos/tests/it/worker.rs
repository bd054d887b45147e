//! Starts `scripted-worker` processes, and reads what they print.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::ExitStatus;

use tidemill_chaos::Process;
use tidemill_queue_db::{Message, MessageId};

use crate::site::{Address, Site, until};

/// A message for the queue `q`, with a step for each worker that is named.
pub(crate) fn script<const N: usize>(steps: [(&str, &str); N]) -> Message {
    Message::new("q", &BTreeMap::from(steps))
}

/// A message that succeeds at once.
pub(crate) fn plain(queue: &str) -> Message {
    Message::new(queue, &serde_json::json!({}))
}

pub(crate) struct Worker {
    pub(crate) process: Process,
    log: PathBuf,
    gate: PathBuf,
}

impl Worker {
    pub(crate) fn start(address: &Address, id: &str, options: &str) -> Self {
        let folder = address.folder.path();
        let (log, gate) = (folder.join(format!("{id}.log")), folder.join(format!("{id}.gate")));
        let output = File::create(&log).unwrap();
        let mut command = Process::command(env!("CARGO_BIN_EXE_scripted-worker"));
        command.args([&address.url, id]).arg(&gate).args(options.split_whitespace()).current_dir(folder);
        command.stdout(output.try_clone().unwrap()).stderr(output);
        Self { process: Process::spawn(command).unwrap(), log, gate }
    }

    /// Lets its waiting steps go on.
    pub(crate) fn open_gate(&self) {
        File::create(&self.gate).unwrap();
    }

    pub(crate) fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    pub(crate) fn starts(&self) -> usize {
        self.output().matches("started ").count()
    }

    pub(crate) async fn prints(&self, text: &str) {
        until(&format!("a worker prints {text:?}"), async || self.output().contains(text)).await;
    }

    pub(crate) async fn has_started(&self, ids: &[MessageId]) {
        for id in ids {
            self.prints(&format!("started {id}\n")).await;
        }
    }

    pub(crate) async fn exit(&mut self) -> ExitStatus {
        until("a worker exits", async || self.process.exit_status().unwrap().is_some()).await;
        self.process.exit_status().unwrap().unwrap()
    }

    /// Stops the process, though never inside a SQLite write, which would stop every other writer as well.
    pub(crate) async fn freeze(&mut self, site: &Site) {
        let _lock = site.write_lock().await;
        self.process.pause().unwrap();
        let threads = format!("/proc/{}/task", self.process.child().id());
        let is_stopped = |thread: fs::DirEntry| {
            fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| stat.contains(") T "))
        };
        until("a worker has stopped", async || fs::read_dir(&threads).unwrap().flatten().all(is_stopped))
            .await;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let output = self.output();
            let tail: Vec<_> = output.lines().rev().take(20).collect();
            eprintln!("{}, newest first: {tail:#?}", self.log.display());
        }
    }
}
