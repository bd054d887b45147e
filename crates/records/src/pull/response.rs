//! Finds the records in a response, and the wanted cells in a record, without building a tree of it all.

use std::{borrow::Cow, collections::HashMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{PullError, Reason};
use crate::connector::Response;

const MAX_RECORDS: usize = 2_000_000;

/// The objects in the array at `path`.
pub(super) fn records<'a>(response: &'a Response, path: &str) -> Result<Vec<&'a RawValue>, PullError> {
    let mut keys = path.split('.');
    let body = (keys.next() == Some("body")).then_some(&*response.body);
    let found = keys.fold(body, |value, key| {
        serde_json::from_str::<HashMap<String, &RawValue>>(value?.get()).ok()?.remove(key)
    });
    let Some(array) = found.filter(|found| found.get().starts_with('[')) else {
        let message = if response.body.get().starts_with('"') {
            "the response is text, not JSON; is its content type right?".to_owned()
        } else {
            format!("recordsPath {path:?} leads to {}, not to an array", found.map_or("nothing", describe))
        };
        return Err(PullError::new(Reason::RecordsNotArray, message));
    };
    let records = array.deserialize_seq(Items).map_err(|_| {
        PullError::new(Reason::Transport, format!("the response has more than {MAX_RECORDS} records"))
    })?;
    match records.iter().position(|record| !record.get().starts_with('{')) {
        Some(index) => {
            let message = format!("record {} is {}, not an object", index + 1, describe(records[index]));
            Err(PullError::new(Reason::RecordNotObject, message))
        }
        None => Ok(records),
    }
}

fn describe(value: &RawValue) -> &'static str {
    match value.get().as_bytes().first() {
        Some(b'{') => "an object",
        Some(b'[') => "an array",
        Some(b'"') => "a string",
        Some(b'n') => "null",
        Some(b't' | b'f') => "a boolean",
        _ => "a number",
    }
}

struct Items;

impl<'de> Visitor<'de> for Items {
    type Value = Vec<&'de RawValue>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        // Items that are left unread make the parser report an error.
        std::iter::from_fn(|| array.next_element().transpose()).take(MAX_RECORDS).collect()
    }
}

/// The value of each of `names` in a record, unparsed.
pub(super) fn cells<'a>(
    record: &'a RawValue,
    names: &[String],
) -> serde_json::Result<Vec<Option<&'a RawValue>>> {
    record.deserialize_map(Wanted(names))
}

struct Wanted<'a>(&'a [String]);

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for Wanted<'_> {
    type Value = Vec<Option<&'de RawValue>>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut record: A) -> Result<Self::Value, A::Error> {
        let mut cells = vec![None; self.0.len()];
        while let Some(Key(key)) = record.next_key()? {
            match self.0.iter().position(|name| *name == key) {
                Some(index) => cells[index] = Some(record.next_value()?),
                None => drop(record.next_value::<IgnoredAny>()?),
            }
        }
        Ok(cells)
    }
}
