//! riverqueue, on PostgreSQL and on SQLite.

use std::time::Duration;

use anyhow::Result;
use riverqueue::migrate::{PostgresMigrator, SqliteMigrator};
use riverqueue::{BoxError, Client, JobArgs, QueueConfig, WorkContext, WorkOutcome, Workers};
use serde::{Deserialize, Serialize};
use tidemill_workloads::{Contender, Run, Sample, async_trait, handle};

use crate::pools::Pool;

const FETCH_COOLDOWN: Duration = Duration::from_millis(1);

#[derive(Clone, Debug, Serialize, Deserialize, JobArgs)]
#[river(kind = "bench")]
struct Job {
    #[serde(flatten)]
    sample: Sample,
}

async fn work(_: WorkContext, job: riverqueue::Job<Job>) -> Result<WorkOutcome, BoxError> {
    handle(&job.args.sample).await;
    Ok(WorkOutcome::Complete)
}

pub struct River {
    pool: Pool,
    client: Client,
}

impl River {
    pub async fn open(run: &Run) -> Result<Self> {
        let pool = Pool::connect(&run.db).await?;
        let (builder, poll_interval) = match &pool {
            Pool::Postgres(pool) => {
                PostgresMigrator::new(pool.clone()).migrate_up().await?;
                (Client::builder(pool.clone()), Duration::from_millis(20))
            }
            // No notification crosses processes here, so it polls briskly.
            Pool::Sqlite(pool) => {
                SqliteMigrator::new(pool.clone()).migrate_up().await?;
                (Client::builder(pool.clone()), Duration::from_millis(5))
            }
        };
        let mut workers = Workers::new();
        workers.add_fn(work)?;
        let queue = QueueConfig::new(2000).with_fetch_poll_interval(poll_interval);
        let client =
            builder.workers(workers).fetch_cooldown(FETCH_COOLDOWN).queue("default", queue).build()?;
        Ok(Self { pool, client })
    }
}

#[async_trait]
impl Contender for River {
    async fn publish(&self, sample: Sample) -> Result<()> {
        self.client.insert(Job { sample }).await?;
        Ok(())
    }

    async fn publish_batch(&self, samples: Vec<Sample>) -> Result<()> {
        let jobs: Vec<_> = samples.into_iter().map(|sample| Job { sample }).collect();
        self.client.insert_many(jobs).await?;
        Ok(())
    }

    async fn start_worker(&self) -> Result<()> {
        // It runs until the process ends.
        std::mem::forget(self.client.start()?);
        Ok(())
    }

    async fn shows_done(&self, _: u64) -> Result<bool> {
        let query = "SELECT NOT EXISTS (SELECT 1 FROM river_job WHERE state IN \
                     ('available', 'cancelled', 'discarded', 'pending', 'retryable', 'running', 'scheduled'))";
        self.pool.holds(query).await
    }
}
