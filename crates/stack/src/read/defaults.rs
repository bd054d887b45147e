//! Checks that fields can hold their defaults.

use tidemill_spec::{Fault, Field};

use super::tree::{Entry, Located, Node};

pub(super) fn check(stack: &Node) -> impl Iterator<Item = Located> {
    stack.get("objects").into_iter().flat_map(Node::entries).flat_map(|object| {
        let fields = object.node.get("fields").into_iter().flat_map(Node::entries);
        fields.filter_map(|field| check_field(&object.key, field))
    })
}

fn check_field(object: &str, Entry { key, node, .. }: &Entry) -> Option<Located> {
    let span = node.get("defaultValue")?.span.clone();
    // A field that is not valid has faults of its own.
    let field = Field::from_value(&node.to_value().0).ok()?;
    let error = tidemill_records::check_default(key, &field).err()?;
    let path = ["objects", object, "fields", key, "defaultValue"].map(str::to_owned);
    Some(Located { fault: Fault::new(path.into(), format!("the default does not fit {error}")), span })
}
