//! The units of work that pass between the engine and the runners.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::routes::{Reply, Route};
use crate::{Attempt, Signal};

/// The messages for one call of a handler. They share a route and a timeout.
#[derive(Clone)]
pub(crate) struct Call {
    /// Apart from the rest, so that a lone message needs no vector.
    pub(crate) first: Arc<Attempt>,
    pub(crate) rest: Vec<Arc<Attempt>>,
    /// How long it should take, if it is known to be quick. Otherwise it counts as holding its slot for good.
    pub(crate) quick: Option<Duration>,
    pub(crate) claimed_at: Instant,
    /// After this its lease may be about to lapse, for all that the runner knows.
    pub(crate) start_by: Instant,
}

impl Call {
    pub(crate) fn attempts(&self) -> impl Iterator<Item = &Arc<Attempt>> {
        std::iter::once(&self.first).chain(&self.rest)
    }

    pub(crate) fn len(&self) -> usize {
        1 + self.rest.len()
    }

    fn bytes(&self) -> usize {
        self.attempts().map(|attempt| attempt.payload().as_str().len()).sum()
    }

    pub(crate) fn route(&self) -> &Route {
        &self.first.route
    }

    pub(crate) fn raise(&self, signal: Signal) {
        self.attempts().for_each(|attempt| attempt.raise(signal));
    }

    pub(super) fn may_start(&self, now: Instant) -> bool {
        now < self.start_by && !self.route().is_retired() && !self.attempts().any(|it| it.is_cancelled())
    }

    pub(crate) fn unstarted(self) -> impl Iterator<Item = Finished> {
        self.finished(Duration::ZERO, || Fate::Unstarted)
    }

    pub(super) fn finished(
        self,
        elapsed: Duration,
        mut fate: impl FnMut() -> Fate,
    ) -> impl Iterator<Item = Finished> {
        let attempts = std::iter::once(self.first).chain(self.rest);
        attempts.map(move |attempt| Finished { signal: attempt.signal(), attempt, elapsed, fate: fate() })
    }
}

/// A message that the floor is done with.
pub(crate) struct Finished {
    pub(crate) attempt: Arc<Attempt>,
    pub(crate) fate: Fate,
    /// The signal when the handler ended. A later one did not cause its failure.
    pub(crate) signal: Option<Signal>,
    pub(crate) elapsed: Duration,
}

pub(crate) enum Fate {
    Unstarted,
    Replied(Reply),
    Abandoned,
}

/// The calls that are ready or running.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub(crate) slow_calls: usize,
    pub(crate) quick_messages: usize,
    pub(crate) quick_time: Duration,
    pub(crate) quick_bytes: usize,
}

impl Load {
    pub(super) fn add(&mut self, call: &Call) {
        match call.quick {
            Some(time) => {
                self.quick_messages += call.len();
                self.quick_time += time;
                self.quick_bytes += call.bytes();
            }
            None => self.slow_calls += 1,
        }
    }

    pub(super) fn remove(&mut self, call: &Call) {
        match call.quick {
            Some(time) => {
                self.quick_messages -= call.len();
                self.quick_time -= time;
                self.quick_bytes -= call.bytes();
            }
            None => self.slow_calls -= 1,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.slow_calls == 0 && self.quick_messages == 0
    }
}
