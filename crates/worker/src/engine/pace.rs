//! How long a handler takes, and so how much may be claimed for it ahead of a free slot.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use crate::floor::{Load, View};

/// The most messages in one claim or one write of outcomes.
pub(super) const BATCH: usize = 2500;
/// A claim ends with the payload that reaches this many bytes.
pub(super) const BATCH_BYTES: usize = 4 << 20;
/// How much work to hold for each slot.
pub(super) const HORIZON: Duration = Duration::from_millis(40);
/// How many calls each measured one vouches for, so that one lucky call does not fetch a thousand.
const RAMP: usize = 8;

/// A moving average of one handler's time. Only the engine's thread touches it.
#[derive(Default)]
pub(crate) struct Pace {
    nanos: AtomicU32,
    samples: AtomicU32,
}

impl Pace {
    pub(super) fn observe(&self, elapsed: Duration) {
        // Capped, so that a queue recovers soon from one very slow call.
        let sample = elapsed.min(HORIZON * 4).as_nanos() as u32;
        let (average, samples) = (self.nanos.load(Relaxed), self.samples.load(Relaxed));
        self.nanos.store(if samples == 0 { sample } else { average - average / 8 + sample / 8 }, Relaxed);
        self.samples.store(samples.saturating_add(1), Relaxed);
    }

    /// The time of one call, if that is known and short.
    pub(super) fn quick(&self) -> Option<Duration> {
        let average = Duration::from_nanos(self.nanos.load(Relaxed).max(1).into());
        (self.samples.load(Relaxed) > 0 && average < HORIZON / 2).then_some(average)
    }

    /// For a handler that is nearly quick: how many of its slots come free while a slow claim is on its way.
    pub(super) fn spare(&self, concurrency: usize, horizon: Duration) -> usize {
        let average = Duration::from_nanos(self.nanos.load(Relaxed).into());
        if (HORIZON / 2..HORIZON * 2).contains(&average) {
            (horizon / 2 * concurrency as u32).div_duration_f64(average) as usize
        } else {
            0
        }
    }

    /// How many more calls of this handler would start within `horizon`.
    pub(super) fn room(&self, view: &View, concurrency: usize, horizon: Duration) -> usize {
        // Quick calls give their slots up soon. Counting them would let a busy quick queue starve a slow one.
        let open_slots = concurrency.saturating_sub(view.load.slow_calls);
        let Some(each) = self.quick() else { return open_slots };
        let budget = horizon * open_slots as u32;
        // Topping up only from half empty keeps claims large.
        let Load { quick_time, quick_messages, quick_bytes, .. } = view.load;
        if quick_time * 2 > budget || quick_messages > BATCH || quick_bytes > BATCH_BYTES {
            return view.free;
        }
        let affordable = (budget - quick_time).div_duration_f64(each) as usize;
        affordable.min((self.samples.load(Relaxed) as usize).saturating_mul(RAMP)).max(view.free)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_nearly_quick_handler_with_several_slots_gets_spare_messages() {
        let spare = |millis, concurrency| {
            let pace = Pace::default();
            pace.observe(Duration::from_millis(millis));
            pace.spare(concurrency, HORIZON)
        };
        assert_eq!([spare(5, 100), spare(50, 100), spare(50, 1), spare(5000, 100)], [0, 40, 0, 0]);
    }
}
