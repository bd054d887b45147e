//! Rules for arrays and maps.

use std::collections::{BTreeMap, HashSet};

use schemars::SchemaGenerator;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Definition, Nested, Place, Read, Rule, Text, gather};
use crate::{Fault, quoted};

pub(crate) struct List<R>(pub(crate) R);

impl<R: Rule> Rule for List<R> {
    type Output = Vec<R::Output>;

    fn read(&self, place: &Place) -> Read<Self::Output> {
        place.expect("an array", Value::as_array)?;
        gather(place.children().iter().map(|item| self.0.read(item)), Vec::new())
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Value {
        json!({"type": "array", "items": self.0.schema(generator)})
    }
}

/// One value, or an array of at least one.
pub(crate) struct OneOrMany<R>(pub(crate) R);

impl<R: Rule> Rule for OneOrMany<R> {
    type Output = Written<R::Output>;

    fn read(&self, place: &Place) -> Read<Self::Output> {
        match place.value() {
            Value::Array(items) if items.is_empty() => Err(place.fault("must not be empty").into()),
            Value::Array(_) => {
                gather(place.children().iter().map(|item| self.0.read(item)), Vec::new()).map(Written::Many)
            }
            _ => self.0.read(place).map(Written::One),
        }
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Value {
        let one = self.0.schema(generator);
        json!({"anyOf": [one, {"type": "array", "items": one, "minItems": 1}]})
    }
}

/// An object whose keys the author chooses: the rule of the keys, then that of the values.
pub(crate) struct Map<R>(pub(crate) Text, pub(crate) R);

impl<R: Rule> Rule for Map<R> {
    type Output = BTreeMap<String, R::Output>;

    fn read(&self, place: &Place) -> Read<Self::Output> {
        place.expect("an object", Value::as_object)?;
        let members = place.children();
        let key = |member: &Place| member.key().unwrap_or_default().to_owned();
        let bad_keys = members
            .iter()
            .filter_map(|member| Some(member.locate(self.0.check(&key(member)).err()?).on_key()));
        gather(members.iter().map(|member| Ok((key(member), self.1.read(member)?))), bad_keys.collect())
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Value {
        json!({
            "type": "object",
            "propertyNames": self.0.schema(generator),
            "additionalProperties": self.1.schema(generator),
        })
    }
}

/// Definitions with distinct names: an array, or a map whose keys supply the names that are missing.
pub(crate) struct Named<T>(pub(crate) Nested<T>);

/// The name of an entry in either form of a [`Named`] collection.
pub(crate) fn name_of<'a>(entry: &Place<'a>) -> Option<&'a str> {
    if entry.has("name") { entry.get("name").text() } else { entry.key() }
}

/// A fault at `key` of each entry that repeats the `identity` of an earlier one.
pub(crate) fn duplicates<'a>(
    entries: &[Place<'a>],
    key: &'a str,
    identity: impl Fn(&Place<'a>) -> Option<&'a str>,
) -> Vec<Fault> {
    let mut seen = HashSet::new();
    let repeats = entries.iter().filter_map(|entry| {
        let repeated = identity(entry).filter(|&identity| !seen.insert(identity))?;
        let problem = format!("duplicate {key} {}", quoted(repeated));
        Some(entry.get(key).fault(problem).with_remedy(format!("give each entry its own {key}")))
    });
    repeats.collect()
}

impl<T: Definition> Rule for Named<T> {
    type Output = Vec<T>;

    fn read(&self, place: &Place) -> Read<Vec<T>> {
        place.expect("an array or a map", |value| (value.is_array() || value.is_object()).then_some(()))?;
        let entries = place.children();
        let read = |entry: &Place| match entry.key() {
            Some(key) if entry.value().is_object() && !entry.has("name") => {
                let mut named = entry.value().clone();
                named["name"] = key.into();
                self.0.read(&entry.holding(&named))
            }
            _ => self.0.read(entry),
        };
        gather(entries.iter().map(read), duplicates(&entries, "name", name_of))
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Value {
        let mut schema = T::json_schema(generator).to_value();
        if let Some(required) = schema["required"].as_array_mut() {
            required.retain(|key| key != "name");
        }
        let name = format!("{}Entry", T::schema_name());
        let folder = generator.settings().definitions_path.trim_matches(['#', '/']).to_owned();
        let entry = json!({"$ref": format!("#/{folder}/{name}")});
        generator.definitions_mut().insert(name, schema);
        json!({
            "type": ["array", "object"],
            "items": {"allOf": [entry], "required": ["name"]},
            "additionalProperties": entry,
        })
    }
}

/// What [`OneOrMany`] read, in the form that the author chose.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub(crate) enum Written<T> {
    One(T),
    Many(Vec<T>),
}
