use tidemill_queue_core::Clock;
use tidemill_queue_core::conformance::ManualHarness;
use tidemill_queue_memory::MemoryQueue;

async fn harness() -> Option<ManualHarness> {
    let clock = Clock::manual(chrono::Utc::now());
    Some(ManualHarness { queue: MemoryQueue::with_clock(clock.clone()).into(), clock })
}

tidemill_queue_core::conformance_tests!(harness());
