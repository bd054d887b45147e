//! Rules for strings, numbers, booleans and free-form JSON.

use schemars::SchemaGenerator;
use serde_json::{Map, Value, json};

use super::{Place, Read, Rule};
use crate::{Fault, MAX_INT, quoted, suggest};

/// A string, with bounds on its length in characters and optionally on the characters themselves.
#[derive(Clone, Copy)]
pub(crate) struct Text {
    min: usize,
    max: Option<usize>,
    /// Regular-expression classes, without brackets, of the first character and of the others.
    classes: Option<(&'static str, &'static str)>,
}

impl Text {
    pub(crate) const ANY: Self = Self { min: 0, max: None, classes: None };
    pub(crate) const NON_EMPTY: Self = Self::ANY.at_least(1);
    pub(crate) const SNAKE_CASE: Self = Self::name("a-z_", "a-z0-9_");

    pub(crate) const fn name(first: &'static str, others: &'static str) -> Self {
        Self { classes: Some((first, others)), ..Self::NON_EMPTY }
    }

    pub(crate) const fn at_least(self, min: usize) -> Self {
        Self { min, ..self }
    }

    pub(crate) const fn at_most(self, max: usize) -> Self {
        Self { max: Some(max), ..self }
    }

    fn pattern(&self) -> Option<String> {
        self.classes.map(|(first, others)| format!("^[{first}][{others}]*$"))
    }

    fn fits_classes(&self, text: &str) -> bool {
        self.classes.is_none_or(|(first, others)| {
            text.bytes().enumerate().all(|(at, byte)| in_class(byte, if at == 0 { first } else { others }))
        })
    }

    pub(crate) fn check(&self, text: &str) -> Result<(), Fault> {
        let length = text.chars().count();
        if length == 0 && self.min > 0 {
            return Err(Fault::because("must not be empty"));
        }
        if length < self.min {
            return Err(Fault::because(format!("must have at least {} characters", self.min)));
        }
        if let Some(max) = self.max.filter(|&max| length > max) {
            return Err(Fault::because(format!("has {length} characters, over the limit of {max}")));
        }
        if !self.fits_classes(text) {
            let pattern = self.pattern().unwrap_or_default();
            let respelt = Some(snake_case(text)).filter(|name| !name.is_empty() && self.fits_classes(name));
            return Err(Fault::because(format!("{} does not match `{pattern}`", quoted(text)))
                .with_remedy(respelt.as_deref().map(suggest::did_you_mean)));
        }
        Ok(())
    }
}

fn in_class(byte: u8, class: &str) -> bool {
    let in_range = |range: &[u8]| range[1] == b'-' && (range[0]..=range[2]).contains(&byte);
    (byte != b'-' && class.as_bytes().contains(&byte)) || class.as_bytes().windows(3).any(in_range)
}

fn snake_case(text: &str) -> String {
    let mut name = String::new();
    let mut previous = ' ';
    for character in text.trim().chars() {
        if character.is_uppercase() && previous.is_lowercase() {
            name.push('_');
        }
        name.push(if character.is_alphanumeric() { character.to_ascii_lowercase() } else { '_' });
        previous = character;
    }
    name
}

fn string<'a>(place: &Place<'a>) -> Result<&'a str, Fault> {
    place.expect("a string", Value::as_str).map_err(|fault| match place.value() {
        Value::Number(_) | Value::Bool(_) => fault.advise("put it in quotes"),
        _ => fault,
    })
}

/// Points out a number or boolean that only its quotes keep from being accepted.
fn advise_unquoting(fault: Fault, place: &Place, accepts: impl Fn(&Value) -> bool) -> Fault {
    match place.text().and_then(|text| text.parse().ok()) {
        Some(unquoted) if accepts(&unquoted) => fault.advise("remove the quotes"),
        _ => fault,
    }
}

impl Rule for Text {
    type Output = String;

    fn read(&self, place: &Place) -> Read<String> {
        let text = string(place)?;
        self.check(text).map_err(|fault| place.locate(fault))?;
        Ok(text.to_owned())
    }

    fn schema(&self, _: &mut SchemaGenerator) -> Value {
        let mut schema = json!({"type": "string"});
        if self.min > 0 {
            schema["minLength"] = self.min.into();
        }
        if let Some(max) = self.max {
            schema["maxLength"] = max.into();
        }
        if let Some(pattern) = self.pattern() {
            schema["pattern"] = pattern.into();
        }
        schema
    }
}

/// A string with a parser of its own. The pattern says as much of it as a schema can.
pub(crate) struct Parsed<T> {
    pub(crate) parse: fn(&str) -> Result<T, Fault>,
    pub(crate) pattern: &'static str,
}

impl<T> Rule for Parsed<T> {
    type Output = T;

    fn read(&self, place: &Place) -> Read<T> {
        Ok((self.parse)(string(place)?).map_err(|fault| place.locate(fault))?)
    }

