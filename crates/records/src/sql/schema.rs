//! Finds out what a table has, and creates what it lacks.

use std::iter;

use serde_json::Value;

use super::{
    Dialect,
    connection::{Connection, failure},
    statement::{Param, Statement, identifier, list},
};
use crate::{
    Result,
    backend::{Column, Kind, Row, StoredColumn, Table},
};

/// Each yields name, type, whether it is an integer type, and whether it has a default.
const POSTGRES_COLUMNS: &str = "
    SELECT attname::text, format_type(atttypid, -1),
           (atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype))::text,
           (atthasdef OR attidentity <> '')::text
    FROM pg_attribute WHERE attrelid = to_regclass(quote_ident($1)) AND attnum > 0 AND NOT attisdropped";
const SQLITE_COLUMNS: &str = "
    SELECT name, type, iif(type LIKE '%INT%', 'true', 'false'),
           iif(dflt_value IS NOT NULL OR (pk = 1 AND upper(type) = 'INTEGER'), 'true', 'false')
    FROM pragma_table_xinfo(?1)
    WHERE EXISTS (SELECT 1 FROM sqlite_schema WHERE name = ?1 COLLATE NOCASE)";

/// Each yields the name of every unique index, with its column if it has just one.
const POSTGRES_UNIQUE: &str = "
    SELECT relname::text, attname::text FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
    LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0] AND indnkeyatts = 1
    WHERE indrelid = to_regclass(quote_ident($1)) AND indisunique";
const SQLITE_UNIQUE: &str = "
    SELECT list.name, (SELECT iif(count(*) = 1, max(name), NULL) FROM pragma_index_info(list.name))
    FROM pragma_index_list(?1) AS list WHERE list.\"unique\"";

pub(super) async fn columns(connection: &mut Connection, table: &str) -> Result<Vec<StoredColumn>> {
    let sql = if connection.dialect() == Dialect::Postgres { POSTGRES_COLUMNS } else { SQLITE_COLUMNS };
    let text = |cell: &Value| cell.as_str().unwrap_or_default().to_owned();
    let column = |row: &Row| StoredColumn {
        name: text(&row[0]),
        type_name: text(&row[1]),
        integer: row[2] == "true",
        has_default: row[3] == "true",
    };
    Ok(ask(connection, sql, table).await?.iter().map(column).collect())
}

/// The statements that would complete the table.
pub(super) async fn missing(connection: &mut Connection, table: &Table) -> Result<Vec<String>> {
    let dialect = connection.dialect();
    let name = identifier(&table.name);
    let stored = columns(connection, &table.name).await?;
    let lacks = |column: &&Column| stored.iter().all(|stored| stored.name != *column.name);
    let definition = |column: &Column| {
        let by_code_point = dialect == Dialect::Postgres && column.kind == Kind::Text;
        let collation = if by_code_point { " COLLATE \"C\"" } else { "" };
        format!("{} {}{collation}", identifier(&column.name), dialect.type_name(column.kind))
    };

    let mut statements: Vec<String> = if stored.is_empty() {
        let key = format!("{} NOT NULL PRIMARY KEY", definition(table.id()));
        let definitions = list(iter::once(key).chain(table.columns[1..].iter().map(definition)));
        vec![format!("CREATE TABLE {name} ({definitions})")]
    } else {
        let add = |column| format!("ALTER TABLE {name} ADD COLUMN {}", definition(column));
        table.columns.iter().filter(lacks).map(add).collect()
    };
    if let Some(tenant) = table.tenant().filter(lacks) {
        let index = identifier(&index_name(table, &tenant.name, "idx"));
        statements.push(format!("CREATE INDEX {index} ON {name} ({})", identifier(&tenant.name)));
    }

    let sql = if dialect == Dialect::Postgres { POSTGRES_UNIQUE } else { SQLITE_UNIQUE };
    let indexes = ask(connection, sql, &table.name).await?;
    for column in table.columns[1..].iter().filter(|column| column.unique) {
        let index = index_name(table, &column.name, "key");
        if indexes.iter().any(|known| known[0] == index || known[1] == *column.name) {
            continue;
        }
        let tenant = table.tenant().filter(|tenant| *tenant != column && !column.globally_unique);
        statements.push(unique_index(table, &index, &[column.name.to_string()], tenant));
    }
    for key in &table.unique_keys {
        let index = index_name(table, &key.columns.join("+"), if key.global { "all" } else { "org" });
        let statement = unique_index(table, &index, &key.columns, table.tenant().filter(|_| !key.global));
        if indexes.iter().all(|known| known[0] != index) && !statements.contains(&statement) {
            statements.push(statement);
        }
    }
    Ok(statements)
}

fn unique_index(table: &Table, index: &str, columns: &[String], tenant: Option<&Column>) -> String {
    // Nulls are all distinct to an index, so rows without an organization need a value to share.
    let tenant = tenant.map(|tenant| format!("(coalesce(CAST({} AS TEXT), ''))", identifier(&tenant.name)));
    let keys = list(columns.iter().map(|column| identifier(column)).chain(tenant));
    format!("CREATE UNIQUE INDEX {} ON {} ({keys})", identifier(index), identifier(&table.name))
}

pub(super) async fn create_missing(connection: &mut Connection, table: &Table) -> Result<()> {
    lock(connection, "schema", table).await?;
    if connection.dialect() == Dialect::Postgres {
        // While `ALTER TABLE` waits for a table, everyone else who wants that table waits behind it.
        connection.script("SET LOCAL lock_timeout = '10s'").await?;
        // An advisory lock refreshes no cached look-up, so the table that its last holder made could
        // still seem absent. Taking a lock on any relation does.
        connection.script("SELECT FROM pg_catalog.pg_class LIMIT 0").await?;
    }
    for statement in missing(connection, table).await? {
        connection.script(&statement).await?;
    }
    Ok(())
}

/// Serialises the transactions that work on one `aspect` of a table. SQLite has one writer in any case.
pub(super) async fn lock(connection: &mut Connection, aspect: &str, table: &Table) -> Result<()> {
    if connection.dialect() == Dialect::Postgres {
        let sql = "SELECT pg_advisory_xact_lock(hashtextextended(concat(current_schema(), $1), 0))::text";
        ask(connection, sql, &format!(" tidemill {aspect} {}", table.name)).await?;
    }
    Ok(())
}

/// The field that a message about a broken unique index speaks of.
pub(super) fn unique_field(table: &Table, message: &str) -> Option<String> {
    let named = |column: &&Column| {
        message.contains(&index_name(table, &column.name, "key"))
            || message.ends_with(&format!(": {}.{}", table.name, column.name))
            || message.contains(&format!("\"{}_{}_key\"", table.name, column.name))
    };
    let primary = || message.contains("_pkey").then(|| table.id());
    table.columns.iter().find(named).or_else(primary).map(|column| column.name.to_string())
}

/// Within PostgreSQL's 63 bytes, and distinct even for `a_b.c` and `a.b_c`.
fn index_name(table: &Table, column: &str, suffix: &str) -> String {
    // FNV-1a, since the name must be the same in every build.
    let bytes = table.name.bytes().chain([0]).chain(column.bytes());
    let hash = bytes.fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    let readable = format!("{}_{column}", table.name);
    format!("{}_{hash:08x}_{suffix}", &readable[..readable.floor_char_boundary(48)])
}

async fn ask(connection: &mut Connection, sql: &str, about: &str) -> Result<Vec<Row>> {
    let mut statement = Statement::on(connection.dialect(), about);
    statement.bind(Param::Text(about.into()));
    connection.fetch(statement.with_sql(sql.to_owned())).await.map_err(failure)
}
