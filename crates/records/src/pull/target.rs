//! The writing half of a mapping: its table, field maps, references and match key.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use serde_json::Value;
use tidemill_spec::{Mapping, WriteMode};

use super::{
    PullError, Reason,
    mapper::{Candidate, Mapper},
    outcome::Tally,
    references::{self, Reference},
    writer,
};
use crate::{
    Error, Result, Store,
    backend::{Kind, Table},
    tenancy::Scoped,
};

/// How long a chain of rows may be in which each refers to another row of the same response.
const MAX_REFERENCE_DEPTH: usize = 64;

pub(super) struct Target {
    pub(super) table: Arc<Table>,
    pub(super) mapper: Mapper,
    pub(super) mode: WriteMode,
    /// The match key, as positions in the mapper's columns; empty in `insert` mode.
    pub(super) key: Vec<usize>,
    references: Vec<Reference>,
}

impl Target {
    pub(super) fn bind(store: &Store, mapping: &Mapping) -> Result<Self, PullError> {
        let table = store.table(mapping.target_object())?;
        table.check_writable()?;
        let mapper = Mapper::new(&table, mapping.field_mapping())?;
        let key = match_key(&table, &mapper, mapping)?;
        let mut references = Vec::new();
        for (cell, column) in mapper.columns.iter().enumerate() {
            // The tenant column is checked against the run's organization instead.
            if let Some(object) = column.rules.reference.as_ref().filter(|_| Some(column) != table.tenant()) {
                let undeclared = format!("it refers to {object:?}, which is not a declared object");
                let table =
                    store.table(object).map_err(|_| Error::invalid_field(&column.name, undeclared))?;
                references.push(Reference { cell, field: Arc::clone(&column.name), table });
            }
        }
        Ok(Self { table, mapper, mode: mapping.mode(), key, references })
    }

    pub(super) async fn write(
        &self,
        scoped: &mut Scoped,
        mut rows: Vec<Candidate>,
        tally: &mut Tally,
    ) -> Result<()> {
        if let Some(owner) = scoped.owner(&self.table).await? {
            rows.retain(|row| {
                let mut cells = self.mapper.columns.iter().zip(&row.cells);
                let checked = cells.try_for_each(|(column, cell)| owner.check(column, cell.as_ref()));
                checked.inspect_err(|error| tally.refuse(row.index, error)).is_ok()
            });
        }
        // Without this, two pulls at once could each find no match and both create the row.
        if !self.key.is_empty() {
            scoped.lock(&self.table).await?;
        }
        let refers_to_itself =
            self.references.iter().any(|reference| reference.table.name == self.table.name);
        let mut rounds_left = if refers_to_itself { MAX_REFERENCE_DEPTH } else { 1 };
        while !rows.is_empty() {
            let (mut ready, mut unresolved) = references::resolve(scoped, &self.references, rows).await?;
            rounds_left -= 1;
            rows = if rounds_left == 0 { Vec::new() } else { self.hold_back(&mut ready, &unresolved) };
            if rounds_left == 0 || ready.is_empty() {
                // What still stands in the way of other rows is given up first, as those may resolve the rest.
                let held: HashSet<_> = rows.iter().map(|row| self.key_of(row)).collect();
                let is_hopeless = |(row, _): &mut (_, _)| held.is_empty() || held.contains(&self.key_of(row));
                unresolved
                    .extract_if(.., is_hopeless)
                    .for_each(|(row, cause)| tally.refuse(row.index, &cause));
            }
            writer::write(scoped, self, &ready, tally).await?;
            rows.extend(unresolved.into_iter().map(|(row, _)| row));
            rows.sort_by_key(|row| row.index);
        }
        Ok(())
    }

    /// Takes out the rows that follow an unresolved one of their key, which would otherwise overwrite them later.
    fn hold_back(&self, ready: &mut Vec<Candidate>, unresolved: &[(Candidate, Error)]) -> Vec<Candidate> {
        if self.key.is_empty() || unresolved.is_empty() {
            return Vec::new();
        }
        let first: HashMap<_, _> =
            unresolved.iter().rev().map(|(row, _)| (self.key_of(row), row.index)).collect();
        ready.extract_if(.., |row| first.get(&self.key_of(row)).is_some_and(|&at| at < row.index)).collect()
    }

    fn key_of(&self, row: &Candidate) -> Vec<Option<Value>> {
        self.key.iter().map(|&cell| row.cells[cell].clone()).collect()
    }
}

fn match_key(table: &Table, mapper: &Mapper, mapping: &Mapping) -> Result<Vec<usize>, PullError> {
    let mut key = Vec::new();
    if mapping.mode() == WriteMode::Insert {
        return Ok(key);
    }
    for name in mapping.upsert_key() {
        let column = table.column(name)?;
        let refuse = |reason| Err(Error::invalid_field(name, reason).into());
        match mapper.columns.iter().position(|written| written == column) {
            _ if column.kind == Kind::Json => return refuse("a json field cannot be in `upsertKey`"),
            Some(cell) => key.push(cell),
            // Matching is within one organization in any case.
            None if Some(column) == table.tenant() => {}
            None => return refuse("it is in `upsertKey`, but no field map writes it"),
        }
    }
    if key.is_empty() {
        let message = format!("mode `{}` needs an `upsertKey` to match rows by", mapping.mode());
        return Err(PullError::new(Reason::UpsertKeyEmpty, message));
    }
    Ok(key)
}
