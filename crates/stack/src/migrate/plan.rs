//! What each version's definitions need changed.

use serde_json::Value;
use tidemill_spec::RetryPolicy;
use tidemill_spec::removed::{self, Removed};

use super::splice::{Editor, Splice};
use super::{Edit, ManualWork, Version};
use crate::read::tree::{Entry, Node};

/// The defaults of version 16 that differ from today's.
const OLD_RETRY_DEFAULTS: [(&str, u8); 2] = [("maxRetries", 3), ("backoffMultiplier", 2)];

/// Finds the objects or arrays of a document that a step edits.
type Finder = for<'a> fn(&'a Node) -> Vec<Found<'a>>;

/// One kind of edit. It changes at most one entry of an object or array, so its splices never meet.
#[derive(Clone, Copy)]
pub(super) enum Step {
    RemoveKey(Finder, &'static Removed),
    RemoveCapability(&'static Removed),
    KeepDefault(&'static str, u8),
}

pub(super) fn steps(from: Version) -> Vec<Step> {
    let since =
        |removed: &'static [Removed]| removed.iter().filter(move |key| key.last_version >= from as u8);
    let keys: [(Finder, _); 4] = [
        (jobs, removed::JOB),
        (retry_policies, removed::RETRY_POLICY),
        (mappings, removed::MAPPING),
        (transform_params, removed::FIELD_MAP_PARAMS),
    ];
    let keys =
        keys.into_iter().flat_map(|(finder, keys)| since(keys).map(move |key| Step::RemoveKey(finder, key)));
    let defaults = OLD_RETRY_DEFAULTS.into_iter().filter(|_| from == Version::V16);
    keys.chain(since(removed::CAPABILITIES).map(Step::RemoveCapability))
        .chain(defaults.map(|(key, value)| Step::KeepDefault(key, value)))
        .collect()
}

/// A value and the path to it.
pub(super) struct Found<'a> {
    path: Vec<String>,
    node: &'a Node,
}

impl<'a> Found<'a> {
    fn child(&self, entry: &'a Entry) -> Self {
        Self { path: [&self.path[..], std::slice::from_ref(&entry.key)].concat(), node: &entry.node }
    }

    fn get(&self, key: &str) -> Option<Self> {
        Some(self.child(self.node.entry(key)?))
    }

    fn children(self) -> impl Iterator<Item = Self> {
        self.node.entries().map(move |entry| self.child(entry))
    }

    fn path_to(&self, key: &str) -> String {
        self.path.iter().map(|segment| format!("{segment}.")).collect::<String>() + key
    }

    fn manual(&self, key: &str, reason: impl Into<String>) -> ManualWork {
        ManualWork { path: self.path_to(key), reason: reason.into() }
    }
}

/// Whether a file holds a stack, rather than a job, a mapping or an array of them.
pub(super) fn is_stack(root: &Node) -> bool {
    root.is_object() && root.get("schedule").is_none() && root.get("fieldMapping").is_none()
}

/// The entries of a section of a stack; in any other file, the objects that have the key `telltale`.
fn section<'a>(root: &'a Node, name: &str, telltale: &str) -> Vec<Found<'a>> {
    let top = Found { path: Vec::new(), node: root };
    if is_stack(root) {
        return top.get(name).into_iter().flat_map(Found::children).collect();
    }
    let all = if root.is_object() { vec![top] } else { top.children().collect() };
    all.into_iter().filter(|found| found.node.get(telltale).is_some()).collect()
}

fn jobs(root: &Node) -> Vec<Found<'_>> {
    section(root, "jobs", "schedule")
}

fn mappings(root: &Node) -> Vec<Found<'_>> {
    section(root, "mappings", "fieldMapping")
}

fn retry_policies(root: &Node) -> Vec<Found<'_>> {
    jobs(root)
        .iter()
        .filter_map(|job| job.get("retryPolicy"))
        .filter(|policy| policy.node.is_object())
        .collect()
}

fn transform_params(root: &Node) -> Vec<Found<'_>> {
    let lists = mappings(root).into_iter().filter_map(|mapping| mapping.get("fieldMapping"));
    lists.flat_map(Found::children).filter_map(|entry| entry.get("params")).collect()
}

