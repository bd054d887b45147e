//! Workers in this process or in processes of their own, and what they have handled.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use crate::sample::{HANDLER_TIME, Start, take_starts};
use crate::{Contender, Figures};

const REPORT_INTERVAL: Duration = Duration::from_millis(2);
/// How long the database may take to show as done what has been handled.
const SETTLING_TIME: Duration = Duration::from_secs(60);

pub(crate) struct Workers {
    /// Each ends when its input closes. With none, the worker is in this process.
    processes: Vec<Child>,
    reports: mpsc::Receiver<(usize, Vec<Start>)>,
    seen: Vec<bool>,
    /// How many different messages have been handled.
    pub(crate) handled: u64,
    /// How many of them each worker handled.
    pub(crate) shares: Vec<u64>,
    /// How long each waited, in milliseconds.
    pub(crate) waits: Vec<f64>,
}

impl Workers {
    /// Starts `count` copies of this process, which connect and then wait for [`start`](Self::start).
    pub(crate) fn prepare(count: usize, handler_ms: u64) -> Result<Self> {
        let (sender, reports) = mpsc::channel();
        let mut processes = Vec::new();
        for index in 0..count {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(std::env::args_os().skip(1)).arg(format!("--worker={handler_ms}"));
            let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
            let mut lines = BufReader::new(process.stdout.take().context("no output")?).lines();
            lines.next().context("a worker process did not start")??;
            let sender = sender.clone();
            std::thread::spawn(move || {
                lines.try_for_each(|line| anyhow::Ok(sender.send((index, serde_json::from_str(&line?)?))?))
            });
            processes.push(process);
        }
        let shares = vec![0; count.max(1)];
        Ok(Self { processes, reports, seen: Vec::new(), handled: 0, shares, waits: Vec::new() })
    }

    pub(crate) async fn start(&mut self, contender: &dyn Contender) -> Result<()> {
        if self.processes.is_empty() {
            return contender.start_worker().await;
        }
        let mut inputs = self.processes.iter_mut().filter_map(|process| process.stdin.as_mut());
        Ok(inputs.try_for_each(|input| writeln!(input))?)
    }

    /// Waits until `count` messages have been handled, and says whether that was before `deadline`.
    /// The database is not asked, so waiting costs every contender the same.
    pub(crate) async fn wait_for(&mut self, count: u64, deadline: Instant) -> bool {
        loop {
            for (worker, starts) in self.reports.try_iter().chain([(0, take_starts())]) {
                for (number, waited) in starts {
                    self.seen.resize(self.seen.len().max(number as usize + 1), false);
                    if !std::mem::replace(&mut self.seen[number as usize], true) {
                        self.handled += 1;
                        self.shares[worker] += 1;
                        self.waits.push(waited as f64 / 1000.0);
                    }
                }
            }
            if self.handled >= count || Instant::now() >= deadline {
                return self.handled >= count;
            }
            sleep(REPORT_INTERVAL).await;
        }
    }

    /// The most memory that the first worker process has used so far.
    pub(crate) fn peak_memory_mb(&self) -> Option<f64> {
        peak_memory_mb(self.processes.first()?.id())
    }
}

/// When the database first showed all `count` messages as done. That is the time of asking, since a query sees the
/// database as it was then, so a contender whose tables are slow to count is not charged for it.
pub(crate) async fn shown_done_at(contender: &dyn Contender, count: u64) -> Result<Instant> {
    let deadline = Instant::now() + SETTLING_TIME;
    loop {
        let asked = Instant::now();
        if contender.shows_done(count).await? {
            return Ok(asked);
        }
        ensure!(
            asked < deadline,
            "every message was handled, but the database does not show them all as done"
        );
        sleep(REPORT_INTERVAL).await;
    }
}

/// The life of a worker process.
pub(crate) async fn serve(contender: &dyn Contender, handler_time: Duration) -> Result<Figures> {
    HANDLER_TIME.get_or_init(|| handler_time);
    writeln!(io::stdout(), "ready")?;
    io::stdin().read_line(&mut String::new())?;
    std::thread::spawn(|| {
        io::stdin().lines().for_each(drop);
        std::process::exit(0)
    });
    contender.start_worker().await?;
    loop {
        sleep(REPORT_INTERVAL).await;
        let starts = take_starts();
        if !starts.is_empty() && writeln!(io::stdout(), "{}", serde_json::to_string(&starts)?).is_err() {
            std::process::exit(0);
        }
    }
}

/// The most resident memory that a running process has had. Only Linux tells.
pub fn peak_memory_mb(process: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kibibytes.parse::<f64>().ok()? * 1024.0 / 1e6)
}
