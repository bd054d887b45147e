//! The smallest changes to a text that rename, delete or add one entry, in each format.

use serde_json::Value;

use crate::read::Format;
use crate::read::tree::{Entry, Node, Span};

const BLANKS: [char; 2] = [' ', '\t'];

/// Replaces the bytes from `start` to `end`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Splice {
    start: usize,
    end: usize,
    with: String,
}

fn splice(span: Span, with: impl Into<String>) -> Splice {
    Splice { start: span.start, end: span.end, with: with.into() }
}

/// `text` with the splices made, unless two overlap. Equal ones, which YAML aliases cause, count once.
pub(super) fn apply<'a>(text: &str, splices: impl Iterator<Item = &'a Splice>) -> Option<String> {
    let mut splices: Vec<_> = splices.collect();
    splices.sort();
    splices.dedup();
    let (mut edited, mut copied) = (String::new(), 0);
    for Splice { start, end, with } in splices {
        edited.extend([text.get(copied..*start)?, with]);
        copied = *end;
    }
    Some(edited + text.get(copied..)?)
}

pub(super) struct Editor<'a> {
    pub(super) text: &'a str,
    pub(super) format: Format,
}

impl Editor<'_> {
    pub(super) fn rename(&self, entry: &Entry, to: &str) -> Vec<Splice> {
        // Replacing within the key keeps its quotes.
        vec![splice(entry.key_span.clone(), self.text[entry.key_span.clone()].replacen(&entry.key, to, 1))]
    }

    pub(super) fn delete(&self, parent: &Node, entry: &Entry) -> Vec<Splice> {
        let Span { start, end } = entry.span;
        if entry.layout.in_brackets {
            return match (
                self.comma_after(end),
                entry.layout.previous_end.and_then(|end| self.comma_after(end)),
            ) {
                (Some(comma), _) if self.is_blank(end..comma) => vec![self.erase(start..comma + 1)],
                (None, Some(comma)) if self.is_blank(comma + 1..start) => vec![splice(comma..end, "")],
                (Some(comma), _) | (None, Some(comma)) => {
                    vec![self.erase(start..end), splice(comma..comma + 1, "")]
                }
                (None, None) => vec![self.erase(start..end)],
            };
        }
        let empty = if parent.is_object() { "{}" } else { "[]" };
        let before = self.text[..start].trim_end();
        let is_dotted =
            self.text[..entry.key_span.start].ends_with('.') && !self.text[start..].starts_with('[');
        vec![match self.format {
            // Without its last entry, the parent would be null in YAML and missing in TOML.
            Format::Yaml if entry.layout.is_alone && before.ends_with(':') => {
                splice(before.len()..end, format!(" {empty}"))
            }
            Format::Yaml if entry.layout.is_alone => splice(start..end, format!("  {empty}")),
            Format::Toml if entry.layout.is_alone && is_dotted => {
                splice(entry.key_span.start - 1..end, " = {}")
            }
            // The next key moves up beside the dash of a list item.
            Format::Yaml
                if self.indent(start).is_none() && !self.text[end..].trim_start().starts_with('#') =>
            {
                splice(start..self.text.len() - self.text[end..].trim_start().len(), "")
            }
            _ => self.erase(start..end),
        }]
    }

    pub(super) fn insert(&self, parent: &Node, key: &str, value: &Value) -> Vec<Splice> {
        let member = match self.format {
            Format::Yaml => format!("{key}: {value}"),
            Format::Json => format!("\"{key}\": {value}"),
            Format::Toml => format!("{key} = {value}"),
        };
        let Some(last) = parent.all_entries().iter().rfind(|entry| !entry.is_merged) else {
            let Span { start, end } = parent.span;
            return vec![match self.text[start..].starts_with('{') {
                true => splice(start + 1..start + 1, member),
                false => self.add_line(end, self.indent(start).unwrap_or_default(), &member),
            }];
        };
        let end = last.span.end;
        // In TOML this is more than an indent: it repeats the prefix of a dotted key.
        let prefix = self
            .indent(last.span.start)
            .map(|indent| &self.text[last.span.start - indent.len()..last.key_span.start]);
        match prefix {
            Some(prefix) if !last.layout.in_brackets => vec![self.add_line(end, prefix, &member)],
            Some(prefix) if parent.span.end > self.line_end(end) => match self.comma_after(end) {
                Some(comma) => vec![self.add_line(comma, prefix, &format!("{member},"))],
                None if self.line_end(end) == end => {
                    vec![splice(end..end, format!(",{}{prefix}{member}", self.newline(end)))]
                }
                None => vec![splice(end..end, ","), self.add_line(end, prefix, &member)],
            },
            _ => vec![splice(end..end, format!(", {member}"))],
        }
    }

    /// Adds a line below the one that holds offset `at`.
    fn add_line(&self, at: usize, prefix: &str, content: &str) -> Splice {
        let end = self.line_end(at);
        splice(end..end, format!("{}{prefix}{content}", self.newline(at)))
    }

    /// Removes `span` and the blanks after it, and its line too if nothing else is on it.
    fn erase(&self, span: Span) -> Splice {
        let rest = self.text[span.end..].trim_start_matches(BLANKS);
        let next_line =
            rest.strip_prefix("\r\n").or(rest.strip_prefix('\n')).or(rest.is_empty().then_some(rest));
        match (self.indent(span.start), next_line) {
            (Some(indent), Some(next)) => splice(span.start - indent.len()..self.text.len() - next.len(), ""),
            _ => splice(span.start..self.text.len() - rest.len(), ""),
        }
    }

    /// The blanks before offset `at`, if nothing else precedes it on its line.
    fn indent(&self, at: usize) -> Option<&str> {
        let before = self.text[..at].trim_end_matches(BLANKS);
        (before.is_empty() || before.ends_with('\n')).then(|| &self.text[before.len()..at])
    }

    fn line_end(&self, at: usize) -> usize {
        self.text[at..].find(['\r', '\n']).map_or(self.text.len(), |length| at + length)
    }

    /// The line break that the file uses near offset `at`.
    fn newline(&self, at: usize) -> &'static str {
        let is_crlf = self.text[..at].rfind('\n').is_some_and(|newline| self.text[..newline].ends_with('\r'));
        if is_crlf { "\r\n" } else { "\n" }
    }

    fn is_blank(&self, span: Span) -> bool {
        self.text[span].trim_matches(BLANKS).is_empty()
    }

    /// The offset of a comma that follows offset `at`, past white space and comments.
    fn comma_after(&self, at: usize) -> Option<usize> {
        let mut rest = self.text[at..].trim_start();
        while rest.starts_with(['#', '/']) {
            rest = rest.split_once(if rest.starts_with("/*") { "*/" } else { "\n" })?.1.trim_start();
        }
        rest.starts_with(',').then(|| self.text.len() - rest.len())
    }
}
