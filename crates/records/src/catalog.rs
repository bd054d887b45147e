//! Resolves declared objects against the tables that hold them.

use std::{collections::HashMap, sync::Arc};

use tidemill_spec::{Field, FieldType, Object, Posture, Tenancy};

use crate::{
    Error, Result,
    backend::{Backend, Column, Kind, Rules, StoredColumn, Table, UniqueKey},
    new_rows,
};

const ORGANIZATIONS: &str = "sys_organization";

/// Every table that jobs may reach.
pub(crate) struct Catalog {
    pub(crate) backend: Box<dyn Backend>,
    pub(crate) posture: Posture,
    /// Absent when the table is, which is the same as having no organizations.
    pub(crate) organizations: Option<Table>,
    tables: HashMap<String, Arc<Table>>,
}

/// What to do about a table or a column that is not there.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Missing {
    Create,
    Leave,
}

impl Catalog {
    pub(crate) async fn load(
        backend: Box<dyn Backend>,
        objects: &[Object],
        tenancy: Option<&Tenancy>,
        missing: Missing,
    ) -> Result<Self> {
        let posture = tenancy.map_or(Posture::Single, Tenancy::posture);
        // Nothing is created until every declaration is known to be usable.
        let mut declared: Vec<Table> = Vec::new();
        for object in objects {
            if declared.iter().any(|table| table.name == object.name()) {
                return Err(Error::declaration(object.name(), "it is declared twice"));
            }
            declared.push(declare(object, posture, &backend.inspect(object.name()).await?)?);
        }
        let mut tables = HashMap::new();
        for table in declared {
            if let Some(table) = settle(&*backend, table, missing).await? {
                tables.insert(table.name.clone(), Arc::new(table));
            }
        }
        let columns = vec![Column::new("id", Kind::Text), Column::new("name", Kind::Text)];
        let organizations = Table {
            name: ORGANIZATIONS.to_owned(),
            columns,
            unique_keys: Vec::new(),
            tenant: None,
            read_only: None,
        };
        // A stack that makes no use of tenancy adds no such table to the application's schema.
        let unused = tenancy.is_none_or(|tenancy| tenancy.organizations().is_empty())
            && tables.values().all(|table| table.tenant.is_none());
        let missing = if unused { Missing::Leave } else { missing };
        let organizations = settle(&*backend, organizations, missing).await?;
        Ok(Self { backend, posture, organizations, tables })
    }

    pub(crate) fn table(&self, name: &str) -> Result<Arc<Table>> {
        self.tables.get(name).cloned().ok_or_else(|| Error::UnknownObject(name.to_owned()))
    }
}

fn declare(object: &Object, posture: Posture, stored: &[StoredColumn]) -> Result<Table> {
    let refuse = |reason: String| Error::declaration(object.name(), reason);
    let is_stored = |name: &str| stored.iter().any(|column| column.name == name);
    if !stored.is_empty() && !is_stored("id") {
        return Err(refuse("its table has no `id` column".to_owned()));
    }

    let mut columns = vec![Column::new("id", Kind::Text)];
    for (name, field) in object.fields() {
        check_default(name, field)
            .map_err(|error| refuse(format!("the defaultValue does not fit {error}")))?;
        let column = column(name, field);
        if name == "id" {
            columns[0] = column;
        } else {
            columns.push(column);
        }
    }
    columns[0].unique = true;

    let name = object.tenant_field();
    let declared = columns.iter().position(|column| &*column.name == name);
    let has_column = declared.is_some() || is_stored(name) || name != "organization_id";
    let tenant = (object.tenancy_enabled() && (posture != Posture::Single || has_column)).then(|| {
        declared.unwrap_or_else(|| {
            columns.push(Column::new(name, Kind::Text));
            columns.len() - 1
        })
    });
    let read_only =
        object.unenforceable().map(|rules| format!("it has {rules}, which Tidemill cannot honour"));
    let unique_keys = if read_only.is_none() { unique_keys(object, &columns) } else { Vec::new() };
    Ok(Table { name: object.name().to_owned(), columns, unique_keys, tenant, read_only })
}

