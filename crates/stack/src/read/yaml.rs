//! YAML 1.2 with merge keys. The tree is built from the parser's events, which keeps every position.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use serde_saphyr::granit_parser::{
    self as granit, Event, Parser, ScalarStyle, StrInput, StructureStyle, Tag,
};
use tidemill_spec::quoted;

use super::MAX_ALIAS_BYTES;
use super::tree::{Entry, Kind, Located, Node, Span, check_depth, finite, lay_out};

/// Roughly the memory that a value takes, apart from its text.
const BYTES_A_VALUE: usize = 64;

pub(super) fn parse(text: &str) -> Result<Option<Node>, Located> {
    let mut options = granit::Options::default();
    options.set_emit_comments(false);
    let parser = Parser::new_from_str_with_options(text, options);
    let mut reader = Reader { text, parser, anchors: HashMap::new(), alias_bytes: 0 };
    let mut root = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd { .. }, _) => return Ok(root),
            (Event::StreamStart { .. } | Event::DocumentStart { .. } | Event::DocumentEnd { .. }, _) => {}
            (event, span) => {
                let (node, span) = reader.node(event, span, 0)?;
                if node.scalar() != Some(&Value::Null) && root.replace(node).is_some() {
                    let remedy = "merge the documents, or give each a file";
                    return Err(Located::syntax(span, "the file has a second YAML document", Some(remedy)));
                }
            }
        }
    }
}

struct Reader<'a> {
    text: &'a str,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    alias_bytes: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Span), Located> {
        match self.parser.next() {
            Some(Ok((event, span))) => Ok((event, span.byte_range().unwrap_or_default())),
            Some(Err(error)) => Err(explain(self.text, &error)),
            None => Err(Located::syntax(0..0, "invalid YAML: the file ends early", None)),
        }
    }

    /// The value that starts with `event`, and where it is written; for an alias, the two differ.
    fn node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<(Node, Span), Located> {
        check_depth(depth, &span)?;
        if let Some(tag) = event.tag().filter(|tag| !is_known(tag)) {
            let problem = format!("the YAML tag {} is not supported", quoted(&tag.original()));
            return Err(Located::syntax(span, problem, Some("delete it, or put the value in quotes")));
        }
        let anchor = event.anchor_id();
        let node = match event {
            Event::Alias { anchor_id, .. } => return Ok((self.alias(anchor_id, &span, depth)?, span)),
            Event::SequenceStart { style, .. } => {
                self.sequence(span, style == StructureStyle::Flow, depth)?
            }
            Event::MappingStart { style, .. } => self.mapping(span, style == StructureStyle::Flow, depth)?,
            Event::Scalar { value, style, tag, .. } => {
                let is_typed = match tag {
                    Some(tag) => matches!(tag.core_suffix(), Some("null" | "bool" | "int" | "float")),
                    None => matches!(style, ScalarStyle::Plain { .. }),
                };
                let value = if is_typed { resolve(&value, &span)? } else { value.into() };
                let length = self.text.get(span.clone()).map_or(0, |written| written.trim_end().len());
                Node { span: span.start..span.start + length, kind: Kind::Scalar(value) }
            }
            _ => return Err(Located::syntax(span, "invalid YAML: expected a value", None)),
        };
        self.anchors.extend(anchor.map(|id| (id, node.clone())));
        let span = node.span.clone();
        Ok((node, span))
    }

    fn alias(&mut self, anchor: usize, span: &Span, depth: usize) -> Result<Node, Located> {
        let node = self.anchors.get(&anchor).cloned();
        let node =
            node.ok_or_else(|| Located::syntax(span.clone(), "an alias lies inside its own anchor", None))?;
        self.charge(&node, span, depth)?;
        Ok(node)
    }

    /// Counts a copy of `node` against the limits, stopping as soon as one is passed.
    fn charge(&mut self, node: &Node, alias: &Span, depth: usize) -> Result<(), Located> {
        check_depth(depth, alias)?;
        self.alias_bytes += BYTES_A_VALUE + node.text().map_or(0, str::len);
        if self.alias_bytes > MAX_ALIAS_BYTES {
            let problem =
                format!("YAML aliases expand to more than the limit of {} MiB", MAX_ALIAS_BYTES >> 20);
            return Err(Located::syntax(alias.clone(), problem, None));
        }
        node.all_entries().iter().try_for_each(|entry| {
            self.alias_bytes += entry.key.len();
            self.charge(&entry.node, alias, depth + 1)
        })
    }

    fn sequence(&mut self, start: Span, is_flow: bool, depth: usize) -> Result<Node, Located> {
        let mut items = Vec::new();
        let end = loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, end) => break end,
                (event, span) => {
                    let (node, span) = self.node(event, span, depth + 1)?;
                    let dash = self.text[..span.start].trim_end().strip_suffix('-').filter(|_| !is_flow);
                    items.push(Entry::item(items.len(), node, dash.map_or(span.start, str::len)..span.end));
                }
            }
        };
        let span = extent(&start, &end, is_flow, &items);
        Ok(Node { span, kind: Kind::Array(lay_out(items, is_flow).into()) })
    }

    fn mapping(&mut self, start: Span, is_flow: bool, depth: usize) -> Result<Node, Located> {
        let mut members = Vec::new();
        let end = loop {
            let (event, key_span) = self.next()?;
            if matches!(event, Event::MappingEnd { .. }) {
                break key_span;
            }
            let Some((key, style)) = event.scalar() else {
                return Err(Located::syntax(key_span, "a key must be a string", Some("put it in quotes")));
            };
            let (key, is_hidden) =
                (key.to_owned(), key == "<<" && matches!(style, ScalarStyle::Plain { .. }));
            if let Some(anchor) = event.anchor_id() {
                self.anchors
                    .insert(anchor, Node { span: key_span.clone(), kind: Kind::Scalar(key.clone().into()) });
            }
            let (event, span) = self.next()?;
            let (node, written) = self.node(event, span, depth + 1)?;
            let colon_end = key_span.end + usize::from(self.text[key_span.end..].starts_with(':'));
            let span = key_span.start..if written.is_empty() { colon_end } else { written.end };
            members.push(Entry { is_hidden, ..Entry::member(key, key_span, node, span) });
        };
        let span = extent(&start, &end, is_flow, &members);
        Ok(Node { span, kind: Kind::Object(merge(lay_out(members, is_flow))?.into()) })
    }
}

