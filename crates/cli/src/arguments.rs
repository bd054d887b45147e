//! Parsers of values that several commands take, or whose default error would not say what to write.

use std::net::SocketAddr;
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use clap::builder::{PathBufValueParser, TypedValueParser};

/// Reports name their file, so a database URL in its place would have its password printed.
pub(crate) fn file() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match path.to_string_lossy().contains("://") {
        true => Err("this takes a file; a database goes after --db"),
        false => Ok(path),
    })
}

pub(crate) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().or(Err("write IP:PORT, such as 127.0.0.1:7878"))
}

pub(crate) fn instant(text: &str) -> Result<DateTime<Utc>, &'static str> {
    text.parse().or(Err("write a date, a time and an offset, such as 2030-01-31T08:00:00Z"))
}
