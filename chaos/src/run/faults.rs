//! The faults. Each node, and the database, has a thread and a seeded sequence of its own, so faults overlap.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use tidemill_chaos::{Process, Proxy, Server};
use tidemill_queue_db::Database;

use crate::app::{self, LEASE};
use crate::journal::{Micros, now};
use crate::nodes::Role;

/// How long a worker may take to stop before it is killed.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Kill,
    Pause,
    Terminate,
    Cut,
    Stall,
    Blackhole,
    Delay,
    DropReply,
    DatabaseCrash,
    DatabaseLock,
}

/// A fault that was dealt.
#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) kind: Kind,
    /// The process that it struck, unless it may have held up all of them.
    pub(crate) victim: Option<String>,
    pub(crate) from: Micros,
    pub(crate) until: Micros,
}

/// What all threads of a run share.
pub(crate) struct Stage<'a> {
    pub(crate) folder: &'a Path,
    pub(crate) seed: u64,
    /// `None` on SQLite.
    pub(crate) server: Option<&'a Server>,
    pub(crate) url: &'a str,
    pub(crate) until: Instant,
    pub(crate) processes_started: AtomicU32,
}

impl Stage<'_> {
    /// Sleeps, and says whether the faults go on afterwards.
    fn rest(&self, duration: Duration) -> bool {
        sleep(duration.min(self.until.saturating_duration_since(Instant::now())));
        Instant::now() < self.until
    }

    /// Crashes PostgreSQL, or locks the SQLite file, about three times a minute and at least once.
    pub(crate) fn trouble_database(
        &self,
        mut random: StdRng,
        database: &Database,
        runtime: &tokio::runtime::Handle,
    ) -> Result<Vec<Fault>> {
        let mut faults = Vec::new();
        let mut calm = Duration::from_secs(random.random_range(2..4));
        while self.rest(calm) {
            let (from, duration) = (now(), LEASE.mul_f64(random.random_range(0.0..1.5)));
            let kind = if let Some(server) = self.server {
                server.crash()?;
                sleep(duration);
                server.resume()?;
                Kind::DatabaseCrash
            } else if runtime.block_on(app::hold_write_lock(database, duration)).is_ok() {
                Kind::DatabaseLock
            } else {
                // A paused process has the lock.
                continue;
            };
            faults.push(Fault { kind, victim: None, from, until: now() });
            calm = Duration::from_secs(random.random_range(8..30));
        }
        Ok(faults)
    }

    fn start(&self, role: Role, proxy: Option<&Proxy>) -> Result<(String, Process)> {
        let number = self.processes_started.fetch_add(1, Ordering::Relaxed) + 1;
        let name = role.process_name(number);
        let url = proxy.map_or_else(|| self.url.to_owned(), Proxy::postgres_url);
        // This path still leads to the running program after a build has replaced its file.
        let mut command = Process::command(format!("/proc/{}/exe", std::process::id()));
        command.args(["node", role.as_str(), &number.to_string(), &self.seed.to_string(), &url]);
        let log = File::create(self.folder.join(&name).with_extension("log"))?;
        command.arg(self.folder).stdout(log.try_clone()?).stderr(log);
        Ok((name, Process::spawn(command)?))
    }
}

/// One place in the fleet. Its process is replaced whenever a fault ends it.
pub(crate) struct Node {
    pub(crate) role: Role,
    name: String,
    process: Process,
    proxy: Option<Proxy>,
}

impl Node {
    pub(crate) fn start(stage: &Stage<'_>, role: Role) -> Result<Self> {
        let proxy = stage.server.map(|server| Proxy::start(server.port())).transpose()?;
        let (name, process) = stage.start(role, proxy.as_ref())?;
        Ok(Self { role, name, process, proxy })
    }

    /// Deals faults until the time is up, and leaves the node healthy.
    pub(crate) fn trouble(&mut self, stage: &Stage<'_>, mut random: StdRng) -> Result<Vec<Fault>> {
        let mut kinds = vec![Kind::Kill, Kind::Kill, Kind::Pause, Kind::Pause];
        if self.role == Role::Worker {
            kinds.extend([Kind::Pause, Kind::Terminate]);
        }
        if self.proxy.is_some() {
            kinds.extend([Kind::Cut, Kind::Stall, Kind::Blackhole, Kind::Delay, Kind::DropReply]);
        }
        let mut faults = Vec::new();
        while stage.rest(Duration::from_millis(random.random_range(1000..9000))) {
            self.ensure_alive()?;
            let kind = *kinds.choose(&mut random).context("no kinds of fault")?;
            // A process that is paused inside a SQLite transaction keeps every other from writing.
            let victim = (kind != Kind::Pause || self.proxy.is_some()).then(|| self.name.clone());
            let from = now();
            self.suffer(stage, kind, LEASE.mul_f64(random.random_range(0.2..2.2)))?;
            faults.push(Fault { kind, victim, from, until: now() });
        }
        Ok(faults)
    }

    pub(crate) fn ensure_alive(&mut self) -> Result<()> {
        match self.process.exit_status()? {
            Some(status) => bail!("{0} ended by itself ({status}); see {0}.log", self.name),
            None => Ok(()),
        }
    }

    fn suffer(&mut self, stage: &Stage<'_>, kind: Kind, duration: Duration) -> Result<()> {
        match (kind, &self.proxy) {
            (Kind::Kill, _) => self.replace(stage, duration / 10)?,
            (Kind::Terminate, _) => {
                self.process.terminate()?;
                let deadline = Instant::now() + STOP_PATIENCE;
                while self.process.exit_status()?.is_none() && Instant::now() < deadline {
                    sleep(Duration::from_millis(50));
                }
                self.replace(stage, Duration::ZERO)?;
            }
            (Kind::Pause, _) => {
                self.process.pause()?;
                sleep(duration);
                self.process.resume()?;
            }
            (Kind::Cut, Some(proxy)) => proxy.cut(),
            (Kind::Stall, Some(proxy)) => {
                proxy.stall(true);
                sleep(duration);
                proxy.stall(false);
            }
            (Kind::Blackhole, Some(proxy)) => {
                proxy.blackhole();
                sleep(duration);
                proxy.cut();
            }
            (Kind::Delay, Some(proxy)) => {
                proxy.delay(duration / 20);
                sleep(duration);
                proxy.delay(Duration::ZERO);
            }
            (Kind::DropReply, Some(proxy)) => {
                // A request that names this queue is a publish or a claim.
                proxy.drop_reply_to(if self.role == Role::Scheduler { "tick" } else { "plain" });
                sleep(duration / 2);
            }
            _ => bail!("{kind:?} cannot strike {}", self.name),
        }
        Ok(())
    }

    fn replace(&mut self, stage: &Stage<'_>, after: Duration) -> Result<()> {
        self.process.kill()?;
        sleep(after);
        (self.name, self.process) = stage.start(self.role, self.proxy.as_ref())?;
        Ok(())
    }
}
