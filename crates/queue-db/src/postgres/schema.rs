//! The schema that holds the queue. All SQL is written for `tidemill` and rewritten here for any other.

use std::sync::Arc;

use tidemill_queue_core::{Error, Result};

/// Leaves room for the suffix of the notification channel within PostgreSQL's 63 bytes.
const LONGEST_NAME: usize = 50;

/// A name that is safe to put between double quotes, inside a string literal too.
#[derive(Debug, Clone)]
pub(super) struct Schema(Arc<str>);

impl Default for Schema {
    fn default() -> Self {
        Self("tidemill".into())
    }
}

impl Schema {
    pub(super) fn new(name: &str) -> Result<Self> {
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
        let reason = if !(1..=LONGEST_NAME).contains(&name.len()) || !name.bytes().all(is_plain) {
            format!("{name:?} is not 1 to {LONGEST_NAME} lower-case letters, digits and underscores")
        } else if name == "public" {
            "the queue needs a schema of its own, apart from the application's tables".to_owned()
        } else {
            return Ok(Self(name.into()));
        };
        Err(Error::invalid("schema name", reason))
    }

    pub(super) fn name(&self) -> &str {
        &self.0
    }

    pub(super) fn quoted(&self) -> String {
        format!("\"{}\"", self.0)
    }

    pub(super) fn qualify(&self, sql: &str) -> String {
        sql.replace("tidemill.", &format!("{}.", self.quoted()))
    }
}
