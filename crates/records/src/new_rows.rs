//! What a record gains when it is created: an id and its defaults.

use chrono::Utc;
use parking_lot::Mutex;
use serde_json::Value;
use uuid::{Builder, Uuid};

use crate::{
    Error, Result,
    backend::{Batch, Column, Kind, Row, Table},
    convert,
    tenancy::Scoped,
};

/// The columns that whoever creates a record must supply, placed among the columns being written.
pub(crate) struct Required(Vec<(Column, Option<usize>)>);

impl Required {
    pub(crate) fn among(table: &Table, written: &[Column]) -> Self {
        let needed = table.columns.iter().filter(|column| {
            let rules = &column.rules;
            let supplied = rules.default.is_some() || rules.computed || column.stored.has_default;
            let wanted = if *column == table.id() { !generates_ids(table) } else { rules.required };
            wanted && !supplied && Some(*column) != table.tenant()
        });
        Self(
            needed.map(|column| (column.clone(), written.iter().position(|other| other == column))).collect(),
        )
    }

    pub(crate) fn check(&self, row: &[Option<Value>]) -> Result<()> {
        match self.0.iter().find(|(_, index)| index.is_none_or(|index| row[index].is_none())) {
            Some((column, _)) => Err(Error::invalid_field(&column.name, "it is required")),
            None => Ok(()),
        }
    }
}

/// Inserts rows that have passed [`Required::check`].
pub(crate) async fn create(
    scoped: &mut Scoped,
    table: &Table,
    batch: Batch<'_>,
    returning: &[Column],
) -> Result<Vec<Row>> {
    let defaults = defaults(table)?;
    let ids = if generates_ids(table) { new_ids(batch.rows.len()) } else { Vec::new() };
    let mut batch: Batch<'_> = batch;
    for (column, default) in &defaults {
        let index = batch.include(column);
        batch.rows.iter_mut().for_each(|row| row[index] = row[index].or(Some(default)));
    }
    let index = batch.include(table.id());
    batch.rows.iter_mut().zip(&ids).for_each(|(row, id)| row[index] = row[index].or(Some(id)));

    // Ids that were settled here need not be read back, which would double the cost of a large pull.
    if generates_ids(table) && matches!(returning, [only] if only == table.id()) {
        let ids = batch.rows.iter().map(|row| vec![row[index].cloned().unwrap_or_default()]).collect();
        return scoped.insert(table, batch, &[]).await.map(|_| ids);
    }
    scoped.insert(table, batch, returning).await
}

fn generates_ids(table: &Table) -> bool {
    table.id().kind == Kind::Text && !table.id().stored.has_default
}

fn defaults(table: &Table) -> Result<Vec<(&Column, Value)>> {
    let declared = table.columns.iter().filter_map(|column| Some((column, column.rules.default.as_ref()?)));
    declared.map(|(column, default)| Ok((column, default_value(column, default)?))).collect()
}

pub(crate) fn means_now(declared: &Value) -> bool {
    declared.as_str().is_some_and(|text| text.eq_ignore_ascii_case("now()"))
}

pub(crate) fn default_value(column: &Column, declared: &Value) -> Result<Value> {
    let is_now = matches!(column.kind, Kind::Date | Kind::Datetime) && means_now(declared);
    let now = || Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true).into();
    convert::for_write(column, if is_now { now() } else { declared.clone() })
}

/// Version 7 UUIDs that rise within this process, so that inserts land at the end of the index and the
/// order of ids is the order of creation.
fn new_ids(count: usize) -> Vec<Value> {
    static NEXT: Mutex<u128> = Mutex::new(0);
    // With this bit clear, counting up never carries into the variant bits.
    const HEADROOM: u128 = 1 << 61;
    let (_, random) = Uuid::new_v4().as_u64_pair();
    let mut seed = [0; 10];
    seed[2..].copy_from_slice(&random.to_be_bytes());
    let millis = Utc::now().timestamp_millis().unsigned_abs();
    let fresh = Builder::from_unix_timestamp_millis(millis, &seed).into_uuid().as_u128() & !HEADROOM;
    let first = {
        let mut next = NEXT.lock();
        let first = fresh.max(*next);
        *next = first + count as u128;
        first
    };
    (first..).take(count).map(|id| Value::String(Uuid::from_u128(id).into())).collect()
}
