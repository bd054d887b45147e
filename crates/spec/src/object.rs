//! Declared objects: the tables that jobs read and write.

use std::collections::BTreeMap;

use schemars::SchemaGenerator;
use serde_json::{Value, json};

use crate::rule::declare::{Whole, record, words};
use crate::rule::{Any, Bool, List, Map, OneOf, Optional, Or, Place, Read, Rule, Shorthand, Text, nested};
use crate::{Fault, quoted};

/// PostgreSQL silently cuts longer table and column names.
const LONGEST_NAME: usize = 63;
const FIELD_NAME: Text = Text::name("A-Za-z_", "A-Za-z0-9_").at_most(LONGEST_NAME);

record! {
    /// A table that jobs may read and write.
    pub struct Object {
        /// The name of the object and of its table.
        "name" name: String => &str = Text::SNAKE_CASE.at_most(LONGEST_NAME),
        /// A name for people.
        "label" label: Option<String> => Option<&str> = Optional(Text::ANY),
        /// The columns, by name. Every record also has an `id`.
        "fields" fields: BTreeMap<String, Field> => &BTreeMap<String, Field> =
            Map(FIELD_NAME, nested::<Field>()),
        /// ObjectStack's indexes. The unique ones are created, and the others are passed over.
        "indexes" indexes: Option<Vec<Index>> => &[Index] = Optional(List(nested::<Index>())),
        /// Whether and how rows belong to organizations.
        "tenancy" tenancy: Option<ObjectTenancy> = Optional(nested::<ObjectTenancy>()),
        /// ObjectStack's validation rules. They cannot be enforced, so they make the object read-only.
        "validations" validations: Option<Value> = Optional(Any),
        /// ObjectStack's hooks. They cannot be run, so they make the object read-only.
        "hooks" hooks: Option<Value> = Optional(Any),
        /// ObjectStack's data source. Any but `default` makes the object read-only.
        "datasource" datasource: Option<String> = Optional(Text::ANY),
    }
    Whole { check: check_names, ..Whole::OPEN }
}

/// Beside the queue's tables and the databases' catalogs, a table could hide SQLite's own table functions.
const RESERVED_PREFIXES: [&str; 4] = ["tidemill_", "sqlite_", "pg_", "pragma_"];
#[rustfmt::skip]
const RESERVED_NAMES: [&str; 8] = [
    "sys_job", "sys_job_run", "sys_job_queue", "sys_organization",
    "json_each", "json_tree", "jsonb_each", "jsonb_tree",
];

fn check_names(object: &Place, faults: &mut Vec<Fault>) {
    let name = object.get("name");
    let is_reserved = |name: &&str| {
        RESERVED_NAMES.contains(name) || RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    };
    if let Some(reserved) = name.text().filter(is_reserved) {
        let problem =
            format!("{} is reserved for the tables of the queue and the database", quoted(reserved));
        faults.push(name.fault(problem).advise("choose another name"));
    }
    let fields = object.get("fields");
    let mut columns = BTreeMap::from([("id".to_owned(), "id")]);
    for name in fields.value().as_object().into_iter().flat_map(|fields| fields.keys()) {
        if let Some(twin) = columns.insert(name.to_ascii_lowercase(), name).filter(|twin| twin != name) {
            let problem =
                format!("SQLite cannot tell the fields {} and {} apart", quoted(name), quoted(twin));
            faults.push(fields.get(name).fault(problem).advise("rename one").on_key());
        }
    }
}

impl Object {
    /// The field of this name.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.get(name)
    }

    /// Whether rows may belong to organizations: true unless `tenancy.enabled` is false.
    pub fn tenancy_enabled(&self) -> bool {
        self.tenancy.as_ref().is_none_or(|tenancy| tenancy.enabled)
    }

    /// The column that holds a row's organization.
    pub fn tenant_field(&self) -> &str {
        self.tenancy.as_ref().and_then(|tenancy| tenancy.field.as_deref()).unwrap_or("organization_id")
    }

    /// What the object has that cannot be enforced, if anything. Writes to such an object are refused.
    pub fn unenforceable(&self) -> Option<&'static str> {
        let has_any = |rules: &Option<Value>| {
            rules.as_ref().is_some_and(|rules| ![json!([]), json!({}), Value::Null].contains(rules))
        };
        let is_known =
            |name: &String| name == "id" || name == self.tenant_field() || self.field(name).is_some();
        if has_any(&self.validations) {
            Some("validations")
        } else if has_any(&self.hooks) {
            Some("hooks")
        } else if self.indexes().iter().any(|index| index.unique() && !index.fields.iter().all(is_known)) {
            Some("a unique index on an undeclared field")
        } else {
            self.datasource.as_deref().filter(|&name| name != "default").map(|_| "another datasource")
        }
    }

    /// Notes those of an artifact's hooks that are attached to this object, by its name or by `*`.
    pub(crate) fn adopt_hooks(&mut self, hooks: &[Place]) {
        let is_attached = |hook: &&Place| {
            let object = hook.get("object");
            let mut targets = object.children().into_iter().chain([object]);
            targets.any(|target| target.text().is_some_and(|name| name == "*" || name == self.name))
        };
        let names: Vec<_> = hooks.iter().filter(is_attached).map(|hook| hook.get("name").value()).collect();
        if !names.is_empty() {
            self.hooks = Some(json!(names));
        }
    }
}

record! {
    /// Whether and how the rows of an object belong to organizations.
    pub(crate) struct ObjectTenancy {
        /// Whether rows may belong to organizations.
        "enabled" enabled: bool = Or(Bool, true),
        /// The column that holds a row's organization; `organization_id` if omitted.
        "tenantField" field: Option<String> = Optional(FIELD_NAME),
    }
    Whole::OPEN
}

