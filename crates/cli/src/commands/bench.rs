//! `tidemill bench`

use std::num::NonZeroU64;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::HumanCount;
use serde::Serialize;
use tidemill_bench::{drain, percentile, pickup_times, publish_in_batches, publish_singly};
use tidemill_queue_db::{Database, Queue};

use crate::database::scratch_sqlite;
use crate::signals::Signals;
use crate::{Global, output};

const PUBLISHING_TASKS: usize = 64;
/// These two workloads wait for each message, so they get fewer.
const MOST_SEQUENTIAL: u64 = 2000;
const MOST_PICKUPS: u64 = 200;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many messages to publish and drain
    #[arg(long, value_name = "N", default_value = "100000")]
    count: NonZeroU64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Figures {
    count: u64,
    bulk_per_sec: f64,
    concurrent_per_sec: f64,
    sequential_per_sec: f64,
    drain_per_sec: f64,
    pickup_p50_ms: f64,
    pickup_p99_ms: f64,
}

impl Args {
    pub(crate) async fn run(self, global: &Global) -> Result<()> {
        if cfg!(debug_assertions) {
            output::note("this is a debug build, which is several times slower than a release build");
        }
        let figures = self.measure_in_scratch(global).await?;
        if global.json {
            return output::json(&figures);
        }
        let rate = |per_second: f64| format!("{}/s", HumanCount(per_second.round() as u64));
        let rows = [
            ["publish in batches of 1,000".to_owned(), rate(figures.bulk_per_sec)],
            [format!("publish singly, {PUBLISHING_TASKS} tasks"), rate(figures.concurrent_per_sec)],
            ["publish singly, one task".to_owned(), rate(figures.sequential_per_sec)],
            ["drain".to_owned(), rate(figures.drain_per_sec)],
            ["pick-up, median".to_owned(), format!("{:.2} ms", figures.pickup_p50_ms)],
            ["pick-up, 99th percentile".to_owned(), format!("{:.2} ms", figures.pickup_p99_ms)],
        ];
        output::table(&[], rows)
    }

    async fn measure_in_scratch(&self, global: &Global) -> Result<Figures> {
        if let Some(file) = global.sqlite_file()? {
            let signals = Signals::listen()?;
            // Beside the database, so that it is the same disk that is measured.
            let beside = Path::new(".").join(file.parent().unwrap_or(&file));
            let folder = tempfile::Builder::new().prefix("tidemill-bench-").tempdir_in(beside);
            let folder = folder.context("cannot make a scratch folder beside the database")?;
            let scratch = scratch_sqlite(&folder);
            scratch.migrate().await?;
            return self.measure(&scratch, signals).await;
        }
        let database = Database::connect(&global.db).await?;
        let signals = Signals::listen()?;
        let Database::Postgres(queue) = database else { return self.measure(&database, signals).await };

        let schema = format!("tidemill_bench_{:016x}", rand::random::<u64>());
        let scratch = queue.in_schema(&schema)?;
        scratch.migrate().await.context("cannot create a scratch schema")?;
        let figures = self.measure(&scratch, signals).await;
        if let Err(error) = scratch.drop_schema().await {
            output::note(format_args!("the scratch schema {schema} is left behind: {error}"));
        }
        figures
    }

    async fn measure(&self, scratch: &Queue, mut signals: Signals) -> Result<Figures> {
        tokio::select! {
            figures = run_workloads(scratch, self.count.get()) => figures,
            () = signals.next() => bail!("interrupted"),
        }
    }
}

async fn run_workloads(queue: &Queue, count: u64) -> Result<Figures> {
    output::note(format_args!("publishing {} messages in batches", HumanCount(count)));
    let bulk_per_sec = publish_in_batches(queue, count).await?;
    output::note("draining them");
    let drain_per_sec = drain(queue).await?;
    output::note("timing pick-ups");
    let pickups = pickup_times(queue, count.min(MOST_PICKUPS)).await?;
    output::note("publishing singly");
    let millis = |time: Duration| time.as_micros() as f64 / 1000.0;
    Ok(Figures {
        count,
        bulk_per_sec,
        sequential_per_sec: publish_singly(queue, count.min(MOST_SEQUENTIAL), 1).await?,
        concurrent_per_sec: publish_singly(queue, count, PUBLISHING_TASKS).await?,
        drain_per_sec,
        pickup_p50_ms: millis(percentile(&pickups, 50)),
        pickup_p99_ms: millis(percentile(&pickups, 99)),
    })
}
