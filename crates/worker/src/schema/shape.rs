//! A validator for the common keywords that reads the payload's text in one pass and allocates nothing.
//!
//! It answers "valid" or "ask the full validator", so it may be too strict but never too lenient.

use std::fmt;
use std::ops::RangeInclusive;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// Bounds the work on schemas that refer to themselves.
const MOST_NODES: usize = 1000;
const DEEPEST: usize = 16;
const DRAFT: &str = "https://json-schema.org/draft/2020-12/schema";
/// Integers up to here convert to `f64` exactly.
const EXACT: f64 = (1u64 << 53) as f64;

const NULL: u8 = 1;
const BOOLEAN: u8 = 2;
const INTEGER: u8 = 4;
const FRACTION: u8 = 8;
const STRING: u8 = 16;
const ARRAY: u8 = 32;
const OBJECT: u8 = 64;

pub(super) struct Shape {
    types: u8,
    numbers: RangeInclusive<f64>,
    length: RangeInclusive<u64>,
    /// The only strings allowed.
    choices: Option<Vec<String>>,
    count: RangeInclusive<u64>,
    items: Option<Box<Shape>>,
    /// At most 64, so that the required ones fit a bit set.
    properties: Vec<(String, Shape)>,
    required: u64,
    other_properties: Option<Box<Shape>>,
}

static ANYTHING: Shape = Shape::of_types(u8::MAX);

impl Shape {
    const fn of_types(types: u8) -> Self {
        Self {
            types,
            numbers: f64::NEG_INFINITY..=f64::INFINITY,
            length: 0..=u64::MAX,
            choices: None,
            count: 0..=u64::MAX,
            items: None,
            properties: Vec::new(),
            required: 0,
            other_properties: None,
        }
    }

    pub(super) fn of(schema: &Value) -> Self {
        Compiler { root: schema, nodes: 0 }.compile(schema, 0)
    }

    pub(super) fn admits(&self, json: &str) -> bool {
        let mut reader = serde_json::Deserializer::from_str(json);
        self.deserialize(&mut reader).is_ok() && reader.end().is_ok()
    }

    fn require<E: de::Error>(&self, of_type: u8, condition: bool) -> Result<(), E> {
        if self.types & of_type != 0 && condition { Ok(()) } else { Err(E::custom("not plainly valid")) }
    }

    fn require_number<E: de::Error>(&self, of_type: u8, number: f64) -> Result<(), E> {
        // Bounds are below `EXACT`, so rounding a larger integer cannot carry it across one.
        self.require(of_type, self.numbers.contains(&number))
    }
}

struct Compiler<'a> {
    root: &'a Value,
    nodes: usize,
}

impl<'a> Compiler<'a> {
    /// What cannot be compiled admits nothing, which costs only the payloads that reach it.
    fn compile(&mut self, schema: &'a Value, depth: usize) -> Shape {
        self.nodes += 1;
        let within_bounds = depth <= DEEPEST && self.nodes <= MOST_NODES;
        within_bounds.then(|| self.try_compile(schema, depth)).flatten().unwrap_or(Shape::of_types(0))
    }

