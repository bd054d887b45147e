//! graphile_worker, which deletes a job when it is done.

use std::time::Duration;

use anyhow::Result;
use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, WorkerContext, WorkerOptions, WorkerUtils,
};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use tidemill_workloads::{Contender, Run, Sample, async_trait, handle};

#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
struct Job(Sample);

impl TaskHandler for Job {
    const IDENTIFIER: &'static str = "bench";

    async fn run(self, _: WorkerContext) -> impl IntoTaskHandlerResult {
        handle(&self.0).await
    }
}

pub struct Graphile {
    pool: PgPool,
    client: WorkerUtils,
    worker: std::sync::Arc<graphile_worker::Worker>,
}

impl Graphile {
    pub async fn open(run: &Run) -> Result<Self> {
        let pool = crate::pools::postgres(&run.db).await?;
        let options = WorkerOptions::default().pg_pool(pool.clone()).define_job::<Job>().concurrency(24);
        let options =
            options.complete_job_batch_delay(Duration::from_millis(2)).listen_os_shutdown_signals(false);
        // Local queues are for throughput. An idle worker does without them.
        let options = match run.workload.starts_with("pickup") {
            true => options,
            false => options.local_queue(LocalQueueConfig::default().with_size(1000).with_queue_count(2)),
        };
        let worker = options.init().await?;
        Ok(Self { pool, client: worker.create_utils(), worker: worker.into() })
    }
}

#[async_trait]
impl Contender for Graphile {
    async fn publish(&self, sample: Sample) -> Result<()> {
        self.client.add_job(Job(sample), JobSpec::default()).await?;
        Ok(())
    }

    async fn publish_batch(&self, samples: Vec<Sample>) -> Result<()> {
        let spec = JobSpec::default();
        let jobs: Vec<_> = samples.into_iter().map(|sample| (Job(sample), &spec)).collect();
        self.client.add_jobs(&jobs).await?;
        Ok(())
    }

    async fn start_worker(&self) -> Result<()> {
        let worker = self.worker.clone();
        tokio::spawn(async move { crate::report_end(worker.run().await) });
        Ok(())
    }

    async fn shows_done(&self, _: u64) -> Result<bool> {
        let none_left = sqlx::query_scalar("SELECT NOT EXISTS (SELECT FROM graphile_worker._private_jobs)");
        Ok(none_left.fetch_one(&self.pool).await?)
    }
}
