//! What an object does about keys other than its own.

use serde_json::{Value, json};

use super::Place;
use crate::removed::Removed;
use crate::{Fault, quoted, suggest};

/// How an object treats keys that are not its fields.
pub(crate) struct Keys {
    /// Whether unknown keys are passed over, unless they are near misses of known ones.
    pub(crate) open: bool,
    /// Keys that are accepted and dropped.
    pub(crate) ignored: &'static [&'static str],
    pub(crate) removed: &'static [Removed],
    /// For a key of the object, the other words that authors try for it.
    pub(crate) synonyms: &'static [(&'static str, &'static [&'static str])],
    /// Keys that belong somewhere else, each with its remedy.
    pub(crate) misplaced: &'static [(&'static str, &'static str)],
}

impl Keys {
    pub(crate) const STRICT: Self =
        Self { open: false, ignored: &[], removed: &[], synonyms: &[], misplaced: &[] };
    pub(crate) const OPEN: Self = Self { open: true, ..Self::STRICT };

    /// A fault for each key of the object at `place` that it may not have.
    pub(crate) fn check(&self, place: &Place, known: &[&str]) -> Vec<Fault> {
        let keys = place.value().as_object().into_iter().flat_map(|members| members.keys());
        keys.filter(|key| !known.contains(&key.as_str()) && !self.ignored.contains(&key.as_str()))
            .filter_map(|key| Some(place.get(key).locate(self.refuse(key, known)?).on_key()))
            .collect()
    }

    fn refuse(&self, key: &str, known: &[&str]) -> Option<Fault> {
        if let Some(removed) = self.removed.iter().find(|removed| removed.name == key) {
            return Some(removed.fault());
        }
        let folded = suggest::fold(key);
        let is_key = |word: &str| suggest::fold(word) == folded;
        if let Some((_, remedy)) = self.misplaced.iter().find(|(word, _)| is_key(word)) {
            return Some(Fault::because(format!("{} does not belong here", quoted(key))).advise(remedy));
        }
        let synonym = self.synonyms.iter().find(|(_, words)| words.iter().copied().any(is_key));
        let known = known.iter().copied();
        let remedy = match synonym {
            Some((meant, _)) => Some(suggest::did_you_mean(meant)),
            None if self.open => Some(suggest::did_you_mean(suggest::near_miss(key, known)?)),
            // Keys that start with `_` are written by loaders, so they are offered only to those who ask.
            None => {
                suggest::choices(key, known.filter(|word| key.starts_with('_') || !word.starts_with('_')))
            }
        };
        Some(Fault::because(format!("unknown key {}", quoted(key))).with_remedy(remedy))
    }

    /// The schema of an object with no fields yet.
    pub(crate) fn schema(&self) -> Value {
        let mut schema =
            json!({"type": "object", "properties": {}, "required": [], "additionalProperties": self.open});
        for &key in self.ignored.iter().filter(|_| !self.open) {
            schema["properties"][key] = json!({});
        }
        schema
    }
}
