//! Every lease that the worker holds, from its claim until its outcome is stored, and their heartbeats.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tidemill_queue_core::{Lease, LeaseState, MessageId};

use super::health::backoff;
use crate::floor::keep_earliest;
use crate::{Attempt, Signal};

/// How long after a wake-up leases are renewed. Most of a busy worker's have ended by then.
const PROMPT_AFTER: Duration = Duration::from_millis(80);

struct Held {
    attempt: Arc<Attempt>,
    /// When the last claim or renewal that succeeded was sent.
    confirmed: Instant,
}

pub(super) struct Leases {
    heartbeat: Duration,
    /// Only the newest lease of a message: an older one is lost, and needs no renewal.
    held: HashMap<MessageId, Held>,
    next_beat: Option<Instant>,
    beating: bool,
    /// Leases confirmed up to then are renewed however new they are, as a cancellation may concern them.
    in_doubt_until: Option<Instant>,
    failures: u32,
}

impl Leases {
    pub(super) fn new(heartbeat: Duration) -> Self {
        let held = HashMap::default();
        Self { heartbeat, held, next_beat: None, beating: false, in_doubt_until: None, failures: 0 }
    }

    pub(super) fn hold(&mut self, attempt: Arc<Attempt>, claimed: Instant) {
        keep_earliest(&mut self.next_beat, claimed + self.heartbeat);
        if let Some(older) = self.held.insert(attempt.id(), Held { attempt, confirmed: claimed }) {
            older.attempt.raise(Signal::LeaseLost);
        }
    }

    pub(super) fn release(&mut self, lease: Lease) {
        if let Some(newer) = self.held.remove(&lease.id).filter(|held| held.attempt.lease() != lease) {
            self.held.insert(lease.id, newer);
        }
    }

    pub(super) fn confirmed_at(&self, lease: Lease) -> Option<Instant> {
        self.held.get(&lease.id).map(|held| held.confirmed)
    }

    /// Brings the next heartbeat forward, because a message may have been cancelled.
    pub(super) fn prompt(&mut self, now: Instant) {
        self.in_doubt_until = Some(now);
        keep_earliest(&mut self.next_beat, now + PROMPT_AFTER);
    }

    pub(super) fn next_beat(&self) -> Option<Instant> {
        self.next_beat.filter(|_| !self.beating)
    }

    /// The leases to renew now, and how long to wait for the answer.
    pub(super) fn start_beat(&mut self, now: Instant) -> Option<(Vec<Lease>, Duration)> {
        self.next_beat().filter(|&due| due <= now)?;
        self.next_beat = (!self.held.is_empty()).then(|| now + self.heartbeat);
        // Most of a busy worker's leases are moments old, and end long before the next beat.
        let confirmed_by = now.checked_sub(self.heartbeat / 4).max(self.in_doubt_until.take());
        let due = self.held.values().filter(|held| Some(held.confirmed) <= confirmed_by);
        let leases: Vec<_> = due.map(|held| held.attempt.lease()).collect();
        if leases.is_empty() {
            return None;
        }
        self.beating = true;
        // The patience grows, or a database that is slow but alive would never get a renewal through.
        Some((leases, self.heartbeat * (1 + self.failures.min(5))))
    }

    pub(super) fn renewed(&mut self, leases: &[Lease], states: Vec<LeaseState>, sent: Instant) {
        (self.beating, self.failures) = (false, 0);
        for (&lease, state) in leases.iter().zip(states) {
            let Some(held) = self.held.get_mut(&lease.id).filter(|it| it.attempt.lease() == lease) else {
                continue;
            };
            held.confirmed = sent;
            match state {
                LeaseState::Held => {}
                LeaseState::Cancelled => held.attempt.raise(Signal::Cancelled),
                LeaseState::Lost => {
                    held.attempt.raise(Signal::LeaseLost);
                    self.release(lease);
                }
            }
        }
    }

    pub(super) fn beat_failed(&mut self, now: Instant) {
        (self.beating, self.in_doubt_until) = (false, Some(now));
        self.failures = self.failures.saturating_add(1);
        keep_earliest(&mut self.next_beat, now + backoff(self.failures));
    }
}