    fn schema(&self, _: &mut SchemaGenerator) -> Value {
        json!({"type": "string", "pattern": self.pattern})
    }
}

/// The index in `words` of the string at `place`.
pub(crate) fn one_of<'w>(
    place: &Place,
    words: impl Iterator<Item = &'w str> + Clone,
) -> Result<usize, Fault> {
    let Some(text) = place.text() else {
        return Err(place.unexpected(&suggest::list(&words.map(quoted).collect::<Vec<_>>(), "or")));
    };
    words.clone().position(|word| word == text).ok_or_else(|| {
        place.fault(format!("unknown value {}", quoted(text))).with_remedy(suggest::choices(text, words))
    })
}

/// One of these strings, where Rust has no use for an enum.
pub(crate) struct OneOf(pub(crate) &'static [&'static str]);

impl Rule for OneOf {
    type Output = &'static str;

    fn read(&self, place: &Place) -> Read<&'static str> {
        Ok(self.0[one_of(place, self.0.iter().copied())?])
    }

    fn schema(&self, _: &mut SchemaGenerator) -> Value {
        json!({"enum": self.0})
    }
}

/// A whole number between two bounds, both included. `1000.0` and `1e3` are whole.
pub(crate) struct Int<T>(pub(crate) T, pub(crate) T);

impl Int<u64> {
    pub(crate) const fn at_least(min: u64) -> Self {
        Self(min, MAX_INT)
    }
}

fn whole(value: &Value) -> Option<i64> {
    let exact = |number: &f64| number.fract() == 0.0 && number.abs() <= MAX_INT as f64;
    value.as_f64().filter(exact).map(|number| number as i64)
}

impl<T: Copy + Ord + TryFrom<i64> + Into<Value>> Rule for Int<T> {
    type Output = T;

    fn read(&self, place: &Place) -> Read<T> {
        let convert =
            |value: &Value| T::try_from(whole(value)?).ok().filter(|n| (self.0..=self.1).contains(n));
        convert(place.value()).ok_or_else(|| {
            let (min, max): (Value, Value) = (self.0.into(), self.1.into());
            let too_large = place.value().as_f64() > max.as_f64();
            let wanted = if max == MAX_INT && !too_large {
                format!("a whole number of at least {min}")
            } else {
                format!("a whole number from {min} to {max}")
            };
            let mut fault = place.unexpected(&wanted);
            if place.text().is_some() && place.key().is_some_and(|key| key.ends_with("Ms")) {
                fault = fault.advise("write it in milliseconds, without a unit");
            }
            advise_unquoting(fault, place, |value| convert(value).is_some()).into()
        })
    }

    fn schema(&self, _: &mut SchemaGenerator) -> Value {
        json!({"type": "integer", "minimum": self.0.into(), "maximum": self.1.into()})
    }
}

/// Any number from a least one up. A whole one loses its fraction, so that `2.0` and `2` are equal.
pub(crate) struct Number {
    pub(crate) min: u32,
}

impl Rule for Number {
    type Output = serde_json::Number;

    fn read(&self, place: &Place) -> Read<serde_json::Number> {
        let convert = |value: &Value| {
            let number = value.as_number().filter(|number| number.as_f64() >= Some(self.min.into()))?;
            Some(whole(value).map_or_else(|| number.clone(), Into::into))
        };
        let read = place.expect(&format!("a number of at least {}", self.min), convert);
        Ok(read.map_err(|fault| advise_unquoting(fault, place, |value| convert(value).is_some()))?)
    }

    fn schema(&self, _: &mut SchemaGenerator) -> Value {
        json!({"type": "number", "minimum": self.min})
    }
}

pub(crate) struct Bool;

impl Rule for Bool {
    type Output = bool;

    fn read(&self, place: &Place) -> Read<bool> {
        let read = place.expect("`true` or `false`", Value::as_bool);
        Ok(read.map_err(|fault| advise_unquoting(fault, place, Value::is_boolean))?)
    }

    fn schema(&self, _: &mut SchemaGenerator) -> Value {
        json!({"type": "boolean"})
    }
}

/// Any JSON, null included.
pub(crate) struct Any;

impl Rule for Any {
    type Output = Value;

    fn read(&self, place: &Place) -> Read<Value> {
        Ok(place.expect("any value", Some)?.clone())
    }

    fn schema(&self, _: &mut SchemaGenerator) -> Value {
        json!({})
    }
}

/// An object with any members.
pub(crate) struct AnyObject;

impl Rule for AnyObject {
    type Output = Map<String, Value>;

    fn read(&self, place: &Place) -> Read<Self::Output> {
        Ok(place.expect("an object", Value::as_object)?.clone())
    }

    fn schema(&self, _: &mut SchemaGenerator) -> Value {
        json!({"type": "object"})
    }
}
