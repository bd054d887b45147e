//! Finding the text that a fault is about.

use std::collections::HashMap;

use tidemill_spec::Fault;

use super::tree::{Entry, Located, Node, Span};

/// Gives each fault the span of its key or value. One about a missing key gets that of its parent.
pub(super) fn locate(root: &Node, faults: impl IntoIterator<Item = Fault>) -> Vec<Located> {
    let mut finder = Finder::default();
    faults.into_iter().map(|fault| Located { span: finder.span(root, &fault), fault }).collect()
}

/// Indexes the objects that faults lead through, so that many faults in a large map take linear time.
#[derive(Default)]
struct Finder<'a> {
    indexes: HashMap<*const Node, HashMap<&'a str, &'a Entry>>,
}

impl<'a> Finder<'a> {
    fn entry(&mut self, node: &'a Node, key: &str) -> Option<&'a Entry> {
        if !node.is_object() {
            return node.entry(key);
        }
        let index = self.indexes.entry(node).or_insert_with(|| {
            // In reverse, so that the first of two equal keys stays, as it does in the value.
            let visible = node.all_entries().iter().rev().filter(|entry| !entry.is_hidden);
            visible.map(|entry| (entry.key.as_str(), entry)).collect()
        });
        index.get(key).copied()
    }

    fn span(&mut self, root: &'a Node, fault: &Fault) -> Span {
        let (mut node, mut key_span) = (root, &root.span);
        for segment in fault.segments() {
            let Some(entry) = self.entry(node, segment) else { return key_span.clone() };
            (node, key_span) = (&entry.node, &entry.key_span);
        }
        let shows_value = !fault.blames_key() && node.scalar().is_some() && !node.span.is_empty();
        if shows_value { node.span.clone() } else { key_span.clone() }
    }
}
