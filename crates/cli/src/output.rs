//! Everything that a command prints goes through here, so that users' text cannot steer the terminal.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use serde::Serialize;

/// Spells out control characters, line breaks included, and those that reorder text.
pub(crate) fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

fn escape_lines(text: impl Display) -> String {
    text.to_string().split('\n').map(|line| escape(line) + "\n").collect()
}

/// Prints `text` as it is. A reader that has gone, such as `head`, is no reason to leave work half done.
pub(crate) fn verbatim(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Prints a result for people, of one line or several.
pub(crate) fn line(text: impl Display) -> Result<()> {
    verbatim(&escape_lines(text))
}

/// Prints a result as one line of JSON.
pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    let mut line = String::new();
    for character in serde_json::to_string(value)?.chars() {
        match character {
            // Payloads are kept as they were written, and can hold these only between tokens.
            '\n' | '\r' => line.push(' '),
            // JSON allows these controls bare, and only inside strings.
            '\u{7f}'..='\u{9f}' => line += &format!("\\u{:04x}", u32::from(character)),
            _ => line.push(character),
        }
    }
    verbatim(&(line + "\n"))
}

/// Prints rows in aligned columns, under `header` unless it is empty.
pub(crate) fn table<Row: IntoIterator<Item: AsRef<str>>>(
    header: &[&str],
    rows: impl IntoIterator<Item = Row>,
) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if !header.is_empty() {
        table.set_header(header.iter().map(|title| escape(title)));
    }
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| escape(cell.as_ref()))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    verbatim(&(table.trim_fmt() + "\n"))
}

/// Tells the user something that is not a result, on standard error.
pub(crate) fn note(text: impl Display) {
    // There is nowhere left to report a failure to.
    let _ = io::stderr().write_all(escape_lines(text).as_bytes());
}

/// `1 message` or `2 messages`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Prints how many things a command changed, as `replayed 2 messages` or `{"replayed":2}`.
pub(crate) fn changed(as_json: bool, verb: &str, number: u64, noun: &str) -> Result<()> {
    if as_json {
        json(&serde_json::json!({ verb: number }))
    } else {
        line(format_args!("{verb} {}", count(number, noun)))
    }
}

/// The start of `text`, for a column that must not push the others off the screen.
pub(crate) fn shorten(text: &str) -> String {
    const WIDTH: usize = 60;
    text.char_indices().nth(WIDTH).map_or_else(|| text.to_owned(), |(cut, _)| format!("{}…", &text[..cut]))
}

/// A JSON value as a table shows it: text without quotes, and null as nothing.
pub(crate) fn cell(value: &serde_json::Value) -> String {
    match value {
        serde_json::Value::Null => String::new(),
        serde_json::Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
