//! A document in any format, as JSON values that remember where they were written.

use std::ops::Range;
use std::rc::Rc;

use serde_json::{Map, Value};
use tidemill_spec::{Fault, quoted};

use super::MAX_DEPTH;

/// Byte offsets into the text of a document.
pub(crate) type Span = Range<usize>;

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) span: Span,
    pub(crate) kind: Kind,
}

/// Entries are shared, so that a YAML anchor costs nothing until it is used.
#[derive(Clone)]
pub(crate) enum Kind {
    Scalar(Value),
    Array(Rc<Vec<Entry>>),
    Object(Rc<Vec<Entry>>),
}

/// A member of an object, or an item of an array.
#[derive(Clone)]
pub(crate) struct Entry {
    /// The key; for an item, its index.
    pub(crate) key: String,
    pub(crate) key_span: Span,
    /// The value. That of a YAML alias lies where its anchor is.
    pub(crate) node: Node,
    /// The whole entry as written, without commas.
    pub(crate) span: Span,
    pub(crate) layout: Layout,
    /// Whether a YAML merge key brought it in from another mapping.
    pub(crate) is_merged: bool,
    /// Whether it is no part of the value: a merge key, or a merged entry that is overridden.
    pub(crate) is_hidden: bool,
}

/// How an entry sits among its neighbours, which is what editing it needs to know.
#[derive(Clone, Copy, Default)]
pub(crate) struct Layout {
    /// Whether entries are separated by commas, rather than by lines.
    pub(crate) in_brackets: bool,
    pub(crate) is_alone: bool,
    pub(crate) previous_end: Option<usize>,
}

impl Entry {
    pub(crate) fn member(key: String, key_span: Span, node: Node, span: Span) -> Self {
        Self { key, key_span, node, span, layout: Layout::default(), is_merged: false, is_hidden: false }
    }

    pub(crate) fn item(index: usize, node: Node, span: Span) -> Self {
        Self::member(index.to_string(), node.span.clone(), node, span)
    }
}

/// Gives neighbouring entries their [`Layout`].
pub(crate) fn lay_out(mut entries: Vec<Entry>, in_brackets: bool) -> Vec<Entry> {
    let (is_alone, mut previous_end) = (entries.len() == 1, None);
    for entry in &mut entries {
        entry.layout = Layout { in_brackets, is_alone, previous_end };
        previous_end = Some(entry.span.end);
    }
    entries
}

/// A fault, and the text that it is about.
pub(crate) struct Located {
    pub(crate) fault: Fault,
    pub(crate) span: Span,
}

impl Located {
    /// A fault of the text, rather than of a value.
    pub(crate) fn syntax(span: Span, problem: impl Into<String>, remedy: Option<&str>) -> Self {
        Self { fault: Fault::new(Vec::new(), problem).with_remedy(remedy.map(str::to_owned)), span }
    }

    pub(crate) fn too_deep(span: Span) -> Self {
        Self::syntax(span, format!("values are nested deeper than the limit of {MAX_DEPTH} levels"), None)
    }
}

/// Refuses a value that lies `depth` levels down, if that is too far.
pub(crate) fn check_depth(depth: usize, span: &Span) -> Result<(), Located> {
    if depth > MAX_DEPTH { Err(Located::too_deep(span.clone())) } else { Ok(()) }
}

/// A float as JSON, which has no infinity or NaN.
pub(crate) fn finite(number: f64, span: &Span) -> Result<Value, Located> {
    let number = serde_json::Number::from_f64(number);
    number.map(Value::Number).ok_or_else(|| Located::syntax(span.clone(), "a number must be finite", None))
}

impl Node {
    /// Every entry, hidden ones included.
    pub(crate) fn all_entries(&self) -> &[Entry] {
        match &self.kind {
            Kind::Scalar(_) => &[],
            Kind::Array(entries) | Kind::Object(entries) => entries,
        }
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.all_entries().iter().filter(|entry| !entry.is_hidden)
    }

    pub(crate) fn entry(&self, key: &str) -> Option<&Entry> {
        match &self.kind {
            Kind::Array(items) => items.get(key.parse::<usize>().ok()?),
            _ => self.entries().find(|entry| entry.key == key),
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key).map(|entry| &entry.node)
    }

    pub(crate) fn is_object(&self) -> bool {
        matches!(self.kind, Kind::Object(_))
    }

    pub(crate) fn scalar(&self) -> Option<&Value> {
        match &self.kind {
            Kind::Scalar(value) => Some(value),
            _ => None,
        }
    }

    pub(crate) fn text(&self) -> Option<&str> {
        self.scalar()?.as_str()
    }

    /// The plain value, and a fault for each key that repeats an earlier one.
    pub(crate) fn to_value(&self) -> (Value, Vec<Located>) {
        let mut repeats = Vec::new();
        (self.convert(&mut Vec::new(), &mut repeats), repeats)
    }

    fn convert<'a>(&'a self, path: &mut Vec<&'a str>, repeats: &mut Vec<Located>) -> Value {
        if let Some(value) = self.scalar() {
            return value.clone();
        }
        let (mut items, mut members) = (Vec::new(), Map::new());
        for entry in self.entries() {
            path.push(&entry.key);
            if !self.is_object() {
                items.push(entry.node.convert(path, repeats));
            } else if members.contains_key(&entry.key) {
                let segments = path.iter().map(|&segment| segment.to_owned()).collect();
                let fault = Fault::new(segments, format!("duplicate key {}", quoted(&entry.key)));
                let fault = fault.with_remedy("keep only one".to_owned());
                repeats.push(Located { fault, span: entry.key_span.clone() });
            } else {
                members.insert(entry.key.clone(), entry.node.convert(path, repeats));
            }
            path.pop();
        }
        if self.is_object() { members.into() } else { items.into() }
    }
}
