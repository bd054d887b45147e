//! A program's process group, which ends with its attempt or with this process, whichever comes first.

use std::io::{self, PipeWriter, Write};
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

struct Watchdog {
    shell: Child,
    input: PipeWriter,
}

impl Watchdog {
    fn hire() -> io::Result<Self> {
        while let Some(mut idle) = IDLE.lock().pop() {
            if idle.shell.try_wait()?.is_none() {
                return Ok(idle);
            }
        }
        let (lines, input) = io::pipe()?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", WATCHDOG, "tidemill-watchdog"]).env_clear().current_dir("/").process_group(0);
        let started = shell.stdin(lines).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let shell =
            started.map_err(|error| io::Error::other(format!("its watchdog needs /bin/sh: {error}")))?;
        Ok(Self { shell, input })
    }

    /// Starts `command`, whose process names itself to the watchdog before it runs the program. Were this process to
    /// do that afterwards, it could be killed in between.
    #[allow(unsafe_code, reason = "only `pre_exec` runs between fork and exec")]
    fn start(&self, command: &mut tokio::process::Command) -> io::Result<tokio::process::Child> {
        let mut input = self.input.try_clone()?;
        // SAFETY: the closure calls only `getpid` and `write`, and formatting an integer neither allocates nor locks.
        unsafe { command.pre_exec(move || writeln!(input, "{}", std::process::id())) };
        command.process_group(0).spawn()
    }

    fn dismiss(mut self) {
        // A watchdog that cannot be told has died, and the next hire reaps it.
        let _ = self.input.write_all(b"\n");
        IDLE.lock().push(self);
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
        let watchdog = Watchdog::hire()?;
        let child = match watchdog.start(command) {
            Ok(child) => child,
            Err(error) => {
                watchdog.dismiss();
                return Err(error);
            }
        };
        let leader =
            child.id().and_then(|id| Pid::from_raw(id.cast_signed())).ok_or(io::ErrorKind::NotFound)?;
        Ok((child, Self { leader, watchdog: Some(watchdog) }))
    }

    pub(super) fn signal(&self, signal: Signal) {
        // This fails when the group has no members left, which is what is wanted.
        let _ = kill_process_group(self.leader, signal);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        if let Some(watchdog) = self.watchdog.take() {
            watchdog.dismiss();
        }
    }
}
