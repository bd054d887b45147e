//! apalis-postgres and apalis-sqlite.

use std::time::Duration;

use anyhow::Result;
use apalis::prelude::*;
use apalis_postgres::PostgresStorage;
use apalis_sqlite::SqliteStorage;
use sqlx::{PgPool, SqlitePool};
use tidemill_workloads::{Contender, Run, Sample, async_trait, handle};

use crate::pools::Pool;
use crate::report_end;

const QUEUE: &str = "bench";

async fn work(sample: Sample) -> Result<(), BoxDynError> {
    handle(&sample).await;
    Ok(())
}

pub struct Apalis(Pool);

impl Apalis {
    pub async fn open(run: &Run) -> Result<Self> {
        let pool = Pool::connect(&run.db).await?;
        match &pool {
            Pool::Postgres(pool) => PostgresStorage::setup(pool).await?,
            Pool::Sqlite(pool) => {
                SqliteStorage::setup(pool).await?;
                // The set-up turns durability off.
                sqlx::raw_sql("PRAGMA synchronous = FULL").execute(pool).await?;
            }
        }
        Ok(Self(pool))
    }
}

fn postgres(pool: &PgPool) -> PostgresStorage<Sample> {
    let config = apalis_postgres::Config::default().queue(QUEUE).batch_size(10_000).lock_tasks(false);
    PostgresStorage::new(pool).with_config(config)
}

fn sqlite(pool: &SqlitePool) -> SqliteStorage<Sample> {
    let config = apalis_sqlite::Config::default().queue(QUEUE).batch_size(5000).lock_tasks(false);
    SqliteStorage::new(pool).with_config(config)
}

#[async_trait]
impl Contender for Apalis {
    async fn publish(&self, sample: Sample) -> Result<()> {
        match &self.0 {
            Pool::Postgres(pool) => Ok(postgres(pool).push(sample).await?),
            Pool::Sqlite(pool) => Ok(sqlite(pool).push(sample).await?),
        }
    }

    async fn publish_batch(&self, samples: Vec<Sample>) -> Result<()> {
        match &self.0 {
            Pool::Postgres(pool) => Ok(postgres(pool).push_bulk(samples).await?),
            Pool::Sqlite(pool) => Ok(sqlite(pool).push_bulk(samples).await?),
        }
    }

    async fn start_worker(&self) -> Result<()> {
        match &self.0 {
            Pool::Postgres(pool) => {
                for name in ["first", "second"] {
                    let backend = postgres(pool).with_pubsub().poll_with_interval(Duration::from_millis(20));
                    let worker = WorkerBuilder::new(name).backend(backend).build(work);
                    tokio::spawn(async move { report_end(worker.run().await) });
                }
            }
            Pool::Sqlite(pool) => {
                let backend = sqlite(pool).poll_with_interval(Duration::from_millis(5));
                let worker = WorkerBuilder::new("only").backend(backend).build(work);
                tokio::spawn(async move { report_end(worker.run().await) });
            }
        }
        Ok(())
    }

    async fn shows_done(&self, _: u64) -> Result<bool> {
        let query = match self.0 {
            Pool::Postgres(_) => "SELECT NOT EXISTS (SELECT 1 FROM apalis.jobs WHERE status <> 'Done')",
            // As two ranges, so that an index serves and its only connection is soon free again.
            Pool::Sqlite(_) => {
                "SELECT NOT EXISTS (SELECT 1 FROM Jobs WHERE status < 'Done' OR status > 'Done')"
            }
        };
        self.0.holds(query).await
    }
}
