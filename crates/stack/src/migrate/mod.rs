//! Rewriting definitions that were written for older versions of the ObjectStack schemas.
//!
//! Edits replace byte ranges, so comments, order and layout stay. Each is proved before it is kept: the
//! edited text must parse to the old value with exactly that change.

mod plan;
mod splice;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use plan::{Change, Step};
use serde::Serialize;
use serde_json::Value;
use splice::Editor;
use tidemill_spec::Stack;

use crate::read::tree::{Located, Node};
use crate::read::{BYTE_ORDER_MARK, Report, Source};

/// Each proof parses the whole file, so the search for the edits that spoil one is cut short.
const MOST_PROOFS_A_STEP: usize = 64;

/// A major version of the ObjectStack schemas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Version {
    /// Version 16.
    V16 = 16,
    /// Version 17.
    V17 = 17,
}

/// One change to a definition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Edit {
    /// The dotted path of the entry.
    pub path: String,
    /// The entry as it was, unless it is added.
    pub before: Option<String>,
    /// The entry as it becomes, unless it is deleted.
    pub after: Option<String>,
}

/// Something that only a person can put right.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct ManualWork {
    /// The dotted path of the entry.
    pub path: String,
    /// What is wrong, and what to do.
    pub reason: String,
}

/// The outcome of [`Source::migrate`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Migration {
    /// The edits that were made.
    pub edits: Vec<Edit>,
    /// What is left to do.
    pub manual: Vec<ManualWork>,
    /// The whole file after the edits.
    pub text: String,
}

impl Source {
    /// Migrates a stack, a job, a mapping or an array of them. Nothing is written.
    ///
    /// # Errors
    /// If the text does not parse, repeats a key, or is neither an object nor an array.
    pub fn migrate(&self, from: Version) -> Result<Migration, Report> {
        let root = self.parse()?;
        let (_, mut faults) = root.to_value();
        if root.scalar().is_some() {
            faults.push(Located::syntax(root.span.clone(), "expected a stack or a job", None));
        }
        if !faults.is_empty() {
            return Err(self.report(faults));
        }
        let (mut edits, mut manual) = (Vec::new(), Vec::new());
        let mut draft = Draft { source: self, text: self.text.clone(), root };
        for step in plan::steps(from) {
            // A step removes one entry of a list at a time, and a capability may be repeated.
            while let Some(next) = draft.take(step, &mut edits, &mut manual) {
                draft = next;
            }
        }
        manual.extend(plan::manual_work(&draft.root));
        manual.sort();
        manual.dedup();
        edits.sort_by_cached_key(|edit| {
            let segments = edit.path.split('.');
            segments.map(|segment| (segment.parse::<usize>().ok(), segment.to_owned())).collect::<Vec<_>>()
        });
        let mark = if self.has_byte_order_mark { BYTE_ORDER_MARK } else { "" };
        Ok(Migration { edits, manual, text: format!("{mark}{}", draft.text) })
    }
}

impl Migration {
    /// Replaces the file at `path` in one step, keeping its permissions and following a symbolic link.
    /// Without edits it does nothing.
    ///
    /// # Errors
    /// If the file is read-only or cannot be replaced, in which case it is unchanged.
    pub fn write(&self, path: impl AsRef<Path>) -> io::Result<()> {
        if self.edits.is_empty() {
            return Ok(());
        }
        let path = fs::canonicalize(path)?;
        let permissions = fs::metadata(&path)?.permissions();
        if permissions.readonly() {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the file is read-only"));
        }
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        file.write_all(self.text.as_bytes())?;
        file.as_file().set_permissions(permissions)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        Ok(())
    }
}

/// The file, part of the way through its migration.
struct Draft<'a> {
    source: &'a Source,
    text: String,
    root: Node,
}

impl Draft<'_> {
    /// The draft after those changes of `step` that can be proved, if there are any.
    fn take(&self, step: Step, edits: &mut Vec<Edit>, manual: &mut Vec<ManualWork>) -> Option<Self> {
        let changes = step.plan(&self.root, &Editor { text: &self.text, format: self.source.format }, manual);
        // Changes that reach the same text through YAML aliases stand or fall together.
        let mut by_text = BTreeMap::<_, Vec<_>>::new();
        changes.iter().for_each(|change| by_text.entry(change.splices.last()).or_default().push(change));
        let groups: Vec<_> = by_text.into_values().collect();

        let (mut proved, mut next) = (Vec::new(), None);
        let (mut untried, mut proofs) = (vec![&groups[..]], 0);
        while let Some(batch) = untried.pop().filter(|batch| !batch.is_empty()) {
            let candidate = [proved.clone(), batch.concat()].concat();
            proofs += 1;
            if let Some(draft) = (proofs <= MOST_PROOFS_A_STEP).then(|| self.prove(&candidate)).flatten() {
                (proved, next) = (candidate, Some(draft));
            } else if batch.len() > 1 && proofs < MOST_PROOFS_A_STEP {
                let (first, second) = batch.split_at(batch.len() / 2);
                untried.extend([second, first]);
            } else {
                manual.extend(batch.iter().flatten().map(|change| by_hand(&change.edit)));
            }
        }
        edits.extend(proved.into_iter().map(|change| change.edit.clone()));
        next
    }

    fn prove(&self, changes: &[&Change]) -> Option<Self> {
        let text = splice::apply(&self.text, changes.iter().flat_map(|change| &change.splices))?;
        let root = self.source.format.parse(&text).ok()?;
        let mut expected = meaning(&self.root)?;
        changes.iter().try_for_each(|change| change.apply_to(&mut expected))?;
        (meaning(&root)? == expected).then_some(Self { source: self.source, text, root })
    }
}

/// The value of a file, less the sections that a stack passes over. YAML anchors are often kept in one,
/// and have to change with the jobs that use them.
fn meaning(root: &Node) -> Option<Value> {
    let (mut value, repeats) = root.to_value();
    if let Some(sections) = value.as_object_mut().filter(|_| plan::is_stack(root)) {
        sections.retain(|name, _| Stack::SECTIONS.contains(&name.as_str()));
    }
    repeats.is_empty().then_some(value)
}

fn by_hand(edit: &Edit) -> ManualWork {
    let task = match (&edit.before, &edit.after) {
        (Some(before), Some(after)) => format!("change `{before}` to `{after}`"),
        (Some(before), None) => format!("delete `{before}`"),
        (None, after) => format!("add `{}`", after.as_deref().unwrap_or_default()),
    };
    ManualWork {
        path: edit.path.clone(),
        reason: format!("{task}; editing it in place would change other values"),
    }
}
