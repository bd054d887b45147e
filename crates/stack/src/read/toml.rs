//! TOML.

use toml_edit::{Document, Item, TableLike, Value};

use super::tree::{Entry, Kind, Located, Node, Span, check_depth, finite, lay_out};

pub(super) fn parse(text: &str) -> Result<Option<Node>, Located> {
    let document = Document::parse(text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        match error.message() {
            message if message.contains("recurs") => Located::too_deep(span),
            message => Located::syntax(span, format!("invalid TOML: {message}"), None),
        }
    })?;
    let root = document.as_table();
    (!root.is_empty()).then(|| table(text, root, 0..0, false, 0)).transpose()
}

/// `span` is that of the header or the braces. A table that has neither is given that of its key.
fn table(text: &str, table: &dyn TableLike, span: Span, inline: bool, depth: usize) -> Result<Node, Located> {
    check_depth(depth, &span)?;
    let members = table.iter().map(|(key, value)| {
        let key_span = table.key(key).and_then(|key| key.span()).unwrap_or_else(|| span.clone());
        let node = item(text, value, value.span().unwrap_or_else(|| key_span.clone()), depth + 1)?;
        // Outside braces an entry has its line to itself, dotted prefix or header bracket included.
        let start = match inline {
            true => key_span.start,
            false => {
                let before = text[..key_span.start].rsplit('\n').next().unwrap_or_default();
                key_span.start - before.trim_start().len()
            }
        };
        let span = start..node.span.end;
        Ok(Entry::member(key.to_owned(), key_span, node, span))
    });
    let members = lay_out(members.collect::<Result<_, Located>>()?, inline);
    Ok(Node { span: covering(span, &members), kind: Kind::Object(members.into()) })
}

fn array(
    nodes: impl Iterator<Item = Result<Node, Located>>,
    span: Span,
    inline: bool,
) -> Result<Node, Located> {
    let items = nodes.enumerate().map(|(index, node)| {
        let node = node?;
        let span = node.span.clone();
        Ok(Entry::item(index, node, span))
    });
    let items = lay_out(items.collect::<Result<_, Located>>()?, inline);
    Ok(Node { span: covering(span, &items), kind: Kind::Array(items.into()) })
}

fn covering(span: Span, entries: &[Entry]) -> Span {
    span.start..entries.iter().map(|entry| entry.span.end).fold(span.end, usize::max)
}

fn item(text: &str, item: &Item, span: Span, depth: usize) -> Result<Node, Located> {
    match item {
        Item::None => Ok(Node { span, kind: Kind::Scalar(serde_json::Value::Null) }),
        Item::Value(inner) => value(text, inner, span, depth),
        Item::Table(inner) => table(text, inner, span, false, depth),
        Item::ArrayOfTables(tables) => {
            let nodes =
                tables.iter().map(|one| table(text, one, one.span().unwrap_or_default(), false, depth + 1));
            array(nodes, span, false)
        }
    }
}

fn value(text: &str, toml: &Value, span: Span, depth: usize) -> Result<Node, Located> {
    check_depth(depth, &span)?;
    let written = &text[span.clone()];
    let scalar = match toml {
        Value::InlineTable(inner) => return table(text, inner, span, true, depth),
        Value::Array(items) => {
            let nodes = items.iter().map(|one| value(text, one, one.span().unwrap_or_default(), depth + 1));
            return array(nodes, span, true);
        }
        // TOML leaves the line breaks inside strings to the parser. YAML makes them `\n`, and so do we.
        Value::String(_) if written.contains("\r\n") => {
            written.replace("\r\n", "\n").parse::<Value>().ok().as_ref().and_then(Value::as_str).into()
        }
        Value::String(string) => string.value().as_str().into(),
        Value::Integer(integer) => (*integer.value()).into(),
        Value::Float(float) => finite(*float.value(), &span)?,
        Value::Boolean(boolean) => (*boolean.value()).into(),
        Value::Datetime(_) => written.to_ascii_uppercase().replace(' ', "T").into(),
    };
    Ok(Node { span, kind: Kind::Scalar(scalar) })
}
