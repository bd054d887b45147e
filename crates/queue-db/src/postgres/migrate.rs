//! Creating the schema, and letting other roles use it.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Executor};
use tidemill_queue_core::adapter::check_name;
use tidemill_queue_core::{Error, Result};
use tokio::time::timeout;

use super::PgQueue;
use super::connections::Statement;
use super::errors::{Access, classify, timed_out};
use super::store::{PATIENCE, Store, decode_all, decode_one};
use crate::MigrationStatus;

const FIRST_MIGRATION: [&str; 6] = [
    include_str!("sql/tables.sql"),
    include_str!("sql/publish.sql"),
    include_str!("sql/claim.sql"),
    include_str!("sql/settle.sql"),
    include_str!("sql/schedules.sql"),
    include_str!("sql/admin.sql"),
];
/// Ample for a migration or a vacuum. Without a limit, a silent connection would stop housekeeping for good.
const SCRIPT_PATIENCE: Duration = Duration::from_secs(600);

impl PgQueue {
    /// Applies the pending migrations. Any number of processes may do so at once,
    /// and with none pending it needs no right to change the schema.
    pub async fn migrate(&self) -> Result<()> {
        if self.migration_status().await?.pending.is_empty() {
            return Ok(());
        }
        let outcome = self.store.run_script(self.migration_script()).await?;
        let checked = self.store.migration_rows().await.and_then(|rows| self.store.check_format(&rows));
        match outcome {
            // The script also fails, in one of several ways, when another process has just done the work.
            Err(error) if checked.is_err() => Err(classify(error, Access::Write)),
            _ => checked,
        }
    }

    /// Which migrations the database has had, and which are pending.
    ///
    /// # Errors
    /// [`Error::Schema`] if a newer Tidemill has migrated it past what this one can use.
    pub async fn migration_status(&self) -> Result<MigrationStatus> {
        crate::migration::status(&self.store.migration_rows().await?)
    }

    /// The migrations as a script, for those who apply them with their own tools.
    pub fn migration_sql(&self) -> String {
        format!("begin;\n{}commit;\n", self.migration_script())
    }

    fn migration_script(&self) -> String {
        let schema = &self.store.schema;
        let quoted = schema.quoted();
        let preamble = format!(
            "set local client_min_messages = warning;
set local lock_timeout = '30s';
select pg_advisory_xact_lock(hashtextextended('{quoted} migrations', 0));
do $$
begin
    if current_setting('server_version_num')::integer < 140000 then
        raise 'Tidemill needs PostgreSQL 14 or later';
    end if;
    -- An owner may have made the schema for a role that could not.
    if to_regnamespace('{quoted}') is null then
        create schema {quoted};
    end if;
end $$;
create table if not exists {quoted}.migrations (
    version bigint primary key,
    -- A binary that knows no later format than this one is refused.
    oldest_format bigint not null,
    applied_at timestamptz not null default now()
);
insert into {quoted}.migrations values (1, 1);

"
        );
        preamble + &schema.qualify(&FIRST_MIGRATION.join("\n"))
    }

    /// Gives `role` what running needs, and no right to change the schema. Repeat it after a migration.
    pub async fn grant(&self, role: &str) -> Result<()> {
        check_name("role", role)?;
        let (schema, role) = (self.store.schema.quoted(), format!("\"{}\"", role.replace('"', "\"\"")));
        let mut script = format!(
            "grant usage on schema {schema} to {role};
             grant select, insert, update, delete on all tables in schema {schema} to {role};
             revoke insert, update, delete on {schema}.migrations from {role};
             grant usage, select, update on all sequences in schema {schema} to {role};
             grant execute on all functions in schema {schema} to {role};"
        );
        let asks_version =
            self.store.statement("select current_setting('server_version_num')::integer >= 170000");
        if let (true,) = decode_one(&self.store.read(asks_version).await?)? {
            // Lets workers vacuum. On older servers only the owner can.
            script += &format!("grant maintain on all tables in schema {schema} to {role};");
        }
        self.store.run_script(script).await?.map_err(|error| classify(error, Access::Write))
    }

    /// Deletes the queue's schema with every message in it. It is meant for tests and scratch queues.
    ///
    /// # Errors
    /// [`Error::Schema`] if the schema holds no Tidemill tables, since it is then somebody else's.
    pub async fn drop_schema(&self) -> Result<()> {
        let schema = self.store.schema.quoted();
        if self.store.migration_rows().await?.is_empty() {
            return Err(Error::Schema(format!("the schema {schema} holds no Tidemill tables")));
        }
        let script = format!("set local client_min_messages = warning; drop schema {schema} cascade");
        self.store.run_script(script).await?.map_err(|error| classify(error, Access::Write))
    }
}

impl Store {
    /// Sends statements as one message, which the server runs as one transaction without waiting for us again.
    pub(super) async fn run_script(&self, script: String) -> Result<sqlx::Result<()>> {
        let mut checkout = self.connections.checkout().await?;
        let outcome = timeout(SCRIPT_PATIENCE, checkout.connection.execute(AssertSqlSafe(script))).await;
        Ok(outcome.unwrap_or_else(|_| Err(timed_out())).map(|_| checkout.put_back()))
    }

    pub(super) fn has_migrations_statement(&self) -> Statement {
        self.statement("select to_regclass('tidemill.migrations') is not null")
    }

    pub(super) fn migrations_statement(&self) -> Statement {
        self.statement("select version, oldest_format from tidemill.migrations")
    }

    pub(super) async fn migration_rows(&self) -> Result<Vec<(i64, i64)>> {
        let read = |statement| self.connections.run(statement, Access::Read, PATIENCE);
        match decode_one(&read(self.has_migrations_statement()).await?)? {
            (true,) => decode_all(&read(self.migrations_statement()).await?),
            (false,) => Ok(Vec::new()),
        }
    }
}
