//! Storing new messages: duplicates, debouncing and parents.

use std::collections::HashSet;
use std::time::Duration;

use tidemill_queue_core::adapter::NewMessage;
use tidemill_queue_core::{Error, MessageId, Parent, Published, Result, Status};

use crate::entry::Entry;
use crate::lanes::lane_name;
use crate::state::State;
use crate::time::later;

impl State {
    /// As [`Adapter::publish`](tidemill_queue_core::adapter::Adapter::publish).
    pub(crate) fn publish(&mut self, messages: &[NewMessage], window: Duration) -> Result<Vec<Published>> {
        if messages.iter().any(|message| !message.after.is_empty()) {
            self.check_parents(messages, window)?;
        }
        let mut published = Vec::with_capacity(messages.len());
        for message in messages {
            let original = self.original_of(message, window);
            let id = original.unwrap_or_else(|| self.store(message, &published));
            published.push(Published { id, duplicate: original.is_some() });
        }
        Ok(published)
    }

    /// Finds what would refuse a batch before any of it is stored, so that nothing has to be undone.
    fn check_parents(&self, messages: &[NewMessage], window: Duration) -> Result<()> {
        let mut keys_taken = HashSet::new();
        for message in messages {
            let key = message.idempotency_key.as_ref();
            let repeats_a_key = key.is_some_and(|key| !keys_taken.insert((&message.queue, key)));
            if repeats_a_key || self.original_of(message, window).is_some() {
                continue;
            }
            let stored_parents = message.after.iter().filter_map(|&parent| match parent {
                Parent::Stored(id) => Some(id),
                Parent::InBatch(position) => self.original_of(messages.get(position)?, window),
            });
            for id in stored_parents {
                let status = self.status(id).ok_or(Error::NotFound(id))?;
                if status == Status::Cancelled {
                    return Err(Error::InvalidState { id, status, action: "wait for" });
                }
            }
        }
        Ok(())
    }

    /// The stored message that makes `message` a duplicate.
    fn original_of(&self, message: &NewMessage, window: Duration) -> Option<MessageId> {
        let key = message.idempotency_key.as_ref()?;
        let record = &self.entry(*self.queues.get(&*message.queue)?.keys.get(key)?)?.record;
        (record.status.is_live() || later(record.created_at, window) >= self.now).then_some(record.id)
    }

    fn store(&mut self, message: &NewMessage, earlier: &[Published]) -> MessageId {
        let same_key = message
            .debounce_key
            .as_ref()
            .and_then(|key| self.queues.get(&*message.queue)?.newest_debounced(key));
        if let Some(waiting) = same_key.filter(|&id| self.status(id) == Some(Status::Pending)) {
            self.replace(waiting, message);
            return waiting;
        }

        let place = self.last_in_line();
        let id = MessageId::from_raw(place.cast_signed());
        let mut entry = Entry::new(id, place, message, self.now);
        if let Some(running) = same_key.and_then(|id| self.messages.get_mut(&id)) {
            running.follower = Some(id);
            entry.record.waiting_on += 1;
        }
        let parents = message.after.iter().filter_map(|&parent| match parent {
            Parent::Stored(id) => Some(id),
            Parent::InBatch(position) => earlier.get(position).map(|published| published.id),
        });
        entry.parents.extend(parents);
        for parent in &entry.parents {
            if let Some(parent) = self.messages.get_mut(parent) {
                parent.children.insert(id);
                entry.record.waiting_on += u32::from(parent.record.status != Status::Completed);
            }
        }
        self.insert(entry);
        id
    }

    fn replace(&mut self, id: MessageId, message: &NewMessage) {
        let now = self.now;
        self.update(id, |entry, index| {
            if entry.record.group != message.group {
                index.review_lane(lane_name(&entry.record));
            }
            entry.replace(message, now);
        });
    }
}
