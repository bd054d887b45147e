//! What operators and upkeep do to messages: replay, cancel, delete, expire and sweep.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use tidemill_queue_core::adapter::{Action, Sweep, Swept};
use tidemill_queue_core::{Incident, MessageId, Status};

use crate::delivery::record_failure;
use crate::entry::Entry;
use crate::state::State;
use crate::time::later;

impl State {
    pub(crate) fn apply(&mut self, action: Action, ids: &[MessageId]) -> Vec<MessageId> {
        let allows = |status: Status| match action {
            Action::Replay | Action::DeleteDead => status.is_dead(),
            Action::Cancel => status.is_live(),
            Action::DeletePending => status == Status::Pending,
        };
        // Chosen first, so that a child which is named beside its parent counts too.
        let chosen: BTreeSet<_> =
            ids.iter().copied().filter(|&id| self.status(id).is_some_and(allows)).collect();
        for &id in &chosen {
            match action {
                Action::Replay => {
                    let (place, now) = (self.last_in_line(), self.now);
                    self.update(id, |entry, _| entry.replay(place, now));
                }
                Action::Cancel => self.cancel(id),
                Action::DeletePending | Action::DeleteDead => {
                    self.pass_on_end(id, Status::Cancelled);
                    self.delete(id);
                }
            }
        }
        chosen.into_iter().collect()
    }

    fn cancel(&mut self, id: MessageId) {
        let now = self.now;
        let has_ended = self.update(id, |entry, _| {
            entry.record.cancel_requested = entry.record.locked_until.is_some_and(|until| until > now);
            if !entry.record.cancel_requested {
                entry.move_to(Status::Cancelled, false, now);
            }
            !entry.record.cancel_requested
        });
        if has_ended == Some(true) {
            self.pass_on_end(id, Status::Cancelled);
        }
    }

    pub(crate) fn expire(&mut self, limit: u32) -> u32 {
        let now = self.now;
        let queues: Vec<_> = self.queues.keys().cloned().collect();
        let mut expired = 0;
        for queue in queues {
            while expired < limit
                && let Some(id) = self.queues.get(&queue).and_then(|index| index.next_expired(now))
            {
                self.update(id, |entry, index| {
                    record_failure(entry, index, Incident::EXPIRED, now);
                    entry.move_to(Status::Dlq, false, now);
                });
                self.pass_on_end(id, Status::Dlq);
                expired += 1;
            }
        }
        // One of them may have been first in its line.
        self.made_work |= expired > 0;
        expired
    }

    pub(crate) fn sweep(&mut self, sweep: &Sweep) -> Swept {
        let shortest_age = sweep.shortest_age();
        let old_enough = |entry: &&Entry| later(entry.record.created_at, shortest_age) < self.now;
        let rest = self.messages.range((sweep.after.map_or(Unbounded, Excluded), Unbounded));
        let seen: Vec<_> =
            rest.map(|(_, entry)| &**entry).take_while(old_enough).take(sweep.limit as usize).collect();

        let next = seen.last().map(|entry| entry.record.id).filter(|_| seen.len() == sweep.limit as usize);
        let doomed: Vec<_> =
            seen.iter().filter(|it| self.is_past_retention(it, sweep)).map(|it| it.record.id).collect();
        doomed.iter().for_each(|&id| self.delete(id));
        Swept { deleted: doomed.len() as u64, next }
    }

    fn is_past_retention(&self, Entry { record, children, .. }: &Entry, sweep: &Sweep) -> bool {
        let own_age = record.organization.as_ref().and_then(|id| sweep.by_organization.get(id));
        matches!(record.status, Status::Completed | Status::Cancelled)
            && later(record.created_at, *own_age.unwrap_or(&sweep.max_age)) < self.now
            && !children.iter().any(|&child| self.status(child).is_some_and(Status::is_live))
    }
}
