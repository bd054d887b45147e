//! From a finished handler to a stored outcome and its hooks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tidemill_queue_core::{Error, Lease, Result, Verdict};

use super::health::{Health, within};
use super::outbox::Parcel;
use super::outcome::Entry;
use super::{Engine, Event};
use crate::floor::{Fate, Finished};
use crate::report::{announce, shield_async};
use crate::{Attempt, Ending, Signal};

/// The least time that a write of outcomes, or an observer of a timeout, is given.
const PATIENCE: Duration = Duration::from_secs(10);

impl Engine {
    pub(super) fn accept(&mut self, finished: Finished, now: Instant) {
        let Finished { attempt, fate, elapsed, signal } = &finished;
        if *signal == Some(Signal::Timeout)
            && let Some(parked) = self.notices.get_mut(&attempt.lease())
        {
            *parked = Some(finished);
            return;
        }
        if !matches!(fate, Fate::Unstarted) {
            attempt.route.pace.observe(*elapsed);
            attempt.route.metrics().duration.record(*elapsed);
        }
        if matches!(fate, Fate::Abandoned) {
            attempt.route.metrics().abandoned.increment(1);
            let (queue, id) = (attempt.queue_name(), attempt.id());
            tracing::error!(queue, %id, "the handler ignored its timeout, and is abandoned");
        }
        self.outbox.push(Entry::new(finished, &self.queue, self.shared.settings.complete_invalid), now);
    }

    pub(super) fn timed_out(&mut self, attempt: Arc<Attempt>) {
        attempt.route.metrics().timeouts.increment(1);
        let (lease, limit) = (attempt.lease(), attempt.timeout().unwrap_or_default());
        if !attempt.route.options.logs_own_failures {
            tracing::warn!(queue = attempt.queue_name(), id = %lease.id, ?limit, "the attempt ran out of time");
        }
        let Some(observer) = attempt.route.options.on_timeout.clone() else { return };
        let queue = self.queue.clone();
        self.notices.insert(lease, None);
        let notice = async move {
            let observed = shield_async("on_timeout", async { observer(attempt, queue).await });
            if tokio::time::timeout(PATIENCE, observed).await.is_err() {
                tracing::warn!(id = %lease.id, "the on_timeout hook was dropped after {PATIENCE:?}");
            }
            Event::Noticed(lease)
        };
        self.pending.push(notice.boxed());
    }

    pub(super) fn noticed(&mut self, lease: Lease, now: Instant) {
        if let Some(Some(parked)) = self.notices.remove(&lease) {
            self.accept(parked, now);
        }
    }

    pub(super) fn settle_if_due(&mut self, more_soon: bool, now: Instant) {
        while let Some(parcel) = self.outbox.start_send(more_soon, now) {
            let (queue, settlements) = (self.queue.clone(), parcel.settlements());
            let patience = self.shared.settings.lease.max(PATIENCE);
            let call = async move {
                let result = within(patience, queue.adapter().settle(&settlements)).await;
                Event::Settled { parcel, result, sent: now }
            };
            self.pending.push(call.boxed());
        }
    }

    pub(super) fn settled(
        &mut self,
        parcel: Parcel,
        result: Result<Vec<Verdict>>,
        sent: Instant,
        now: Instant,
    ) {
        match result {
            Ok(verdicts) => {
                self.health.succeeded(sent, now);
                let done = self.outbox.answered(parcel, verdicts, now);
                self.report(done);
            }
            Err(error) => {
                let note = if error.is_transient() { Health::failed } else { Health::log };
                note(&mut self.health, "store outcomes", &error, now);
                if let Some(entry) = self.outbox.failed(parcel, &error, now) {
                    tracing::error!(id = %entry.attempt.id(), %error, "giving up an outcome; its lease will lapse");
                    self.report(vec![(entry, Verdict::Lost)]);
                }
                if matches!(error, Error::Schema(_)) {
                    self.give_up(error, now);
                }
            }
        }
    }

    fn report(&mut self, done: Vec<(Entry, Verdict)>) {
        if done.is_empty() {
            return;
        }
        self.made_progress();
        let mut reports = Vec::new();
        let mut tally = *self.shared.tally.lock();
        for (entry, verdict) in done {
            self.leases.release(entry.settlement.lease);
            let started = entry.started;
            let settled = entry.into_report(verdict);
            tally.count(&settled);
            settled.attempt.route.metrics().count(settled.ending);
            if started && settled.ending == Ending::Lost {
                let (queue, id) = (settled.attempt.queue_name(), settled.attempt.id());
                tracing::warn!(queue, %id, "the lease was lost, so this attempt's outcome does not count");
            }
            if started && settled.has_audience(&self.shared.settings) {
                reports.push(settled);
            }
        }
        *self.shared.tally.lock() = tally;
        if !reports.is_empty() {
            // Hooks are the application's code, which may block, so they stay off this thread.
            let task = self.shared.handlers_runtime.spawn(announce(self.shared.settings.clone(), reports));
            self.announcements += 1;
            self.pending.push(task.map(|_| Event::Announced).boxed());
        }
    }
}
