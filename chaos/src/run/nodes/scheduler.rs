//! A scheduler node, whose jobs fire every second and make up every fire that they miss.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tidemill_queue_db::Database;
use tidemill_scheduler::{
    Backoff, Job, JobSet, Misfire, Overlap, RetryPolicy, RunContext, Schedule, Scheduler,
};

use crate::journal::{Event, Journal};

pub(crate) const SCOPE: &str = "chaos";
pub(crate) const JOBS: [&str; 2] = ["tick", "tock"];
pub(crate) const PERIOD: Duration = Duration::from_secs(1);

pub(crate) fn jobs() -> Result<Vec<Job>> {
    // An attempt that dies with its node has failed.
    let wait = Duration::from_millis(50);
    let retries = RetryPolicy::new(10, Backoff::new(wait, 1.0, wait, false)?)?;
    let schedule = Schedule::every(PERIOD)?;
    let job = |name| {
        Job::builder(name, schedule.clone())
            .misfire(Misfire::All)
            .overlap(Overlap::Queue)
            .retry_policy(retries.clone())
    };
    Ok(JOBS.into_iter().map(|name| job(name).build()).collect::<Result<_, _>>()?)
}

pub(super) async fn run(database: Database, journal: Journal, stop: impl Future) -> Result<()> {
    let (journal, jobs) = (Arc::new(journal), jobs()?);
    let handler = move |run: RunContext| {
        let (job, instant) = (run.job().name.clone(), run.scheduled_for().timestamp_micros());
        journal.write(&Event::Fired { job, instant, message: run.message_id() });
        async {
            tokio::time::sleep(Duration::from_millis(50)).await;
            Ok(())
        }
    };
    let set = || jobs.iter().fold(JobSet::new(SCOPE), |set, job| set.job(job.clone(), handler.clone()));
    let scheduler = Scheduler::new(&database).shutdown_grace(super::GRACE);
    super::persist(|| scheduler.install(set())).await;
    Ok(scheduler.run_until(stop).await?)
}
