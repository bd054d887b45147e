//! Claims, and what a lease entitles its holder to.

use std::time::Duration;

use tidemill_queue_core::adapter::{Change, Settlement};
use tidemill_queue_core::{Claim, Claimed, IncidentKind, Json, Lease, LeaseState, Status, Verdict};

use crate::entry::Entry;
use crate::index::QueueIndex;
use crate::state::State;
use crate::time::{Time, between, later};

impl State {
    pub(crate) fn claim(&mut self, claim: &Claim<'_>, token: i64) -> Claimed {
        let (now, until) = (self.now, later(self.now, claim.lease));
        let (mut deliveries, mut bytes) = (Vec::new(), 0);
        let mut openings = Vec::new();
        for queue in claim.queues {
            if self.queues.get(&**queue).is_none_or(QueueIndex::is_paused) {
                continue;
            }
            self.catch_up(queue);
            while deliveries.len() < claim.limit
                && let Some(index) = self.queues.get_mut(&**queue)
            {
                let Some(id) = index.pick(claim.take_lapsed, now) else {
                    openings.extend(index.next_opening());
                    break;
                };
                deliveries.extend(self.update(id, |entry, _| {
                    entry.lease(token, claim.worker, until, now);
                    bytes += entry.record.data.as_str().len();
                    entry.delivery(queue, token, now)
                }));
                if deliveries.len() == claim.limit || bytes >= claim.max_bytes {
                    let retry_in = (deliveries.len() < claim.limit).then_some(Duration::ZERO);
                    return Claimed { deliveries, retry_in };
                }
            }
        }
        Claimed { deliveries, retry_in: openings.into_iter().min().map(|opening| between(now, opening)) }
    }

    pub(crate) fn renew(&mut self, lease: Lease, duration: Duration) -> LeaseState {
        let until = later(self.now, duration);
        let renewed = self.update_held(lease, |entry| {
            entry.record.locked_until = Some(until);
            if entry.record.cancel_requested { LeaseState::Cancelled } else { LeaseState::Held }
        });
        renewed.unwrap_or(LeaseState::Lost)
    }

    pub(crate) fn save_progress(&mut self, lease: Lease, progress: &Json) -> bool {
        let saved = self.update_held(lease, |Entry { record, .. }| {
            if record.progress.as_ref() != Some(progress) {
                (record.progress, record.lapses) = (Some(progress.clone()), 0);
            }
        });
        saved.is_some()
    }

    fn update_held<T>(&mut self, lease: Lease, change: impl FnOnce(&mut Entry) -> T) -> Option<T> {
        self.entry(lease.id).filter(|entry| entry.is_held_under(lease))?;
        self.update(lease.id, |entry, _| change(entry))
    }

    pub(crate) fn settle(&mut self, Settlement { lease, change }: &Settlement) -> Verdict {
        match self.entry(lease.id) {
            Some(entry) if entry.is_held_under(*lease) => {}
            Some(entry) if entry.token == Some(lease.token) => return entry.verdict,
            _ => return Verdict::Lost,
        }
        let now = self.now;
        let settled = self.update(lease.id, |entry, index| {
            apply(change, entry, index, now);
            (entry.record.status, entry.verdict, index.limits())
        });
        let Some((status, verdict, limits)) = settled else { return Verdict::Lost };
        self.made_work |= status.is_live() || limits.concurrency.or(limits.group_concurrency).is_some();
        if !status.is_live() {
            self.pass_on_end(lease.id, status);
        }
        verdict
    }
}

fn apply(change: &Change, entry: &mut Entry, index: &mut QueueIndex, now: Time) {
    let (status, uses_attempt) = match change {
        _ if entry.record.cancel_requested => (Status::Cancelled, false),
        Change::Complete { result } => {
            entry.record.result.clone_from(result);
            index.completed_total += 1;
            (Status::Completed, true)
        }
        Change::Retry { delay, error } => {
            record_failure(entry, index, error, now);
            entry.put_off(*delay, now);
            (Status::Pending, true)
        }
        Change::Release { delay, note } => {
            if let Some(note) = note {
                entry.note(IncidentKind::Interruption, note, now);
            }
            if let Some(delay) = delay {
                entry.put_off(*delay, now);
            }
            (Status::Pending, false)
        }
        Change::Bury { status, error, uses_attempt } => {
            record_failure(entry, index, error, now);
            (*status, *uses_attempt)
        }
    };
    entry.move_to(status, uses_attempt, now);
}

pub(crate) fn record_failure(entry: &mut Entry, index: &mut QueueIndex, error: &str, now: Time) {
    entry.note(IncidentKind::Failure, error, now);
    index.failures_total += 1;
}
