//! The workloads that Tidemill and its peers share. One process measures one workload on one [`Contender`].

mod database;
mod drain;
mod pickup;
mod publish;
mod sample;
mod workers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
pub use async_trait::async_trait;

pub use crate::drain::Drain;
pub use crate::publish::{load, repeat_concurrently};
pub use crate::sample::{Sample, handle};
pub use crate::workers::peak_memory_mb;

/// What a workload measured, by name.
pub type Figures = BTreeMap<&'static str, f64>;

/// A job queue under measurement, migrated and empty.
#[async_trait]
pub trait Contender: Send + Sync {
    /// Stores one message durably.
    async fn publish(&self, sample: Sample) -> Result<()>;

    /// Stores these messages durably, by the fastest way that the queue has.
    async fn publish_batch(&self, samples: Vec<Sample>) -> Result<()>;

    /// Starts a worker that gives each message to [`handle`] until the process ends.
    async fn start_worker(&self) -> Result<()>;

    /// Whether the database shows all `count` published messages as done.
    async fn shows_done(&self, count: u64) -> Result<bool>;

    /// Whether this is a peer. Peers get an `ANALYZE` after loading and shorter steady runs.
    fn is_peer(&self) -> bool {
        true
    }
}

/// The arguments of one measurement.
#[derive(clap::Args)]
pub struct Run {
    /// The workload's name
    pub workload: String,
    /// An empty database, which is left full: postgres://…, sqlite:PATH or memory
    #[arg(long, value_name = "URL")]
    pub db: String,
    /// Multiply every size and duration by this
    #[arg(long, default_value_t = 1.0)]
    pub scale: f64,
    /// Be a worker process of the measurement that started this one, with handlers that take this long
    #[arg(long, hide = true, value_name = "MILLISECONDS")]
    pub worker: Option<u64>,
}

impl Run {
    /// A size, scaled.
    pub fn count(&self, full: u64) -> u64 {
        ((full as f64 * self.scale) as u64).max(1)
    }

    /// A duration, scaled.
    pub fn seconds(&self, full: u64) -> Duration {
        Duration::from_secs(full).mul_f64(self.scale)
    }

    /// Runs the named workload.
    pub async fn measure(&self, contender: Arc<dyn Contender>) -> Result<Figures> {
        if let Some(millis) = self.worker {
            return workers::serve(&*contender, Duration::from_millis(millis)).await;
        }
        let (plain, million) = (Drain::PLAIN, Drain { count: 1_000_000, ..Drain::PLAIN });
        let drain = match self.workload.as_str() {
            "drain" => plain,
            "drain-snapshot" => Drain { hold_snapshot: true, ..million },
            "backlog" => million,
            "worker-memory" => Drain { processes: 1, ..million },
            "four-processes" => Drain { processes: 4, ..plain },
            "payload-2k" => Drain { count: 30_000, padding: 2_000, ..plain },
            "payload-64k" => Drain { count: 2_000, padding: 64_000, ..plain },
            "slow-handlers" => Drain { count: 40_000, processes: 4, handler_ms: 50, ..plain },
            "publish-batches" => return publish::in_batches(self, &*contender).await,
            "publish-concurrent" => return publish::singly(self, contender, 64).await,
            "publish-sequential" => return publish::singly(self, contender, 1).await,
            "pickup" => return pickup::idle(self, &*contender, 0).await,
            "pickup-remote" => return pickup::idle(self, &*contender, 1).await,
            "steady" => return pickup::steady(self, contender, false).await,
            "steady-snapshot" => return pickup::steady(self, contender, true).await,
            unknown => bail!("there is no workload named {unknown}; `cargo xtask bench --list` names them"),
        };
        drain.measure(self, &*contender).await
    }
}

/// Gives up on a measurement that hangs, so that the others still run.
pub async fn within_limit(run: &Run, measurement: impl Future<Output = Result<Figures>>) -> Result<Figures> {
    let limit = Duration::from_secs(300).mul_f64(run.scale.max(1.0));
    tokio::time::timeout(limit, measurement).await.with_context(|| format!("no result after {limit:?}"))?
}

/// Prints the figures as a line of JSON, or the error, and ends the process without waiting for its workers.
pub fn finish(figures: Result<Figures>) -> ! {
    match figures.and_then(|figures| Ok(serde_json::to_string(&figures)?)) {
        Ok(line) => println!("{line}"),
        Err(error) => {
            eprintln!("error: {error:#}");
            std::process::exit(1);
        }
    }
    std::process::exit(0)
}

/// How long `work` takes, in milliseconds.
pub async fn time_ms<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let started = Instant::now();
    work.await?;
    Ok(started.elapsed().as_secs_f64() * 1000.0)
}

/// The value that `percent` of the `values` do not exceed.
pub fn percentile(values: &mut [f64], percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get((values.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(f64::NAN)
}
