//! Rules: each reads one kind of JSON value into a Rust value, and describes that kind as a JSON Schema.
//!
//! Definitions are composed of rules by the macros in [`declare`], so validation and the exported
//! schemas cannot drift apart.

mod collection;
pub(crate) mod declare;
mod keys;
mod place;
mod scalar;
mod view;

use std::marker::PhantomData;

pub(crate) use collection::{List, Map, Named, OneOrMany, Written, duplicates, name_of};
pub(crate) use keys::Keys;
pub(crate) use place::Place;
pub(crate) use scalar::{Any, AnyObject, Bool, Int, Number, OneOf, Parsed, Text, one_of};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};
pub(crate) use view::View;

use crate::{Fault, Faults};

/// A value, or everything that is wrong with it.
pub(crate) type Read<T> = Result<T, Faults>;

pub(crate) trait Rule {
    type Output;

    /// Whether the key that holds such a value must be present.
    const REQUIRED: bool = true;

    fn read(&self, place: &Place) -> Read<Self::Output>;

    fn schema(&self, generator: &mut SchemaGenerator) -> Value;
}

/// A type that is its own rule.
pub(crate) trait Definition: JsonSchema + Sized {
    fn read(place: &Place) -> Read<Self>;
}

/// The rule of a [`Definition`].
pub(crate) struct Nested<T>(PhantomData<T>);

pub(crate) const fn nested<T>() -> Nested<T> {
    Nested(PhantomData)
}

impl<T: Definition> Rule for Nested<T> {
    type Output = T;

    fn read(&self, place: &Place) -> Read<T> {
        T::read(place)
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Value {
        generator.subschema_for::<T>().to_value()
    }
}

/// A value that stays absent when omitted.
pub(crate) struct Optional<R>(pub(crate) R);

impl<R: Rule> Rule for Optional<R> {
    type Output = Option<R::Output>;
    const REQUIRED: bool = false;

    fn read(&self, place: &Place) -> Read<Self::Output> {
        place.is_present().then(|| self.0.read(place)).transpose()
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Value {
        self.0.schema(generator)
    }
}

/// A value with a default.
pub(crate) struct Or<R: Rule>(pub(crate) R, pub(crate) R::Output);

impl<R: Rule<Output: Clone + Serialize>> Rule for Or<R> {
    type Output = R::Output;
    const REQUIRED: bool = false;

    fn read(&self, place: &Place) -> Read<R::Output> {
        if place.is_present() { self.0.read(place) } else { Ok(self.1.clone()) }
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Value {
        let mut schema = self.0.schema(generator);
        schema["default"] = json!(self.1);
        schema
    }
}

/// An object that may be abbreviated to a string, which the function expands.
pub(crate) struct Shorthand<R>(pub(crate) R, pub(crate) fn(&str) -> Value);

impl<R: Rule> Rule for Shorthand<R> {
    type Output = R::Output;

    fn read(&self, place: &Place) -> Read<R::Output> {
        let Some(text) = place.text() else {
            place.expect("a string or an object", Value::as_object)?;
            return self.0.read(place);
        };
        // The author wrote no keys, so the faults belong to the string.
        self.0
            .read(&Place::root(&self.1(text)))
            .map_err(|faults| Faults(faults.into_iter().map(|fault| place.locate(fault)).collect()))
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Value {
        json!({"anyOf": [{"type": "string", "minLength": 1}, self.0.schema(generator)]})
    }
}

/// The value that was read, or else nothing, with its faults added to `faults`.
pub(crate) fn keep<T>(read: Read<T>, faults: &mut Vec<Fault>) -> Option<T> {
    read.map_err(|found| faults.extend(found)).ok()
}

/// Gathers every value, or else these faults and those of every value.
pub(crate) fn gather<T, C: FromIterator<T>>(
    reads: impl Iterator<Item = Read<T>>,
    mut faults: Vec<Fault>,
) -> Read<C> {
    let values = reads.filter_map(|read| keep(read, &mut faults)).collect();
    if faults.is_empty() { Ok(values) } else { Err(Faults(faults)) }
}
