//! A connection of the benchmark's own, beside the contender's.

use anyhow::Result;
use sqlx::{Connection, PgConnection, SqliteConnection};

pub(crate) enum Observer {
    Postgres(PgConnection),
    Sqlite(SqliteConnection),
    Memory,
}

impl Observer {
    pub(crate) async fn connect(url: &str) -> Result<Self> {
        Ok(match url {
            "memory" => Self::Memory,
            _ if url.starts_with("sqlite:") => Self::Sqlite(SqliteConnection::connect(url).await?),
            _ => Self::Postgres(PgConnection::connect(url).await?),
        })
    }

    /// A connection that holds a snapshot for as long as it lives, as a backup or a long report does.
    pub(crate) async fn holding_snapshot(url: &str) -> Result<Self> {
        let mut observer = Self::connect(url).await?;
        let begin = match observer {
            Self::Postgres(_) => "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM pg_class",
            _ => "BEGIN; SELECT count(*) FROM sqlite_schema",
        };
        observer.execute(begin).await?;
        Ok(observer)
    }

    pub(crate) async fn execute(&mut self, sql: &'static str) -> Result<()> {
        match self {
            Self::Postgres(connection) => _ = sqlx::raw_sql(sql).execute(connection).await?,
            Self::Sqlite(connection) => _ = sqlx::raw_sql(sql).execute(connection).await?,
            Self::Memory => {}
        }
        Ok(())
    }

    /// How many bytes of write-ahead log a PostgreSQL server has ever written.
    pub(crate) async fn wal_bytes(&mut self) -> Result<Option<f64>> {
        let Self::Postgres(connection) = self else { return Ok(None) };
        let position = sqlx::query_scalar("SELECT (pg_current_wal_insert_lsn() - '0/0')::float8");
        Ok(Some(position.fetch_one(connection).await?))
    }
}
