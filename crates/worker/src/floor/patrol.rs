//! The engine's rounds over the floor. One timer for all of it stands in for a timer a message.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Fate, Floor, State, keep_earliest};
use crate::settings::after;
use crate::{Attempt, Signal};

/// How often to look while quick calls are about. One that has run this long is not quick.
pub(super) const PERIOD: Duration = Duration::from_millis(40);
/// How long a message may wait for a slot before other workers get their chance.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Findings {
    /// Attempts that have just been signalled for their timeout.
    pub(crate) timed_out: Vec<Arc<Attempt>>,
    /// More had been claimed than could start promptly.
    pub(crate) stalled: bool,
}

impl Floor {
    /// Enforces timeouts and hands back what has waited too long, if a round is due.
    pub(crate) fn patrol(&self, now: Instant, grace: Duration) -> Option<Findings> {
        let mut state = self.state.lock();
        state.next_patrol.take_if(|due| *due <= now)?;
        let mut findings = Findings::default();
        let mut doomed = Vec::new();
        for index in 0..state.slots.len() {
            let State { slots, load, next_patrol, .. } = &mut *state;
            let slot = &mut slots[index];
            let Some(running) = &mut slot.running else { continue };
            if running.started + PERIOD <= now {
                load.remove(&running.call);
                running.call.quick = None;
                load.add(&running.call);
            }
            match running.deadline {
                None => {}
                Some(deadline) if now < deadline => _ = keep_earliest(next_patrol, deadline),
                Some(_) if !running.timed_out => {
                    if let Some(later) = running.call.first.own_deadline(now) {
                        keep_earliest(next_patrol, *running.deadline.insert(later));
                        continue;
                    }
                    running.timed_out = true;
                    running.call.raise(Signal::Timeout);
                    findings.timed_out.extend(running.call.attempts().cloned());
                    keep_earliest(next_patrol, *running.deadline.insert(after(now, grace)));
                }
                Some(_) => {
                    let abort = running.call.route().options.abort_when_abandoned;
                    doomed.extend(slot.task.take().filter(|_| abort));
                    state.finish(index, now, || Fate::Abandoned);
                    state.vacate(index);
                }
            }
        }

        // The first few have a free slot, and wait only for the runtime to get round to their runners.
        let with_slots = self.concurrency - state.active;
        for (place, call) in std::mem::take(&mut state.ready).into_iter().enumerate() {
            let stalled = place >= with_slots && call.claimed_at + LONGEST_WAIT <= now;
            findings.stalled |= stalled;
            if stalled || !call.may_start(now) { state.hand_back(call) } else { state.ready.push_back(call) }
        }
        if !state.ready.is_empty() || state.load.quick_messages > 0 {
            keep_earliest(&mut state.next_patrol, now + PERIOD);
        }
        drop(state);
        doomed.iter().for_each(|task| task.abort());
        Some(findings)
    }
}
