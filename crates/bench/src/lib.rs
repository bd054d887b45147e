#![doc = include_str!("../README.md")]

use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidemill_worker::{Context, JobResult, Payload, Queue, QueueStats, Worker, WorkerError};
use tokio::sync::mpsc;
use tokio::task::{JoinError, JoinSet};

const BATCH: u64 = 1000;
const CONCURRENCY: usize = 100;
/// Long enough for a worker to have stopped polling after its last message.
const IDLE_TIME: Duration = Duration::from_millis(20);

/// Why a workload gave no figure.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The queue failed.
    #[error(transparent)]
    Queue(#[from] tidemill_worker::Error),
    /// The worker failed.
    #[error(transparent)]
    Worker(#[from] WorkerError),
    /// A publishing task failed.
    #[error(transparent)]
    Task(#[from] JoinError),
    /// The worker ended with this many messages not completed.
    #[error("{0} messages were not completed")]
    Unfinished(u64),
}

/// The payload of every workload.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    number: u64,
    #[schemars(length(min = 3, max = 254))]
    email: String,
    subject: String,
}

impl Sample {
    /// About 100 bytes of JSON.
    pub fn new(number: u64) -> Self {
        let subject = "Your order has shipped and is on its way".to_owned();
        Self { number, email: format!("user{number}@example.com"), subject }
    }
}

impl Payload for Sample {
    const QUEUE: &'static str = "bench";
}

/// Publishes `count` messages in batches of 1,000, and returns how many a second.
pub async fn publish_in_batches(queue: &Queue, count: u64) -> Result<f64, Error> {
    let started = Instant::now();
    for first in (0..count).step_by(BATCH as usize) {
        queue.publish_all((first..count.min(first + BATCH)).map(Sample::new)).await?;
    }
    Ok(per_second(count, started.elapsed()))
}

/// Publishes `count` messages from `tasks` tasks that each await one before the next, and returns how many a second.
pub async fn publish_singly(queue: &Queue, count: u64, tasks: usize) -> Result<f64, Error> {
    let (started, mut publishers) = (Instant::now(), JoinSet::new());
    for task in 0..tasks {
        let queue = queue.clone();
        publishers.spawn(async move {
            for number in (task as u64..count).step_by(tasks) {
                queue.publish(Sample::new(number)).await?;
            }
            Ok::<_, Error>(())
        });
    }
    while let Some(published) = publishers.join_next().await {
        published??;
    }
    Ok(per_second(count, started.elapsed()))
}

/// Works the pending messages, and returns how many a second.
///
/// The time runs from the worker's start until the last outcome is stored. The database's counts must then agree.
pub async fn drain(queue: &Queue) -> Result<f64, Error> {
    async fn do_nothing(_: Sample, _: Context<()>) -> JobResult {
        Ok(())
    }

    let before = stats(queue).await?;
    let worker = Worker::new(queue, ()).handle(do_nothing).concurrency(CONCURRENCY);
    let (started, mut elapsed) = (Instant::now(), Duration::ZERO);
    let ended = || {
        let tally = worker.tally();
        tally.completed + tally.failed + tally.dlq
    };
    let drained = async {
        while ended() < before.pending {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        elapsed = started.elapsed();
    };
    worker.run_until(drained).await?;

    match (before.completed + before.pending).saturating_sub(stats(queue).await?.completed) {
        0 => Ok(per_second(before.pending, elapsed)),
        unfinished => Err(Error::Unfinished(unfinished)),
    }
}

/// The times from a call of `publish` to the start of its handler on an idle worker, shortest first.
/// Nothing may be pending beforehand.
pub async fn pickup_times(queue: &Queue, count: u64) -> Result<Vec<Duration>, Error> {
    async fn note_start(_: Sample, cx: Context<mpsc::UnboundedSender<Instant>>) -> JobResult {
        Ok(cx.state().send(Instant::now())?)
    }

    let (sender, mut starts) = mpsc::unbounded_channel();
    let worker = Worker::new(queue, sender).handle(note_start).concurrency(CONCURRENCY);
    worker.start()?;
    let mut times = Vec::new();
    for number in 0..count {
        tokio::time::sleep(IDLE_TIME).await;
        let called = Instant::now();
        queue.publish(Sample::new(number)).await?;
        tokio::select! {
            Some(started) = starts.recv() => times.push(started - called),
            ended = worker.stopped() => return Err(ended.map_or_else(Error::from, |()| Error::Unfinished(1))),
        }
    }
    worker.stop().await?;
    times.sort();
    Ok(times)
}

/// The time that `percent` of the `sorted` times do not exceed.
pub fn percentile(sorted: &[Duration], percent: usize) -> Duration {
    sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or_default()
}

async fn stats(queue: &Queue) -> Result<QueueStats, Error> {
    Ok(queue.stats().await?.into_iter().find(|stats| stats.queue == Sample::QUEUE).unwrap_or_default())
}

fn per_second(count: u64, elapsed: Duration) -> f64 {
    count as f64 / elapsed.as_secs_f64()
}
