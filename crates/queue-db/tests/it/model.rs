//! Random sequences of operations give the same results on every adapter, and break no invariant.
//!
//! `TIDEMILL_MODEL_SEEDS=200` runs more sequences. A failure is cut down to the steps that it needs.

mod invariants;
mod player;
mod steps;

use tidemill_queue_core::Clock;
use tidemill_queue_core::conformance::{Harness, ManualHarness};
use tidemill_queue_memory::MemoryQueue;

use self::player::Player;
use self::steps::{Freedom, Step};

const STEPS: usize = 300;

fn memory_at(start: chrono::DateTime<chrono::Utc>) -> ManualHarness {
    let clock = Clock::manual(start);
    ManualHarness { queue: MemoryQueue::with_clock(clock.clone()).into(), clock }
}

#[tokio::test]
async fn memory_keeps_the_invariants() {
    check_seeds(12, async || Some(memory_at(chrono::Utc::now()))).await;
}

#[cfg(feature = "sqlite")]
#[tokio::test]
async fn sqlite_behaves_like_memory() {
    check_seeds(4, crate::sqlite::harness).await;
}

#[cfg(feature = "postgres")]
#[tokio::test]
async fn postgres_behaves_like_memory() {
    check_seeds(4, async || crate::postgres::Harness::frozen_at(chrono::Utc::now()).await).await;
}

async fn check_seeds<H: Harness>(usual_count: u64, harness: impl AsyncFn() -> Option<H>) {
    let count = std::env::var("TIDEMILL_MODEL_SEEDS").map_or(usual_count, |it| it.parse().unwrap());
    for seed in 0..count {
        let freedom = if seed % 4 == 3 { Freedom::Any } else { Freedom::None };
        let first_fault = async |steps: &[Step]| play(&harness().await?, steps, freedom).await.err();
        eprintln!("seed {seed}");
        let mut steps = steps::generate(seed, STEPS, freedom);
        let Some(mut fault) = first_fault(&steps).await else { continue };
        eprintln!("step {} went wrong; looking for a shorter sequence\n{}", fault.step, fault.description);

        // Drops ever shorter stretches of steps, for as long as something still goes wrong.
        for length in [64, 16, 4, 1] {
            steps.truncate(fault.step + 1);
            for start in (0..fault.step).step_by(length).rev() {
                let mut fewer = steps.clone();
                fewer.drain(start..(start + length).min(steps.len() - 1));
                if let Some(smaller) = first_fault(&fewer).await {
                    (steps, fault) = (fewer, smaller);
                }
            }
        }
        let listing: Vec<_> = steps[..=fault.step].iter().map(|step| format!("  {step:?}")).collect();
        panic!("seed {seed}, after\n{}\n{}", listing.join("\n"), fault.description);
    }
}

struct Fault {
    step: usize,
    description: String,
}

/// Plays `steps` on `harness` and, unless they leave adapters a choice, on a memory queue beside it.
async fn play(harness: &impl Harness, steps: &[Step], freedom: Freedom) -> Result<(), Fault> {
    let mut tested = Player::new(harness).await;
    let memory = memory_at(tested.now);
    let mut reference = Player::new(&memory).await;
    for (number, step) in steps.iter().enumerate() {
        let fault = |description| Fault { step: number, description };
        let found = tested.play(step).await.map_err(fault)?;
        if freedom == Freedom::None {
            let expected = reference.play(step).await.map_err(fault)?;
            if let Some((found, expected)) = found.iter().zip(&expected).find(|(a, b)| a != b) {
                return Err(fault(format!("found    {found}\nexpected {expected}")));
            }
        }
    }
    Ok(())
}
