use schemars::JsonSchema;
use serde_json::{Value, json};

use super::Schema;

fn values() -> Vec<Value> {
    let plain = json!([
        null,
        true,
        0,
        -1,
        1,
        5,
        6,
        2.0,
        2.5,
        9007199254740993u64,
        u64::MAX,
        i64::MIN,
        "",
        "a",
        "éé",
        "abc",
        "red",
        "a@example.org",
        [],
        [1],
        [1, 2, 3],
        ["a"],
        {}
    ]);
    let nested =
        |value: &Value| [value.clone(), json!([value]), json!({ "a": value }), json!({ "a": 1, "b": value })];
    plain.as_array().unwrap().iter().flat_map(nested).collect()
}

fn schemas() -> Vec<Value> {
    let plain = json!([
        true, false, {}, { "type": "integer" }, { "type": "number", "minimum": 1, "maximum": 5 },
        { "maximum": 9007199254740992u64 }, { "maximum": 9007199254740991u64 }, { "exclusiveMinimum": 1 },
        { "type": ["string", "null"], "minLength": 1, "maxLength": 2 }, { "format": "email" }, { "pattern": "^a" },
        { "enum": ["red", 1] }, { "type": "integer", "enum": ["red"] }, { "minItems": 1, "maxItems": 2 },
        { "uniqueItems": true }, { "required": ["b"] }, { "const": 1 }, { "prefixItems": [{ "type": "string" }] }
    ]);
    let nested = |schema: &Value| {
        [
            schema.clone(),
            json!({ "type": "array", "items": schema }),
            json!({ "properties": { "a": schema }, "required": ["a"], "additionalProperties": false }),
            json!({ "properties": { "a": true }, "additionalProperties": schema }),
            json!({ "anyOf": [{ "$ref": "#/$defs/It" }, { "type": "null" }], "$defs": { "It": schema } }),
            json!({ "$ref": "#/$defs/It", "type": "string", "$defs": { "It": schema } }),
        ]
    };
    plain.as_array().unwrap().iter().flat_map(nested).collect()
}

#[test]
fn the_shape_admits_nothing_that_the_full_validator_refuses() {
    let mut admitted = 0;
    for schema in schemas() {
        let compiled = Schema::compile(&schema).unwrap();
        for value in values().iter().filter(|value| compiled.shape.admits(&value.to_string())) {
            assert!(compiled.validator.is_valid(value), "{value} passed {schema}");
            admitted += 1;
        }
    }
    assert!(admitted > 1000, "only {admitted} pairs took the short way");
}

#[test]
#[expect(dead_code, reason = "only the types' schemas are used")]
fn ordinary_derived_types_take_the_short_way() {
    #[derive(JsonSchema)]
    enum Colour {
        Red,
        Green,
    }
    #[derive(JsonSchema)]
    struct Order {
        id: u64,
        #[schemars(length(min = 1))]
        name: String,
        colour: Option<Colour>,
        parts: Vec<Order>,
    }
    let schema = Schema::compile(schemars::schema_for!(Order).as_value()).unwrap();
    assert!(schema.shape.admits(r#"{"id":18446744073709551615,"name":"x\n","colour":"Red","parts":[]}"#));
    assert!(!schema.shape.admits(r#"{"id":1,"name":"","parts":[]}"#));
    assert!(!schema.shape.admits(r#"{"id":1,"name":"x","parts":[]} trailing"#));
}
