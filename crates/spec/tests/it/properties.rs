//! Properties of validation, over valid definitions that are changed at random.

use std::fmt::Debug;
use std::sync::LazyLock;

use jsonschema::Validator;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde::Serialize;
use serde_json::{Value, json};
use tidemill_spec::{Faults, Job, Schedule, Stack, json_schema, parse_instant, schema_names};

fn validator(name: &str) -> Validator {
    jsonschema::validator_for(&json_schema(name).unwrap()).unwrap()
}

static JOB_SCHEMA: LazyLock<Validator> = LazyLock::new(|| validator("job"));
static STACK_SCHEMA: LazyLock<Validator> = LazyLock::new(|| validator("stack"));
static JOBS: LazyLock<Vec<Value>> =
    LazyLock::new(|| crate::job_cases().map(|case| case["input"].clone()).collect());

fn pointers(value: &Value, prefix: String, all: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, item)| pointers(item, format!("{prefix}/{at}"), all))
        }
        Value::Object(members) => {
            members.iter().for_each(|(key, item)| pointers(item, format!("{prefix}/{key}"), all))
        }
        _ => {}
    }
    all.push(prefix);
}

/// Where to change a value, and what to put there; nothing deletes a member.
fn changes() -> impl Strategy<Value = Vec<(Index, Option<Value>)>> {
    let odd = [
        json!(null),
        json!([]),
        json!({}),
        json!(true),
        json!(0),
        json!(-1),
        json!(2.0),
        json!(1e300),
        json!([""]),
    ];
    let value = prop_oneof![
        select(odd.to_vec()),
        "\\PC{0,8}|[a-z_]{1,8}".prop_map(Value::from),
        any::<i64>().prop_map(Value::from)
    ];
    prop::collection::vec((any::<Index>(), prop::option::of(value)), 0..3)
}

fn changed(mut root: Value, changes: Vec<(Index, Option<Value>)>) -> Value {
    for (place, replacement) in changes {
        let mut all = Vec::new();
        pointers(&root, String::new(), &mut all);
        let pointer = place.get(&all);
        match (replacement, pointer.rsplit_once('/')) {
            (Some(value), _) => *root.pointer_mut(pointer).unwrap() = value,
            (None, Some((parent, key))) => {
                root.pointer_mut(parent).and_then(Value::as_object_mut).map(|members| members.remove(key));
            }
            (None, None) => {}
        }
    }
    root
}

fn check<T: Serialize + PartialEq + Debug>(
    input: &Value,
    read: fn(&Value) -> Result<T, Faults>,
    schema: &Validator,
) {
    match read(input) {
        Ok(valid) => {
            let normal = json!(valid);
            assert_eq!(read(&normal), Ok(valid), "normalising twice changed {input}");
            schema.validate(input).unwrap();
            schema.validate(&normal).unwrap();
        }
        Err(faults) => assert!(!faults.is_empty(), "{input} was refused without a reason"),
    }
}

#[test]
fn the_schema_agrees_with_every_case_as_far_as_a_schema_can() {
    for case in crate::job_cases() {
        check(&case["input"], Job::from_value, &JOB_SCHEMA);
        let beyond_schemas = ["schedule.expression", "schedule.timezone", "schedule.at", "body.source"];
        if case["path"].as_str().is_some_and(|path| !beyond_schemas.contains(&path)) {
            assert!(!JOB_SCHEMA.is_valid(&case["input"]), "{case}");
        }
    }
}

#[test]
fn every_schema_is_well_formed() {
    for name in schema_names() {
        jsonschema::meta::validate(&json_schema(name).unwrap()).unwrap();
        assert!(!validator(name).is_valid(&json!(7)), "{name}");
    }
    assert_eq!(json_schema("RetryPolicy"), json_schema("retry-policy"));
}

#[test]
fn the_stack_schema_lets_only_a_map_key_stand_for_a_name() {
    let job = json!({"schedule": {"type": "interval", "intervalMs": 1}, "handler": "tidy"});
    assert!(STACK_SCHEMA.is_valid(&json!({"jobs": {"tidy": job}})));
    assert!(!STACK_SCHEMA.is_valid(&json!({"jobs": [job]})));
}

proptest! {
    #![proptest_config(crate::seeded(1500))]

    #[test]
    fn accepted_jobs_are_stable_and_fit_the_schema(job in any::<Index>(), changes in changes()) {
        check(&changed(job.get(&JOBS).clone(), changes), Job::from_value, &JOB_SCHEMA);
    }

    #[test]
    fn accepted_stacks_are_stable_and_fit_the_schema(changes in changes()) {
        check(&changed(crate::full_stack(), changes), Stack::from_value, &STACK_SCHEMA);
    }

    #[test]
    fn any_expression_is_refused_or_moves_forward(
        fields in prop::collection::vec("\\*|\\*|[1-7]|[1-7]|([-*?/,#+LWé0-9]|SUN|JAN){1,4}", 5..7),
        zone in "UTC|Asia/Tehran|Europe/Berlin|(UTC)?[-+][0-9:]{0,6}|\\PC{0,6}",
    ) {
        let after = parse_instant("2027-01-01T00:00:00Z").unwrap();
        if let Ok(schedule) = Schedule::cron(&fields.join(" "), &zone) {
            prop_assert!(schedule.next_after(after).is_some_and(|fire| fire > after), "{}", schedule);
            prop_assert!(schedule.to_string().ends_with(')'));
        }
    }
}
