//! Working off a backlog.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::database::Observer;
use crate::workers::{Workers, shown_done_at};
use crate::{Contender, Figures, Run, load};

/// A slower drain is rated on the messages that it had handled by then.
const CUT_OFF: Duration = Duration::from_secs(60);

/// A backlog, and how it is worked.
#[derive(Clone, Copy)]
pub struct Drain {
    pub(crate) count: u64,
    pub(crate) padding: usize,
    pub(crate) hold_snapshot: bool,
    /// With none, the worker is in the measuring process.
    pub(crate) processes: usize,
    pub(crate) handler_ms: u64,
}

impl Drain {
    /// 100,000 small messages and one worker.
    pub const PLAIN: Self =
        Self { count: 100_000, padding: 0, hold_snapshot: false, processes: 0, handler_ms: 0 };

    /// Loads the backlog, then times from the workers' start until the database shows every message as done.
    pub async fn measure(self, run: &Run, contender: &dyn Contender) -> Result<Figures> {
        let count = run.count(self.count);
        let mut figures = Figures::from([("publishRate", load(contender, count, self.padding).await?)]);
        let mut observer = Observer::connect(&run.db).await?;
        if contender.is_peer() {
            observer.execute("ANALYZE").await?;
        }
        let _snapshot =
            if self.hold_snapshot { Some(Observer::holding_snapshot(&run.db).await?) } else { None };
        let mut workers = Workers::prepare(self.processes, self.handler_ms)?;
        let wal_before = observer.wal_bytes().await?;

        let started = Instant::now();
        workers.start(contender).await?;
        let ended = if workers.wait_for(count, started + CUT_OFF).await {
            shown_done_at(contender, count).await?
        } else {
            figures.insert("cutOffSeconds", CUT_OFF.as_secs_f64());
            Instant::now()
        };

        let handled = workers.handled as f64;
        figures.insert("rate", handled / (ended - started).as_secs_f64());
        let wal =
            observer.wal_bytes().await?.zip(wal_before).map(|(after, before)| (after - before) / handled);
        figures.extend(wal.map(|bytes| ("walBytes", bytes)));
        figures.extend(workers.peak_memory_mb().map(|peak| ("memoryMb", peak)));
        if self.processes > 1 {
            let least = workers.shares.iter().min().copied().unwrap_or_default();
            figures.insert("leastSharePercent", least as f64 * self.processes as f64 / handled * 100.0);
        }
        Ok(figures)
    }
}
