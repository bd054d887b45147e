//! A program's process group, which ends with its attempt or with this process, whichever comes first.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};

/// Remembers the last line of its input, and kills that group when the input closes.
///
/// A process that gets SIGKILL can clean nothing up, but the kernel closes its pipes. Linux's parent-death signal
/// would reach only the direct child.
const WATCHDOG: &str = r#"trap '' HUP INT TERM
while read -r line; do group=$line; done
[ -z "$group" ] || kill -s KILL -- "-$group""#;

/// Watchdogs between programs. Reusing them halves the processes started for each message.
static IDLE: Mutex<Vec<Watchdog>> = Mutex::new(Vec::new());

struct Watchdog(Child);

impl Watchdog {
    fn hire() -> io::Result<Self> {
        while let Some(mut idle) = IDLE.lock().pop() {
            if idle.0.try_wait()?.is_none() {
                return Ok(idle);
            }
        }
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", WATCHDOG, "tidemill-watchdog"]).env_clear().current_dir("/").process_group(0);
        let started = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        started.map(Self).map_err(|error| io::Error::other(format!("its watchdog needs /bin/sh: {error}")))
    }

    fn watch(&mut self, group: Option<Pid>) -> io::Result<()> {
        let line = group.map_or_else(|| "\n".to_owned(), |group| format!("{}\n", group.as_raw_nonzero()));
        self.0.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(line.as_bytes())
    }
}

/// Everything that a program has started. Dropping this kills what is left of it.
pub(super) struct Group {
    leader: Pid,
    watchdog: Option<Watchdog>,
}

impl Group {
    /// Starts `command` as the leader of a new group.
    pub(super) fn start(command: &mut tokio::process::Command) -> io::Result<(tokio::process::Child, Self)> {
        let mut watchdog = Watchdog::hire()?;
        let child = match command.process_group(0).spawn() {
            Ok(child) => child,
            Err(error) => {
                IDLE.lock().push(watchdog);
                return Err(error);
            }
        };
        let leader = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let watched = watchdog.watch(leader);
        let group = Self { leader: leader.ok_or(io::ErrorKind::NotFound)?, watchdog: Some(watchdog) };
        watched.map(|()| (child, group))
    }

    pub(super) fn signal(&self, signal: Signal) {
        // This fails when the group has no members left, which is what is wanted.
        let _ = kill_process_group(self.leader, signal);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        if let Some(mut watchdog) = self.watchdog.take() {
            // A watchdog that cannot be told has died, and the next hire reaps it.
            let _ = watchdog.watch(None);
            IDLE.lock().push(watchdog);
        }
    }
}