/// The end event of a block collection lies at whatever follows it, past any comments.
fn extent(start: &Span, end: &Span, is_flow: bool, entries: &[Entry]) -> Span {
    let last = entries.last().map_or(start.end, |entry| entry.span.end);
    start.start..if is_flow { end.end.max(last) } else { last.max(start.start) }
}

/// Appends what the merge keys bring in. A mapping's own keys win, and then the earlier source.
fn merge(mut members: Vec<Entry>) -> Result<Vec<Entry>, Located> {
    if members.iter().all(|member| !member.is_hidden) {
        return Ok(members);
    }
    let mut seen: HashSet<_> = members.iter().map(|member| member.key.as_str()).collect();
    let mut merged = Vec::new();
    for merge_key in members.iter().filter(|member| member.is_hidden) {
        let sources = match &merge_key.node.kind {
            Kind::Array(items) => items.iter().map(|item| &item.node).collect(),
            _ => vec![&merge_key.node],
        };
        for source in sources {
            if !source.is_object() {
                return Err(Located::syntax(merge_key.span.clone(), "`<<` can merge only mappings", None));
            }
            for entry in source.all_entries().iter().filter(|entry| entry.key != "<<") {
                let is_hidden = entry.is_hidden || !seen.insert(&entry.key);
                merged.push(Entry { is_merged: true, is_hidden, ..entry.clone() });
            }
        }
    }
    members.extend(merged);
    Ok(members)
}

fn is_known(tag: &Tag) -> bool {
    let standard = tag.suffix_in_namespace("tag:yaml.org,2002:");
    standard.is_some_and(|name| !matches!(&*name, "binary" | "set")) || tag.original() == "!"
}

/// The value of an unquoted scalar under YAML 1.2, in which `yes`, `no` and timestamps are strings.
fn resolve(text: &str, span: &Span) -> Result<Value, Located> {
    let in_base = |prefix, base| u64::from_str_radix(text.strip_prefix(prefix)?, base).ok();
    let is_decimal = text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ if [".inf", ".nan"]
            .iter()
            .any(|word| text.trim_start_matches(['+', '-']).eq_ignore_ascii_case(word)) =>
        {
            finite(f64::NAN, span)?
        }
        _ => match (text.parse::<i64>(), text.parse().ok().or(in_base("0x", 16)).or(in_base("0o", 8))) {
            (Ok(signed), _) => signed.into(),
            (_, Some(unsigned)) => unsigned.into(),
            _ => match text.parse() {
                Ok(float) if is_decimal => finite(float, span)?,
                _ => text.into(),
            },
        },
    })
}

fn explain(text: &str, error: &granit::ScanError) -> Located {
    let at = text.floor_char_boundary(error.marker().byte_offset().unwrap_or_default());
    if let Some(span) = unquoted_cron(text, at) {
        let value = &text[span.clone()];
        let problem = format!("YAML does not allow an unquoted value to start with `{}`", &value[..1]);
        let remedy = format!("quote it: {}", quoted(&format!("\"{value}\"")));
        return Located::syntax(span, problem, Some(&remedy));
    }
    match error.kind() {
        granit::ErrorKind::RecursionLimitExceeded => Located::too_deep(at..at),
        _ => Located::syntax(at..at, format!("invalid YAML: {}", error.info()), None),
    }
}

/// A value on the line of offset `at` that starts as only cron would: `*/5 …`, `* …` or `@daily`.
fn unquoted_cron(text: &str, at: usize) -> Option<Span> {
    let line_start = text[..at].rfind('\n').map_or(0, |newline| newline + 1);
    let line = text[line_start..].lines().next()?;
    let starts_like_cron =
        |value: &str| ["*/", "* ", "*,", "@", "? "].iter().any(|start| value.starts_with(start));
    let value = line
        .match_indices(": ")
        .map(|(colon, _)| line[colon + 1..].trim_start())
        .find(|v| starts_like_cron(v))?;
    let length = [" #", ", ", "}"].iter().filter_map(|end| value.find(end)).min().unwrap_or(value.len());
    let start = line_start + line.len() - value.len();
    Some(start..start + value[..length].trim_end().len())
}
