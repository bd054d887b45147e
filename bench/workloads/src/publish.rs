//! Publishing with no worker running.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::JoinSet;

use crate::{Contender, Figures, Run, Sample};

const BATCH: u64 = 1000;

/// Publishes `count` messages in batches of 1,000, and returns how many a second.
pub async fn load(contender: &dyn Contender, count: u64, padding: usize) -> Result<f64> {
    let started = Instant::now();
    for first in (0..count).step_by(BATCH as usize) {
        let numbers = first..count.min(first + BATCH);
        contender.publish_batch(numbers.map(|number| Sample::new(number).padded(padding)).collect()).await?;
    }
    Ok(count as f64 / started.elapsed().as_secs_f64())
}

/// Has `tasks` tasks each await one `step` after another for `time`. Returns how many were taken, and how many a second.
pub async fn repeat_concurrently<F>(
    tasks: usize,
    time: Duration,
    step: impl Fn(Sample) -> F + Clone + Send + 'static,
) -> Result<(u64, f64)>
where
    F: Future<Output = Result<()>> + Send,
{
    let (started, next, mut running) = (Instant::now(), Arc::new(AtomicU64::new(0)), JoinSet::new());
    for _ in 0..tasks {
        let (next, step) = (next.clone(), step.clone());
        running.spawn(async move {
            while started.elapsed() < time {
                step(Sample::new(next.fetch_add(1, Ordering::Relaxed))).await?;
            }
            anyhow::Ok(())
        });
    }
    running.join_all().await.into_iter().collect::<Result<()>>()?;
    let count = next.load(Ordering::Relaxed);
    Ok((count, count as f64 / started.elapsed().as_secs_f64()))
}

pub(crate) async fn one_by_one(
    contender: Arc<dyn Contender>,
    tasks: usize,
    time: Duration,
) -> Result<(u64, f64)> {
    let publish = move |sample| {
        let contender = contender.clone();
        async move { contender.publish(sample).await }
    };
    repeat_concurrently(tasks, time, publish).await
}

pub(crate) async fn in_batches(run: &Run, contender: &dyn Contender) -> Result<Figures> {
    Ok([("rate", load(contender, run.count(100_000), 0).await?)].into())
}

pub(crate) async fn singly(run: &Run, contender: Arc<dyn Contender>, tasks: usize) -> Result<Figures> {
    // Connections open and statements are prepared before the clock starts.
    one_by_one(contender.clone(), tasks, Duration::from_millis(200)).await?;
    Ok([("rate", one_by_one(contender, tasks, run.seconds(2)).await?.1)].into())
}
