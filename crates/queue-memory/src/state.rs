//! Everything that is stored, and the steps that keep messages and their indexes in agreement.

use std::collections::BTreeMap;

use tidemill_queue_core::{MessageId, Status};

use crate::entry::Entry;
use crate::index::QueueIndex;
use crate::lanes::lane_name;
use crate::notes::Notes;
use crate::schedules::{History, Timetable};
use crate::time::Time;

#[derive(Default)]
pub(crate) struct State {
    /// The clock's reading when the lock was taken, so that an operation happens at one instant.
    pub(crate) now: Time,
    /// Whatever an index reads of an entry changes only through [`Self::update`].
    pub(crate) messages: BTreeMap<MessageId, Box<Entry>>,
    pub(crate) queues: BTreeMap<String, QueueIndex>,
    pub(crate) notes: Notes,
    pub(crate) timetable: Timetable,
    pub(crate) history: History,
    /// The operation under way may have made a message claimable.
    pub(crate) made_work: bool,
    last_place: u64,
}

impl State {
    pub(crate) fn entry(&self, id: MessageId) -> Option<&Entry> {
        self.messages.get(&id).map(Box::as_ref)
    }

    pub(crate) fn status(&self, id: MessageId) -> Option<Status> {
        self.entry(id).map(|entry| entry.record.status)
    }

    /// A place behind every message in every line.
    pub(crate) fn last_in_line(&mut self) -> u64 {
        self.last_place += 1;
        self.last_place
    }

    pub(crate) fn insert(&mut self, entry: Entry) {
        let record = &entry.record;
        let index = match self.queues.get_mut(&record.queue) {
            Some(index) => index,
            None => self.queues.entry(record.queue.clone()).or_default(),
        };
        index.keys.extend(record.idempotency_key.clone().map(|key| (key, record.id)));
        index.insert(&entry, self.now);
        self.messages.insert(record.id, Box::new(entry));
    }

    /// Takes a message out of its queue's index, changes it and files it again. `None` if it does not exist.
    pub(crate) fn update<T>(
        &mut self,
        id: MessageId,
        change: impl FnOnce(&mut Entry, &mut QueueIndex) -> T,
    ) -> Option<T> {
        let entry = self.messages.get_mut(&id)?;
        let index = self.queues.get_mut(&entry.record.queue)?;
        index.remove(entry);
        let result = change(entry, index);
        index.insert(entry, self.now);
        Some(result)
    }

    /// Deletes a message with its key and its links.
    pub(crate) fn delete(&mut self, id: MessageId) {
        let Some(entry) = self.messages.remove(&id) else { return };
        if let Some(index) = self.queues.get_mut(&entry.record.queue) {
            index.remove(&entry);
            index.review_lane(lane_name(&entry.record));
            if let Some(key) = &entry.record.idempotency_key
                && index.keys.get(key) == Some(&id)
            {
                index.keys.remove(key);
            }
        }
        for relative in entry.parents.iter().chain(&entry.children) {
            if let Some(relative) = self.messages.get_mut(relative) {
                relative.parents.remove(&id);
                relative.children.remove(&id);
            }
        }
    }

    /// Applies what the passing of time has done to `queue`: delays end, leases lapse, rate windows slide.
    pub(crate) fn catch_up(&mut self, queue: &str) {
        let now = self.now;
        while let Some(id) = self.queues.get(queue).and_then(|index| index.next_misfiled(now)) {
            self.update(id, |_, _| ());
        }
        if let Some(index) = self.queues.get_mut(queue) {
            index.slide_windows(now);
        }
    }
}