record! {
    /// An index on some fields of an object.
    pub struct Index {
        /// The fields that it covers.
        "fields" fields: Vec<String> => &[String] = List(Text::NON_EMPTY),
        /// Whether no two records may agree in all of them: within each organization if `organization`, and
        /// across all of them if `true` or `global`.
        "unique" unique: Option<Value> = Optional(Uniqueness),
    }
    Whole::OPEN
}

impl Index {
    /// Whether no two records of one organization may agree in all of its fields.
    pub fn unique(&self) -> bool {
        self.unique.as_ref().is_some_and(|unique| unique != false)
    }

    /// Whether that holds between organizations too. ObjectStack reads `true` so here, unlike on a field.
    pub fn globally_unique(&self) -> bool {
        self.unique() && self.unique.as_ref().is_some_and(|unique| unique != "organization")
    }
}

record! {
    /// One column of an object.
    pub struct Field {
        /// The type as declared: one of the eight stored types, or one of ObjectStack's others.
        "type" declared_type: &'static str => &str = OneOf(&DECLARED_TYPES),
        /// Whether every record must have a value.
        "required" required: Option<bool> => bool = Optional(Bool),
        /// Whether no two records may have the same value: within each organization if `true` or
        /// `organization`, and across all of them if `global`.
        "unique" unique: Option<Value> = Optional(Uniqueness),
        /// Whether the field holds a list of values, which is stored as JSON.
        "multiple" multiple: Option<bool> => bool = Optional(Bool),
        /// The value of a new record that gives none.
        "defaultValue" default_value: Option<Value> => Option<&Value> = Optional(Any),
        /// The values that a select allows.
        "options" options: Option<Vec<SelectOption>> => &[SelectOption] =
            Optional(List(Shorthand(nested::<SelectOption>(), |value| json!({"value": value})))),
        /// The object that a lookup refers to.
        "reference" reference: Option<String> => Option<&str> = Optional(Text::NON_EMPTY),
    }
    Whole::OPEN
}

/// A boolean, or one of ObjectStack's scopes.
struct Uniqueness;

const UNIQUE_SCOPES: [&str; 2] = ["organization", "global"];

impl Rule for Uniqueness {
    type Output = Value;

    fn read(&self, place: &Place) -> Read<Value> {
        match place.text().filter(|scope| UNIQUE_SCOPES.contains(scope)) {
            Some(scope) => Ok(scope.into()),
            None => Bool.read(place).map(Value::Bool),
        }
    }

    fn schema(&self, generator: &mut SchemaGenerator) -> Value {
        json!({"anyOf": [Bool.schema(generator), {"enum": UNIQUE_SCOPES}]})
    }
}

impl Field {
    /// Whether no two records of one organization may have the same value.
    pub fn unique(&self) -> bool {
        self.unique.as_ref().is_some_and(|unique| unique != false)
    }

    /// Whether no two records may have the same value even if their organizations differ.
    pub fn globally_unique(&self) -> bool {
        self.unique.as_ref().is_some_and(|unique| unique == "global")
    }

    /// How values are stored.
    pub fn field_type(&self) -> FieldType {
        let stored = STORED_AS.iter().find(|(_, declared)| declared.contains(&self.declared_type));
        stored.filter(|_| !self.multiple()).map_or(FieldType::Json, |&(stored, _)| stored)
    }

    /// Whether ObjectStack computes the value. Writes to such a field are refused.
    pub fn is_computed(&self) -> bool {
        matches!(self.declared_type, "formula" | "summary" | "autonumber")
    }
}

words! {
    /// How the values of a field are stored.
    pub enum FieldType {
        /// A string.
        "text" Text,
        /// A number.
        "number" Number,
        /// True or false.
        "boolean" Boolean,
        /// A day, as `YYYY-MM-DD`.
        "date" Date,
        /// An instant.
        "datetime" Datetime,
        /// The value of one of the field's options.
        "select" Select,
        /// The id of a record of another object.
        "lookup" Lookup,
        /// Any JSON.
        "json" Json,
    }
}

#[rustfmt::skip]
const STORED_AS: [(FieldType, &[&str]); 8] = [
    (FieldType::Text, &[
        "text", "textarea", "email", "url", "phone", "password", "secret", "markdown", "html", "richtext",
        "time", "code", "color", "signature", "qrcode", "formula", "autonumber",
    ]),
    (FieldType::Number, &["number", "currency", "percent", "rating", "slider", "progress", "summary"]),
    (FieldType::Boolean, &["boolean", "toggle"]),
    (FieldType::Date, &["date"]),
    (FieldType::Datetime, &["datetime"]),
    (FieldType::Select, &["select", "radio"]),
    (FieldType::Lookup, &["lookup", "master_detail", "tree", "user"]),
    (FieldType::Json, &[
        "json", "multiselect", "checkboxes", "tags", "image", "file", "avatar", "video", "audio", "composite",
        "repeater", "record", "location", "address", "vector",
    ]),
];

static DECLARED_TYPES: std::sync::LazyLock<Vec<&str>> =
    std::sync::LazyLock::new(|| STORED_AS.iter().flat_map(|(_, declared)| *declared).copied().collect());

record! {
    /// One value that a select allows. A string stands for an option with that value.
    pub struct SelectOption {
        /// What is stored.
        "value" value: String => &str = Text::ANY,
        /// What people see.
        "label" label: Option<String> => Option<&str> = Optional(Text::ANY),
    }
    Whole::OPEN
}
