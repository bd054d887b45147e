//! What the end of a message does to those that wait on it.

use std::collections::BTreeSet;

use tidemill_queue_core::{MessageId, Status};

use crate::state::State;

impl State {
    /// Passes on that `id` has ended as `status`. A deletion counts as [`Status::Cancelled`].
    pub(crate) fn pass_on_end(&mut self, id: MessageId, status: Status) {
        let Some(entry) = self.messages.get_mut(&id) else { return };
        let mut released = std::mem::take(&mut entry.followers);
        match status {
            Status::Completed => released.extend(&entry.children),
            Status::Cancelled => self.cancel_descendants(id),
            _ => {}
        }
        for waiter in released {
            let is_free = self.update(waiter, |entry, _| {
                entry.record.waiting_on -= 1;
                entry.record.waiting_on == 0
            });
            self.made_work |= is_free == Some(true);
        }
    }

    /// A loop, since a chain may be far deeper than the stack. Descendants never run and have no followers.
    fn cancel_descendants(&mut self, ancestor: MessageId) {
        let now = self.now;
        // Children have higher ids than their parents, so in id order each is visited once.
        let mut to_visit = BTreeSet::from([ancestor]);
        while let Some(id) = to_visit.pop_first() {
            let Some(entry) = self.entry(id) else { continue };
            if id != ancestor && entry.record.status == Status::Cancelled {
                continue;
            }
            to_visit.extend(&entry.children);
            if id != ancestor && entry.record.status.is_live() {
                self.update(id, |entry, _| entry.move_to(Status::Cancelled, false, now));
            }
        }
    }
}
