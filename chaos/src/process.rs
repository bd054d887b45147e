//! Child processes that can be killed, stopped and continued, and that never outlive their parent.

use std::ffi::OsStr;
use std::io;
use std::process::{Child, Command, ExitStatus};
use std::sync::{LazyLock, mpsc};
use std::thread;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

type Request = (Command, mpsc::Sender<io::Result<Child>>);

/// Linux sends the parent-death signal when the *thread* that started a child ends, so one lasting thread starts all.
static STARTER: LazyLock<mpsc::Sender<Request>> = LazyLock::new(|| {
    let (sender, requests) = mpsc::channel::<Request>();
    thread::spawn(move || {
        for (mut command, answer) in requests {
            let _ = answer.send(command.spawn());
        }
    });
    sender
});

/// A running child. Dropping it kills it.
pub struct Process(Child);

impl Process {
    /// A command for `program` that the kernel kills when this process dies, even while it is stopped.
    pub fn command(program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL", "--"]).arg(program);
        command
    }

    /// Starts a command made by [`Process::command`].
    pub fn spawn(command: Command) -> Result<Self> {
        let (answer, child) = mpsc::channel();
        STARTER.send((command, answer)).ok().context("the starter thread has ended")?;
        Ok(Self(child.recv()?.context("cannot start setpriv, which comes with util-linux")?))
    }

    /// The child itself, for its id and its pipes.
    pub fn child(&mut self) -> &mut Child {
        &mut self.0
    }

    /// Sends SIGKILL and waits until the process is gone.
    pub fn kill(&mut self) -> Result<ExitStatus> {
        self.0.kill()?;
        Ok(self.0.wait()?)
    }

    /// Sends SIGSTOP.
    pub fn pause(&mut self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    /// Sends SIGCONT.
    pub fn resume(&mut self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// Sends SIGTERM, and does not wait.
    pub fn terminate(&mut self) -> Result<()> {
        self.signal(Signal::TERM)
    }

    /// How the process ended, if it has.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.0.try_wait()?)
    }

    fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once a child has been waited for, its id may be another process's.
        if self.exit_status()?.is_none() {
            kill_process(Pid::from_child(&self.0), signal)?;
        }
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}