/// An index may name the tenant column of a table that has none, whose rows all have one owner.
fn unique_keys(object: &Object, columns: &[Column]) -> Vec<UniqueKey> {
    let exists = |name: &&String| columns.iter().any(|column| &*column.name == name.as_str());
    let keys = object.indexes().iter().filter(|index| index.unique()).map(|index| UniqueKey {
        columns: index.fields().iter().filter(exists).cloned().collect(),
        global: index.globally_unique(),
    });
    keys.filter(|key| !key.columns.is_empty()).collect()
}

/// Checks that the field called `name` can hold its own `defaultValue`.
///
/// # Errors
/// [`Error::InvalidField`], with the reason.
pub fn check_default(name: &str, field: &Field) -> Result<()> {
    let column = column(name, field);
    column
        .rules
        .default
        .as_ref()
        .map_or(Ok(()), |default| new_rows::default_value(&column, default).map(drop))
}

fn column(name: &str, field: &Field) -> Column {
    let kind = match field.field_type() {
        FieldType::Text | FieldType::Select | FieldType::Lookup => Kind::Text,
        FieldType::Number => Kind::Number,
        FieldType::Boolean => Kind::Boolean,
        FieldType::Date => Kind::Date,
        FieldType::Datetime => Kind::Datetime,
        FieldType::Json => Kind::Json,
    };
    let options = field.options().iter().filter(|_| field.field_type() == FieldType::Select);
    let rules = Rules {
        required: field.required(),
        computed: field.is_computed(),
        default: field.default_value().filter(|default| applies(field, default)).cloned(),
        options: options
            .map(|option| {
                (option.value().to_owned(), option.label().unwrap_or(option.value()).to_lowercase())
            })
            .collect(),
        reference: field.reference().filter(|_| field.field_type() == FieldType::Lookup).map(str::to_owned),
    };
    Column {
        unique: field.unique(),
        globally_unique: field.globally_unique(),
        rules: Arc::new(rules),
        ..Column::new(name, kind)
    }
}

/// ObjectStack's defaults may also be an expression or the time of day, which are not evaluated here, or the
/// current user, whom a run does not have.
fn applies(field: &Field, default: &serde_json::Value) -> bool {
    let is_expression = default.get("dialect").is_some() && default.get("source").is_some();
    let is_user = field.field_type() == FieldType::Lookup && default == "current_user";
    let is_clock = field.declared_type() == "time" && new_rows::means_now(default);
    !(default.is_null() || is_expression || is_user || is_clock || field.is_computed())
}

/// Ties each column to the stored one. `None` if the table is not there and is to be left so.
async fn settle(backend: &dyn Backend, mut table: Table, missing: Missing) -> Result<Option<Table>> {
    if missing == Missing::Create {
        let created = backend.create_missing(&table).await;
        created.map_err(|error| match error {
            // This one may pass, so whoever opens the store must be able to tell.
            Error::Database(cause) => {
                Error::Database(format!("completing the table of {:?}: {cause}", table.name).into())
            }
            error => Error::declaration(&table.name, format!("completing its table: {error}")),
        })?;
    }
    let stored = backend.inspect(&table.name).await?;
    let tenant = table.tenant().cloned();
    table.columns.retain_mut(|column| {
        let found = stored.iter().find(|stored| stored.name == *column.name);
        found.map(|found| column.stored = Arc::new(found.clone())).is_some()
    });
    table.tenant = table.columns.iter().position(|column| Some(column) == tenant.as_ref());

    let lost_tenant = tenant.is_some() && table.tenant.is_none();
    match table.columns.first_mut().filter(|first| &*first.name == "id") {
        None if missing == Missing::Leave => Ok(None),
        Some(id) if missing == Missing::Leave || !lost_tenant => {
            if id.stored.integer {
                id.kind = Kind::Number;
            }
            Ok(Some(table))
        }
        _ => Err(Error::declaration(&table.name, "its table lacks a column that should have been created")),
    }
}
