//! The payload and the handler of every contender.

use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Some peers' handlers can carry no state, so all contenders report here.
static STARTS: Mutex<Vec<Start>> = Mutex::new(Vec::new());
pub(crate) static HANDLER_TIME: OnceLock<Duration> = OnceLock::new();

/// A payload of about 100 bytes of JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct Sample {
    /// Counts from zero within a workload.
    pub number: u64,
    sent_at: u64,
    #[cfg_attr(feature = "schemars", schemars(length(min = 3, max = 254)))]
    email: String,
    text: String,
}

impl Sample {
    /// A payload that is about to be published.
    pub fn new(number: u64) -> Self {
        let text = "Your order is on its way".to_owned();
        Self { number, sent_at: now_micros(), email: format!("user{number}@example.com"), text }
    }

    /// The same with `bytes` more text, which is scrambled so that the database cannot compress it away.
    pub(crate) fn padded(mut self, bytes: usize) -> Self {
        let mut state = self.number;
        self.text.extend((0..bytes).map(|_| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            char::from(b'a' + ((state >> 33) % 26) as u8)
        }));
        self
    }
}

/// A call of the handler: the message's number, and the microseconds since it was published.
pub(crate) type Start = (u64, u64);

/// Notes that the message was handled.
pub async fn handle(sample: &Sample) {
    let start = (sample.number, now_micros().saturating_sub(sample.sent_at));
    STARTS.lock().unwrap_or_else(PoisonError::into_inner).push(start);
    if let Some(time) = HANDLER_TIME.get().filter(|time| !time.is_zero()) {
        tokio::time::sleep(*time).await;
    }
}

/// The handler's calls in this process since this was last called.
pub(crate) fn take_starts() -> Vec<Start> {
    std::mem::take(&mut STARTS.lock().unwrap_or_else(PoisonError::into_inner))
}

/// The wall clock, because a publisher and its worker may be different processes.
fn now_micros() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}
