//! Publishing while a worker runs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use crate::database::Observer;
use crate::publish::one_by_one;
use crate::workers::{Workers, shown_done_at};
use crate::{Contender, Figures, Run, Sample, percentile};

const START_UP_TIME: Duration = Duration::from_millis(500);
/// Long enough for a worker to have gone idle, and no multiple of a usual polling interval.
const IDLE_TIME: Duration = Duration::from_millis(23);
const PATIENCE: Duration = Duration::from_secs(10);

/// The time from a publish call to the handler's start, with the worker in this process or in another.
pub(crate) async fn idle(run: &Run, contender: &dyn Contender, processes: usize) -> Result<Figures> {
    let mut workers = Workers::prepare(processes, 0)?;
    workers.start(contender).await?;
    sleep(START_UP_TIME).await;
    let count = run.count(100);
    for number in 0..count {
        contender.publish(Sample::new(number)).await?;
        sleep(IDLE_TIME).await;
    }
    ensure!(workers.wait_for(count, Instant::now() + PATIENCE).await, "some messages were never handled");
    shown_done_at(contender, count).await?;
    Ok(waits(&mut workers))
}

/// 64 tasks publish singly, as fast as they can, while a worker process drains.
pub(crate) async fn steady(run: &Run, contender: Arc<dyn Contender>, hold_snapshot: bool) -> Result<Figures> {
    // Queues slow down as dead rows gather, so the shorter run is in a peer's favour.
    let time = run.seconds(if contender.is_peer() { 15 } else { 60 });
    let _snapshot = if hold_snapshot { Some(Observer::holding_snapshot(&run.db).await?) } else { None };
    let mut workers = Workers::prepare(1, 0)?;
    workers.start(&*contender).await?;
    sleep(START_UP_TIME).await;

    let started = Instant::now();
    let publishing = tokio::spawn(one_by_one(contender.clone(), 64, time));
    workers.wait_for(u64::MAX, started + time / 2).await;
    let memory_halfway = workers.peak_memory_mb();
    workers.wait_for(u64::MAX, started + time).await;
    let (handled, elapsed) = (workers.handled, started.elapsed().as_secs_f64());
    let growth = workers.peak_memory_mb().zip(memory_halfway).map(|(end, halfway)| end - halfway);
    let (published, publish_rate) = publishing.await??;

    let caught_up = workers.wait_for(published, Instant::now() + PATIENCE).await;
    let mut figures = waits(&mut workers);
    if caught_up {
        shown_done_at(&*contender, published).await?;
    } else {
        figures.insert("cutOffSeconds", (time + PATIENCE).as_secs_f64());
    }
    let backlog = (published - handled) as f64 / published as f64 * 100.0;
    figures.extend([
        ("rate", handled as f64 / elapsed),
        ("publishRate", publish_rate),
        ("backlogPercent", backlog),
    ]);
    figures.extend(growth.map(|growth| ("memoryGrowthMb", growth)));
    Ok(figures)
}

fn waits(workers: &mut Workers) -> Figures {
    [("p50Ms", percentile(&mut workers.waits, 50)), ("p99Ms", percentile(&mut workers.waits, 99))].into()
}
