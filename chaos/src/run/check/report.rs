//! The counts that a run prints, and the first violations of each promise.

use std::collections::BTreeMap;
use std::fmt;

use super::Evidence;
use super::history::History;

const EXAMPLES: usize = 3;

pub(crate) struct Report {
    summary: String,
    promises: BTreeMap<&'static str, Tally>,
}

#[derive(Default)]
struct Tally {
    checks: usize,
    violations: usize,
    examples: Vec<String>,
}

impl Report {
    pub(super) fn new(evidence: &Evidence, history: &History<'_>) -> Self {
        let stories = || history.stories.values();
        let faults = breakdown(evidence.faults.iter().map(|fault| fault.kind));
        let messages = breakdown(evidence.records.iter().map(|record| record.status));
        let acknowledged = stories().filter(|story| !story.receipts.is_empty()).count();
        let unknown = stories().filter(|story| story.unanswered > 0).count();
        let deliveries: usize = stories().map(|story| story.deliveries.len()).sum();
        let lapses: u32 = evidence.records.iter().map(|record| record.lapses).sum();
        let summary = [
            format!("faults      {faults}"),
            format!("publishes   {acknowledged} acknowledged, {unknown} with an unknown outcome"),
            format!("messages    {messages}"),
            format!("deliveries  {deliveries}, with {lapses} leases taken over"),
            format!("counter     {}", evidence.counter),
        ];
        Self { summary: summary.join("\n"), promises: BTreeMap::new() }
    }

    pub(super) fn check(&mut self, promise: &'static str, holds: bool, describe: impl FnOnce() -> String) {
        let tally = self.promises.entry(promise).or_default();
        tally.checks += 1;
        if !holds {
            tally.violations += 1;
            tally.examples.extend((tally.violations <= EXAMPLES).then(describe));
        }
    }

    pub(crate) fn passed(&self) -> bool {
        self.promises.values().all(|tally| tally.violations == 0)
    }
}

/// As in `3 (Kill 2, Pause 1)`.
fn breakdown<T: Ord + fmt::Debug>(items: impl Iterator<Item = T>) -> String {
    let mut counts: BTreeMap<T, usize> = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    let parts: Vec<_> = counts.iter().map(|(item, count)| format!("{item:?} {count}")).collect();
    format!("{} ({})", counts.values().sum::<usize>(), parts.join(", "))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n\n  checks  violations", self.summary)?;
        for (promise, Tally { checks, violations, .. }) in &self.promises {
            writeln!(f, "{checks:>8}  {violations:>10}  {promise}")?;
        }
        for (promise, tally) in &self.promises {
            tally
                .examples
                .iter()
                .try_for_each(|example| writeln!(f, "\nviolated: {promise}\n  {example}"))?;
        }
        let checks: usize = self.promises.values().map(|tally| tally.checks).sum();
        let violations: usize = self.promises.values().map(|tally| tally.violations).sum();
        writeln!(f, "\n{checks} checks, {violations} violations")
    }
}
