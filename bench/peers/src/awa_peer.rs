//! awa, on its queue storage.

use std::time::Duration;

use anyhow::Result;
use awa::model::insert::params;
use awa::{Client, JobArgs, JobResult, QueueConfig, QueueStorage, QueueStorageConfig};
use serde::{Deserialize, Serialize};
use sqlx_for_awa::PgPool;
use sqlx_for_awa::postgres::PgPoolOptions;
use tidemill_workloads::{Contender, Run, Sample, async_trait, handle};

use crate::pools::CONNECTIONS;

const QUEUE: &str = "default";

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct Job(Sample);

impl JobArgs for Job {
    fn kind() -> &'static str {
        "bench"
    }
}

pub struct Awa {
    pool: PgPool,
    storage: QueueStorage,
    client: Client,
}

impl Awa {
    pub async fn open(run: &Run) -> Result<Self> {
        let options = PgPoolOptions::new().max_connections(CONNECTIONS).test_before_acquire(false);
        let pool = options.connect(&run.db).await?;
        let storage = QueueStorage::new(QueueStorageConfig::default())?;
        if run.worker.is_none() {
            awa::migrations::run(&pool).await?;
            storage.install(&pool).await?;
        }
        // Without deadlines it takes its cheapest way to claim.
        let queue = QueueConfig {
            max_workers: 500,
            poll_interval: Duration::from_millis(20),
            deadline_duration: Duration::ZERO,
            ..QueueConfig::default()
        };
        let client =
            Client::builder(pool.clone()).queue(QUEUE, queue).register::<Job, _, _>(|job, _| async move {
                handle(&job.0).await;
                Ok(JobResult::Completed)
            });
        Ok(Self { pool, storage, client: client.build()? })
    }
}

#[async_trait]
impl Contender for Awa {
    async fn publish(&self, sample: Sample) -> Result<()> {
        awa::insert(&self.pool, &Job(sample)).await?;
        Ok(())
    }

    async fn publish_batch(&self, samples: Vec<Sample>) -> Result<()> {
        let jobs = samples.into_iter().map(|sample| params(&Job(sample))).collect::<Result<Vec<_>, _>>()?;
        self.storage.enqueue_params_copy(&self.pool, &jobs).await?;
        Ok(())
    }

    async fn start_worker(&self) -> Result<()> {
        Ok(self.client.start().await?)
    }

    async fn shows_done(&self, _: u64) -> Result<bool> {
        // It prunes finished jobs by itself, so they cannot be counted.
        let counts = self.storage.queue_counts(&self.pool, QUEUE).await?;
        Ok(counts.available == 0 && counts.running == 0)
    }
}