    fn try_compile(&mut self, schema: &'a Value, depth: usize) -> Option<Shape> {
        let mut shape = Shape::of_types(u8::MAX);
        if *schema == true {
            return Some(shape);
        }
        let rules: Vec<_> =
            schema.as_object()?.iter().filter(|(key, value)| !is_annotation(key, value)).collect();
        if let [(keyword, value)] = rules[..] {
            match (keyword.as_str(), value.as_array().map(Vec::as_slice)) {
                ("$ref", _) => {
                    let name = value
                        .as_str()?
                        .strip_prefix("#/$defs/")
                        .filter(|it| !it.contains(['/', '~', '%']))?;
                    return Some(self.compile(self.root.get("$defs")?.get(name)?, depth + 1));
                }
                // How schemars writes an `Option` of a named type.
                ("anyOf", Some([some, none])) if *none == serde_json::json!({ "type": "null" }) => {
                    let some = self.compile(some, depth + 1);
                    return Some(Shape { types: some.types | NULL, ..some });
                }
                _ => {}
            }
        }

        let bound = |value: &Value| value.as_f64().filter(|bound| bound.abs() < EXACT);
        for (keyword, value) in rules {
            match keyword.as_str() {
                "type" => shape.types &= types(value)?,
                // Formats apply to strings alone.
                "format" => shape.types &= !STRING,
                "minimum" => shape.numbers = bound(value)?..=*shape.numbers.end(),
                "maximum" => shape.numbers = *shape.numbers.start()..=bound(value)?,
                "minLength" => shape.length = value.as_u64()?..=*shape.length.end(),
                "maxLength" => shape.length = *shape.length.start()..=value.as_u64()?,
                "minItems" => shape.count = value.as_u64()?..=*shape.count.end(),
                "maxItems" => shape.count = *shape.count.start()..=value.as_u64()?,
                "enum" => {
                    shape.types &= STRING;
                    let choices = value.as_array()?.iter().filter_map(Value::as_str);
                    shape.choices = Some(choices.map(str::to_owned).collect());
                }
                "items" => shape.items = Some(Box::new(self.compile(value, depth + 1))),
                "additionalProperties" => {
                    shape.other_properties = Some(Box::new(self.compile(value, depth + 1)))
                }
                "properties" => {
                    let properties = value.as_object().filter(|it| it.len() <= 64)?.iter();
                    shape.properties =
                        properties.map(|(name, it)| (name.clone(), self.compile(it, depth + 1))).collect();
                }
                "required" => {}
                _ => return None,
            }
        }
        for name in schema.get("required").and_then(Value::as_array).into_iter().flatten() {
            shape.required |= 1 << shape.properties.iter().position(|(known, _)| name == known)?;
        }
        Some(shape)
    }
}

fn is_annotation(keyword: &str, value: &Value) -> bool {
    let plain = ["title", "description", "default", "examples", "deprecated", "$comment", "$defs"];
    plain.contains(&keyword) || (keyword == "$schema" && value == DRAFT)
}

fn types(value: &Value) -> Option<u8> {
    if let Some(several) = value.as_array() {
        return several.iter().try_fold(0, |all, one| Some(all | types(one)?));
    }
    Some(match value.as_str()? {
        "null" => NULL,
        "boolean" => BOOLEAN,
        "integer" => INTEGER,
        "number" => INTEGER | FRACTION,
        "string" => STRING,
        "array" => ARRAY,
        "object" => OBJECT,
        _ => return None,
    })
}

impl<'de> DeserializeSeed<'de> for &Shape {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &Shape {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.require(NULL, true)
    }

    fn visit_bool<E: de::Error>(self, _: bool) -> Result<(), E> {
        self.require(BOOLEAN, true)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<(), E> {
        self.require_number(INTEGER, number as f64)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<(), E> {
        self.require_number(INTEGER, number as f64)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<(), E> {
        self.require_number(FRACTION, number)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        let fits = self.length == ANYTHING.length || self.length.contains(&(text.chars().count() as u64));
        self.require(STRING, fits && self.choices.as_ref().is_none_or(|all| all.iter().any(|it| it == text)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut count = 0;
        while items.next_element_seed(self.items.as_deref().unwrap_or(&ANYTHING))?.is_some() {
            count += 1;
        }
        self.require(ARRAY, self.count.contains(&count))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let mut missing = self.required;
        // A key with an escape in it cannot be borrowed, and so is left to the full validator.
        while let Some(key) = entries.next_key::<&str>()? {
            let shape = match self.properties.iter().position(|(name, _)| name == key) {
                Some(index) => {
                    missing &= !(1 << index);
                    &self.properties[index].1
                }
                None => self.other_properties.as_deref().unwrap_or(&ANYTHING),
            };
            entries.next_value_seed(shape)?;
        }
        self.require(OBJECT, missing == 0)
    }
}
