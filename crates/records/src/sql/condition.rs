//! Writes a [`Condition`] as SQL that is true or false, never null.

use serde_json::Value;
use uuid::Uuid;

use super::{
    Dialect,
    dialect::as_text,
    statement::{Param, Statement},
};
use crate::backend::{Column, Comparison, Condition, Kind, TextMatch};

impl<'a> Statement<'a> {
    pub(super) fn condition(&mut self, condition: &'a Condition) -> String {
        let (column, test) = match condition {
            Condition::All(all) => return self.joined(all, "AND", "1 = 1"),
            Condition::Any(any) => return self.joined(any, "OR", "1 = 0"),
            Condition::Not(inner) => return format!("NOT ({})", self.condition(inner)),
            Condition::Null(column) => return format!("{} IS NULL", self.name(column)),
            Condition::Compare(column, comparison, value) => {
                (column, self.compare(column, *comparison, value))
            }
            Condition::OneOf(column, values) => (column, self.one_of(column, values)),
            Condition::Text(column, how, text) => (column, self.text(column, *how, text)),
        };
        format!("({} IS NOT NULL AND {test})", self.name(column))
    }

    /// Halving keeps a long list within SQLite's limit on the depth of an expression.
    fn joined(&mut self, conditions: &'a [Condition], operator: &str, if_empty: &str) -> String {
        match conditions {
            [] => if_empty.to_owned(),
            [only] => self.condition(only),
            _ => {
                let (left, right) = conditions.split_at(conditions.len() / 2);
                let (left, right) =
                    (self.joined(left, operator, if_empty), self.joined(right, operator, if_empty));
                format!("({left} {operator} {right})")
            }
        }
    }

    fn compare(&mut self, column: &Column, comparison: Comparison, value: &'a Value) -> String {
        let operator = match comparison {
            Comparison::Equal => "=",
            Comparison::Less => "<",
            Comparison::AtMost => "<=",
            Comparison::Greater => ">",
            Comparison::AtLeast => ">=",
        };
        let (mut left, type_name) = self.comparable(column, [value].into_iter());
        if comparison != Comparison::Equal && type_name == "text" {
            left = self.ordered(column);
        }
        let operand = self.dialect.operand(column.kind, value);
        let placeholder = self.bind(self.dialect.param(column.kind, Some(&operand)).into_owned());
        format!("{left} {operator} {}", self.dialect.cast(&placeholder, type_name))
    }

    /// The list is one parameter, however long it is.
    pub(super) fn one_of<'v: 'a, I>(&mut self, column: &Column, values: I) -> String
    where
        I: IntoIterator<Item = &'v Value, IntoIter: Clone>,
    {
        let values = values.into_iter();
        let (left, type_name) = self.comparable(column, values.clone());
        if self.dialect == Dialect::Sqlite {
            let operands: Vec<_> = values.map(|value| self.dialect.operand(column.kind, value)).collect();
            let list = self.bind(Param::Text(serde_json::to_string(&operands).unwrap_or_default().into()));
            return format!("{left} IN (SELECT value FROM json_each({list}))");
        }
        let list = self.bind(Param::List(values.map(|value| as_text(column.kind, Some(value))).collect()));
        match type_name {
            // PostgreSQL hashes a list that is constant and of the column's type, but walks any other.
            "text" | "numeric" | "uuid" => format!("{left} = ANY({list}::{type_name}[])"),
            _ => format!("{left} IN (SELECT unnest({list}::{type_name}[]))"),
        }
    }

    /// What to compare with these operands, and as which type. An application's `uuid` and integer keys
    /// are compared as they are where the operands allow, so that their indexes serve.
    fn comparable<'v>(
        &self,
        column: &Column,
        mut operands: impl Iterator<Item = &'v Value>,
    ) -> (String, &'static str) {
        let is_uuid = |text: &str| Uuid::try_parse(text).is_ok_and(|uuid| uuid.to_string() == text);
        if self.dialect == Dialect::Postgres {
            if column.kind == Kind::Number && column.stored.integer && operands.all(Value::is_i64) {
                return (self.name(column), "bigint");
            }
            if column.stored.type_name == "uuid" && operands.all(|value| value.as_str().is_some_and(is_uuid))
            {
                return (self.name(column), "uuid");
            }
        }
        (self.value(column), self.dialect.type_name(column.kind))
    }

    /// Positions are used in place of `LIKE`, so that no character in the text is special.
    fn text(&mut self, column: &Column, how: TextMatch, text: &'a str) -> String {
        let value = self.ordered(column);
        let position = if self.dialect == Dialect::Postgres { "strpos" } else { "instr" };
        let text =
            if how == TextMatch::ContainsFolded { text.to_ascii_lowercase().into() } else { text.into() };
        let text = self.bind(Param::Text(text));
        match how {
            TextMatch::Contains => format!("{position}({value}, {text}) > 0"),
            TextMatch::ContainsFolded => format!("{position}(lower({value}), {text}) > 0"),
            TextMatch::StartsWith => format!("substr({value}, 1, length({text})) = {text}"),
            TextMatch::EndsWith => format!("substr({value}, length({value}) - length({text}) + 1) = {text}"),
        }
    }
}
