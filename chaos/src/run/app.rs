//! The application around the queue: its settings, its own table and its transactions.

use std::time::Duration;

use anyhow::Result;
use tidemill_queue_db::{Database, Lease, QueueOptions};

/// Short, so that a pause of a few seconds loses it.
pub(crate) const LEASE: Duration = Duration::from_secs(2);

/// Runs `$body` with `$queue` bound to the SQLite or the PostgreSQL queue, and `$begin` to the statement that opens
/// a write transaction there. sqlx gives the two no common type.
macro_rules! on_either {
    ($database:expr, |$queue:ident, $begin:pat_param| $body:expr) => {
        match $database {
            tidemill_queue_db::Database::Postgres($queue) => {
                let $begin = "BEGIN";
                $body
            }
            tidemill_queue_db::Database::Sqlite($queue) => {
                let $begin = "BEGIN IMMEDIATE";
                $body
            }
            _ => anyhow::bail!("a chaos run needs a durable database"),
        }
    };
}
pub(crate) use on_either;

pub(crate) async fn connect(url: &str) -> tidemill_queue_db::Result<Database> {
    // Here workers die by no fault of their messages, so none should be given up as poison.
    let options = QueueOptions { lease: LEASE, max_lapses: 50, ..QueueOptions::default() };
    Database::connect(url).await?.with_options(options)
}

pub(crate) async fn create_counter(database: &Database) -> Result<()> {
    let script = "CREATE TABLE counter (total BIGINT NOT NULL); INSERT INTO counter VALUES (0)";
    on_either!(database, |queue, _| sqlx::raw_sql(script).execute(queue.pool()).await.map(drop)?);
    Ok(())
}

pub(crate) async fn read_counter(database: &Database) -> Result<i64> {
    on_either!(database, |queue, _| {
        Ok(sqlx::query_scalar("SELECT total FROM counter").fetch_one(queue.pool()).await?)
    })
}

pub(crate) async fn count_and_complete(database: &Database, lease: Lease) -> Result<()> {
    on_either!(database, |queue, begin| {
        let mut tx = queue.pool().begin_with(begin).await?;
        sqlx::query("UPDATE counter SET total = total + 1").execute(&mut *tx).await?;
        queue.in_tx(&mut tx).complete_with(lease, &lease.token).await?;
        Ok(tx.commit().await?)
    })
}

/// Holds a write transaction open, as another program on the same SQLite file might.
pub(crate) async fn hold_write_lock(database: &Database, duration: Duration) -> Result<()> {
    on_either!(database, |queue, begin| {
        let tx = queue.pool().begin_with(begin).await?;
        tokio::time::sleep(duration).await;
        Ok(tx.rollback().await?)
    })
}

/// Rewrites the PostgreSQL functions that store outcomes, so that any token matches.
pub(crate) async fn remove_fencing(database: &Database) -> Result<()> {
    let script = r"
        do $$
        declare
            name regproc;
            rewritten text;
        begin
            foreach name in array '{tidemill.move_out, tidemill.settle}'::regproc[] loop
                rewritten := regexp_replace(pg_get_functiondef(name), 'lease_token = (._tokens)', '0 <> \1', 'g');
                assert rewritten <> pg_get_functiondef(name), 'found no fencing to remove';
                execute rewritten;
            end loop;
        end $$";
    on_either!(database, |queue, _| sqlx::raw_sql(script).execute(queue.pool()).await.map(drop)?);
    Ok(())
}
