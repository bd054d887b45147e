//! SQL text with its parameters. Only declared names enter the text, quoted; every value is a parameter.

use std::borrow::Cow;

use super::Dialect;
use crate::backend::Column;

pub(super) enum Param<'a> {
    Null,
    Integer(i64),
    Float(f64),
    Text(Cow<'a, str>),
    List(Vec<Option<Cow<'a, str>>>),
}

impl Param<'_> {
    pub(super) fn into_owned(self) -> Param<'static> {
        let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        match self {
            Self::Null => Param::Null,
            Self::Integer(integer) => Param::Integer(integer),
            Self::Float(float) => Param::Float(float),
            Self::Text(text) => Param::Text(own(text)),
            Self::List(list) => Param::List(list.into_iter().map(|item| item.map(own)).collect()),
        }
    }
}

pub(super) struct Statement<'a> {
    pub(super) dialect: Dialect,
    /// The quoted name of the table that columns belong to.
    pub(super) table: String,
    pub(super) sql: String,
    pub(super) params: Vec<Param<'a>>,
    /// Whether the same text is likely to be run again, and so is worth a place in SQLite's cache.
    pub(super) reusable: bool,
}

impl<'a> Statement<'a> {
    pub(super) fn on(dialect: Dialect, table: &str) -> Self {
        Self { dialect, table: identifier(table), sql: String::new(), params: Vec::new(), reusable: true }
    }

    pub(super) fn with_sql(self, sql: String) -> Self {
        Self { sql, ..self }
    }

    /// Adds a parameter and returns its placeholder.
    pub(super) fn bind(&mut self, param: Param<'a>) -> String {
        self.params.push(param);
        match self.dialect {
            Dialect::Postgres => format!("${}", self.params.len()),
            Dialect::Sqlite => format!("?{}", self.params.len()),
        }
    }

    /// Names are qualified: SQLite takes an unknown bare name for a string, and in `ORDER BY` PostgreSQL
    /// takes a bare name for the output, which is text.
    pub(super) fn name(&self, column: &Column) -> String {
        format!("{}.{}", self.table, identifier(&column.name))
    }

    pub(super) fn value(&self, column: &Column) -> String {
        self.dialect.value(&self.name(column), column)
    }

    pub(super) fn ordered(&self, column: &Column) -> String {
        self.dialect.ordered(self.value(column), column.kind)
    }

    pub(super) fn outputs(&self, columns: &[Column]) -> String {
        list(columns.iter().map(|column| self.dialect.output(&self.value(column))))
    }
}

pub(super) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(super) fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}
