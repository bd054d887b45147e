//! The registry's notes.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use tidemill_queue_core::adapter::Registry;
use tidemill_queue_core::{Json, Result};

use crate::state::State;
use crate::store::Store;
use crate::time::{Time, later};

/// By kind, then by key.
pub(crate) type Notes = BTreeMap<String, BTreeMap<String, Note>>;

pub(crate) struct Note {
    value: Json,
    expires_at: Option<Time>,
}

impl State {
    /// The notes of one kind that have not expired.
    fn current_notes(&mut self, kind: &str) -> &mut BTreeMap<String, Note> {
        let notes = self.notes.entry(kind.to_owned()).or_default();
        notes.retain(|_, note| note.expires_at.is_none_or(|expiry| self.now < expiry));
        notes
    }
}

#[async_trait]
impl Registry for Store {
    async fn put_note(&self, kind: &str, key: &str, value: &Json, lifetime: Option<Duration>) -> Result<()> {
        self.with_state(|state| {
            let note = Note { value: value.clone(), expires_at: lifetime.map(|it| later(state.now, it)) };
            state.current_notes(kind).insert(key.to_owned(), note);
        });
        Ok(())
    }

    async fn remove_note(&self, kind: &str, key: &str) -> Result<bool> {
        Ok(self.with_state(|state| state.current_notes(kind).remove(key).is_some()))
    }

    async fn notes(&self, kind: &str) -> Result<BTreeMap<String, Json>> {
        Ok(self.with_state(|state| {
            state.current_notes(kind).iter().map(|(key, note)| (key.clone(), note.value.clone())).collect()
        }))
    }
}