/// An edit in three forms: for people, for the text, and for the value that the text must then have.
pub(super) struct Change {
    pub(super) edit: Edit,
    pub(super) splices: Vec<Splice>,
    parent: Vec<String>,
    removes: Option<String>,
    adds: Option<(&'static str, Value)>,
}

impl Change {
    fn new(
        parent: &Found,
        old: Option<&Entry>,
        adds: Option<(&'static str, Value)>,
        splices: Vec<Splice>,
    ) -> Self {
        let before = old.map(|entry| match (entry.node.to_value().0, parent.node.is_object()) {
            (value, true) => format!("{}: {value}", entry.key),
            (value, false) => value.to_string(),
        });
        let after = adds.as_ref().map(|(key, value)| format!("{key}: {value}"));
        let removes = old.map(|entry| entry.key.clone());
        let key = removes.as_deref().or(adds.as_ref().map(|(key, _)| *key)).unwrap_or_default();
        let edit = Edit { path: parent.path_to(key), before, after };
        Self { edit, splices, parent: parent.path.clone(), removes, adds }
    }

    pub(super) fn apply_to(&self, root: &mut Value) -> Option<()> {
        let parent = self.parent.iter().try_fold(root, |value, segment| match value {
            Value::Array(items) => items.get_mut(segment.parse::<usize>().ok()?),
            _ => value.get_mut(segment),
        })?;
        match (parent, &self.removes) {
            (Value::Array(items), Some(index)) => {
                items.remove(index.parse().ok()?);
            }
            (Value::Object(members), removes) => {
                members.retain(|key, _| Some(key) != removes.as_ref());
                members.extend(self.adds.clone().map(|(key, value)| (key.to_owned(), value)));
            }
            _ => return None,
        }
        Some(())
    }
}

impl Step {
    /// The changes that this step would make. What it must leave to a person goes to `manual`.
    pub(super) fn plan(self, root: &Node, editor: &Editor, manual: &mut Vec<ManualWork>) -> Vec<Change> {
        match self {
            Self::RemoveKey(finder, key) => {
                let planned =
                    finder(root).into_iter().filter_map(|parent| remove_key(root, &parent, key, editor));
                planned.filter_map(|change| change.map_err(|work| manual.push(work)).ok()).collect()
            }
            Self::RemoveCapability(capability) => {
                let lists = jobs(root).into_iter().filter_map(|job| job.get("body")?.get("capabilities"));
                let remove = |list: Found| {
                    let item = list
                        .node
                        .entries()
                        .filter(|item| item.node.text() == Some(capability.name))
                        .last()?;
                    Some(Change::new(&list, Some(item), None, editor.delete(list.node, item)))
                };
                lists.filter_map(remove).collect()
            }
            Self::KeepDefault(key, value) => {
                let lacking =
                    retry_policies(root).into_iter().filter(|policy| policy.node.get(key).is_none());
                let add = |policy: Found| {
                    Change::new(
                        &policy,
                        None,
                        Some((key, value.into())),
                        editor.insert(policy.node, key, &value.into()),
                    )
                };
                lacking.map(add).collect()
            }
        }
    }
}

fn remove_key(
    root: &Node,
    parent: &Found,
    key: &Removed,
    editor: &Editor,
) -> Option<Result<Change, ManualWork>> {
    let old = parent.node.entry(key.name)?;
    let value = old.node.to_value().0;
    // A key that a YAML merge brings in would show through once the one that overrides it had gone.
    let spellings = parent.node.all_entries().iter().filter(|entry| entry.key == key.name);
    match key.renamed_to.map(|new| (new, parent.node.get(new).map(|node| node.to_value().0))) {
        Some((new, None)) => {
            let splices = spellings.flat_map(|entry| editor.rename(entry, new)).collect();
            return Some(Ok(Change::new(parent, Some(old), Some((new, value)), splices)));
        }
        Some((new, Some(other)))
            if other != value && (other.as_f64() != value.as_f64() || !other.is_number()) =>
        {
            let reason =
                format!("`{}` is {value} but `{new}` is {other}; keep the right one, as `{new}`", key.name);
            return Some(Err(parent.manual(key.name, reason)));
        }
        _ => {}
    }
    let is_named_by_key = parent.path.len() == 2 && root.get("jobs").is_some_and(Node::is_object);
    if key.name == "id" && parent.node.get("name").is_none() && !is_named_by_key {
        return Some(Err(parent.manual(key.name, "the job has no `name`; give it one, then delete `id`")));
    }
    let splices = spellings.flat_map(|entry| editor.delete(parent.node, entry)).collect();
    Some(Ok(Change::new(parent, Some(old), None, splices)))
}

/// What old versions allowed and no edit can repair without changing what a job does.
pub(super) fn manual_work(root: &Node) -> Vec<ManualWork> {
    let mut work = Vec::new();
    for policy in retry_policies(root) {
        let number = |key| policy.node.get(key)?.scalar()?.as_f64();
        let most = RetryPolicy::MAX_RETRIES;
        if let Some(retries) = number("maxRetries").filter(|&retries| retries > most.into()) {
            work.push(
                policy.manual("maxRetries", format!("{retries} is over the limit of {most}; lower it")),
            );
        }
        if let Some(factor) = number("backoffMultiplier").filter(|&factor| factor < 1.0) {
            work.push(
                policy.manual("backoffMultiplier", format!("{factor} is below the least value, 1; raise it")),
            );
        }
    }
    for body in jobs(root).iter().filter_map(|job| job.get("body")) {
        if body.node.get("source").and_then(Node::text).is_some_and(|source| source.contains("crypto.hash")) {
            work.push(body.manual("source", "delete the calls to `ctx.crypto.hash`; nothing replaces it"));
        }
    }
    work
}
